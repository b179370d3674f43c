"""Times the dashboard's pages with a long history and a large sweep, beside a home with ten of each."""

import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from statistics import median

from benchmarks.speed.bench import Bench, Figure, gateway
from benchmarks.speed.history import add_past_jobs
from benchmarks.speed.report import Report
from benchmarks.speed.sweeps import checked_sweep

_PAGES = {
    "Jobs": "/",
    "Runs": "/runs",
    "A job": "/jobs/job",
    "The sweep": "/jobs/{sweep}",
    "Its last page of tasks": "/jobs/{sweep}?page=99999",
    "A task": "/jobs/{sweep}?task=5",
    "Logs": "/jobs/{sweep}/logs",
    "Results": "/jobs/{sweep}/results",
    "Outputs": "/files/outputs/{sweep}",
    "New job": "/new",
    "A search of Jobs": "/?search=sweep",
    "Usage": "/usage",
}
_METRICS = """printf '{"loss": 2}\\n{"loss": 1}\\n' >>$GATEWAY_JOB_METRICS"""


def dashboard(bench: Bench, report: Report) -> None:
    with ExitStack() as running:
        timers = [running.enter_context(_timer(bench, count)) for count in (10, bench.scaled(100_000))]
        for name, address in _PAGES.items():
            times: tuple[list[float], ...] = [], []
            for _, (timer, taken) in product(range(bench.rounds + 1), zip(timers, times, strict=True)):
                taken.append(timer(address))
            few, many = (Figure(median(each[1:]), 0, 0, "") for each in times)
            report.ratio(f"Dashboard: {name}", many, 2, "with ten", few)


@contextmanager
def _timer(bench: Bench, count: int) -> Iterator[Callable[[str], float]]:
    """Fills a home and starts its dashboard. What it yields fetches one page, and returns the seconds."""
    home = f"dashboard-{count}"
    job = bench.write("job.yaml", {"name": "job", "image": "none", "command": "true"})
    bench.run(gateway("run", job, home=home))
    bench.run(gateway("sync", home=home))
    add_past_jobs(bench.home(home) / "gateway.db", count - 1)
    with checked_sweep(bench, count) as tasks:
        file = bench.write("sweep/job.yaml", tasks.job("none", _METRICS))
        sweep = bench.run(gateway("submit", file, "--wait", home=home)).output.strip()
    options = bench.as_its_user(gateway(home=home))
    with subprocess.Popen(
        ["gateway", "ui", "--port=0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, **options
    ) as server:
        assert server.stdout
        origin, _, token = server.stdout.readline().strip().partition("/?token=")

        def fetch(address: str) -> float:
            url, began = origin + address.format(sweep=sweep), time.perf_counter()
            with urllib.request.urlopen(
                urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
            ) as page:
                page.read()
            return time.perf_counter() - began

        try:
            yield fetch
        finally:
            server.terminate()
