import json
from pathlib import Path

from gateway.results import Result
from gateway.store.measurements import read_metrics
from gateway.store.secrets import Secrets
from gateway.views.results import in_order


def test_each_key_keeps_its_last_value_and_broken_lines_are_counted():
    Path("metrics.0").write_bytes(b'{"loss": 2, "a": "x"}\r\n\n[1]\n\xff\n{"loss": 1}\n{"b": NaN, "c": 1e999}\n{"lo')
    Path("metrics.1").write_text('{"loss": 9, "d": 1}')
    metrics = read_metrics(Path(), Secrets(Path()))
    assert metrics.last == {"loss": 1, "a": "x", "b": None, "c": None, "d": 1}
    assert (metrics.history["loss"], metrics.broken_lines) == ([2, 1], 3)


def test_a_large_file_is_sampled_from_its_first_line_to_its_last():
    Path("metrics.0").write_text("".join(json.dumps({"step": step, "x": "y" * 80}) + "\n" for step in range(100_000)))
    metrics = read_metrics(Path(), Secrets(Path()))
    steps = metrics.history["step"]
    assert (steps[0], steps[-1], metrics.broken_lines, len(steps) < 11_000) == (0, 99_999, 0, True)


def test_a_rare_key_of_a_large_file_has_its_last_value():
    entries = [{"step": step, "loss": 1 / (step + 1)} for step in range(100_000)]
    entries[31_337] = {"top1": 0.5}
    entries[31_338] = {"top5": 0.75}
    for step in range(1000, 95_001, 1000):
        entries[step]["val"] = step
    Path("metrics.0").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    last = read_metrics(Path(), Secrets(Path())).last
    assert last == {"step": 99_999, "loss": 1e-5, "val": 95_000, "top1": 0.5, "top5": 0.75}


def test_tasks_without_the_key_sort_last_and_values_sort_as_numbers():
    metrics = [{"m": 2}, {}, {"m": None}, {"m": 10.5}, {"m": "text"}]
    results = [
        Result(task=at, state="succeeded", values={"N": str(11 - at)}, metrics=m) for at, m in enumerate(metrics)
    ]
    orders = [in_order(results, key, descending=down) for key, down in (("m", False), ("m", True), ("N", False))]
    assert [[each.task for each in order] for order in orders] == [[0, 3, 4, 1, 2], [3, 0, 4, 1, 2], [4, 3, 2, 1, 0]]


def test_a_secret_among_the_metrics_is_masked(tmp_path):
    (secrets := Secrets(tmp_path)).write("TOKEN", "123456")
    (tmp_path / "metrics.0").write_text('{"step": 123456, "config": {"urls": ["me:123456@host"]}}')
    assert read_metrics(tmp_path, secrets).last == {"step": 123456, "config": {"urls": ["me:***@host"]}}
