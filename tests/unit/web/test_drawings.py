import json

from gateway.store.measurements import read_metrics
from gateway.store.secrets import Secrets
from gateway.web.drawings import curve_plots, metric_charts


def metrics_of(folder, entries):
    (folder / "metrics.0").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return read_metrics(folder, Secrets(folder))


def widths(plot):
    return [[float(point.split(",")[0]) for point in points.split()] for _, points in plot.curves]


def test_curves_lie_at_their_steps(tmp_path):
    steps = {0: (0, 10, 100), 1: (0, 50)}
    tasks = {task: metrics_of(tmp_path, ({"step": at, "loss": -at} for at in own)) for task, own in steps.items()}
    (plot,) = curve_plots(tasks, ["loss"])
    assert (widths(plot), plot.left, plot.right) == ([[0, 10, 100], [0, 50]], "step 0", "100")


def test_without_steps_a_short_curve_still_ends_early(tmp_path):
    tasks = {count: metrics_of(tmp_path, [{"loss": 1}] * count) for count in (0, 2, 5)}
    assert widths(*curve_plots(tasks, ["loss"])) == [[], [0, 25], [0, 25, 50, 75, 100]]


def test_a_large_file_keeps_its_length(tmp_path):
    (plot,) = curve_plots({0: metrics_of(tmp_path, [{"loss": 0.125}] * 200_000)}, ["loss"])
    assert 198_000 < int(plot.right.replace(",", "")) < 202_000


def test_a_loss_that_became_nan_says_so(tmp_path):
    (chart,) = metric_charts(metrics_of(tmp_path, [{"loss": 2}, {"loss": float("nan")}]))
    assert chart.summary == "last not a number"


def test_a_loss_that_was_never_a_number_says_so_too(tmp_path):
    (chart,) = metric_charts(metrics_of(tmp_path, [{"loss": float("nan"), "note": "a"}]))
    assert (chart.title, chart.summary) == ("loss", "last not a number")
