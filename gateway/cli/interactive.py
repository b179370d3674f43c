"""Commands that reach into a running job."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from gateway.cli.common import load_dashboard, open_gateway, remote, report, show_progress
from gateway.cli.options import INDEX, examples, flag, job_argument, json_option, stacked
from gateway.cli.overrides import job_options, overrides_from, source_of
from gateway.cli.terminal import say

_DASHBOARD_PORT = 8470

_choosing_a_worker = stacked(
    click.option("--worker", type=INDEX, default=0, metavar="I", help="The worker to reach. Default: 0."),
    click.option("--task", type=INDEX, metavar="I", help="The task of a sweep to reach."),
)


def _tidy_up_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


@click.command("exec", epilog=examples("gateway exec train", "gateway exec train --worker 1 -- nvidia-smi -L"))
@job_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@_choosing_a_worker
@flag("--then-cancel", hidden=True)
def execute(job: str, command: Sequence[str], worker: int, task: int | None, then_cancel: bool) -> int:
    """Open a shell in a running job's container, or run a command there and exit with its code."""
    _tidy_up_on_signals()
    gateway = open_gateway()
    try:
        return gateway.exec(job, command, worker=worker, task=task)
    finally:
        if then_cancel:  # For `shell` over ssh, whose laptop may be gone by now.
            gateway.cancel(job)
            say(f"Released {job}.")


@click.command(
    epilog=examples(
        "gateway shell --image python:3.12 --gpu 1 --timeout 2h",
        "gateway shell train.yaml",
        "gateway shell train-k3f9x2qd --task 7",
    )
)
@click.argument("file", metavar="[FILE|JOB]", required=False, type=click.Path(readable=False))
@job_options
@click.option("--task", type=INDEX, metavar="I", help="The task of a past sweep to open.")
def shell(file: str | None, command: str | None, task: int | None, **flags: Any) -> int:
    """Queue an interactive job, enter it, and release it on exit.

    FILE gives the image, mounts and resources. A past JOB gives those that it had, with its variables and inputs.
    Their command does not run. --command runs in place of the shell.
    """
    _tidy_up_on_signals()
    is_job = file and not (os.path.isfile(file) or re.search(r"/|^-$|\.(ya?ml|json)$", file))
    asked: dict[str, Any] = {"job": file} if is_job else {"source": source_of(file)}
    return open_gateway().shell(command=command or (), overrides=overrides_from(flags), task=task, **asked)


@click.command("port-forward", epilog=examples("gateway port-forward notebook", "gateway port-forward app 9000:80"))
@job_argument
@click.argument("port", metavar="[[LOCAL:]PORT]", required=False)
@_choosing_a_worker
@json_option
def port_forward(job: str, port: str | None, worker: int, task: int | None) -> None:
    """Reach one of a job's ports from this host, until Ctrl-C or the job's end.

    Prints the local address. PORT defaults to the job's only one. LOCAL is PORT if that is free, and otherwise any
    free port.
    """
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", port or str(open_gateway().only_port(job)))
    if not match or int(match[1] or 0) > 65535:
        raise click.UsageError(f'"{port}" is not a port. Write it like 8888 or 9000:8888.')

    def ready(local: int) -> None:
        url = f"http://localhost:{local}"
        report([{"url": url, "local_port": local, "port": int(match[2])}], lambda _: click.echo(url))
        tunnel = f" From your own computer: {_ssh_line(local, f'127.0.0.1:{local}')}" if gateway.is_here(job) else ""
        say(f"Forwarding port {local}.{tunnel}")

    _tidy_up_on_signals()
    local_port = int(match[1]) if match[1] else None
    gateway = open_gateway()
    gateway.port_forward(job, int(match[2]), local_port=local_port, worker=worker, task=task, ready=ready)
    say("The job has ended.")


def _ssh_line(port: int, target: str) -> str:
    from gateway.util.programs import user_name

    return shlex.join(["ssh", "-L", f"{port}:{target}", "-N", f"{user_name()}@{os.uname().nodename}"])


@click.command(epilog=examples("gateway ui", "gateway ui --socket ~/gateway.sock"))
@click.option("--port", type=click.IntRange(0, 65535), help="On loopback. Default: 8470, or any free one.")
@click.option("--socket", "socket_file", type=click.Path(), help="Listen on a Unix socket that only you can open.")
def ui(port: int | None, socket_file: str | None) -> None:
    """Serve the dashboard and its JSON API, and print its address."""
    import secrets

    def ready(local: int, target: str | None = None) -> None:
        click.echo(f"http://127.0.0.1:{local}/?token={token}")
        if target:
            click.echo(_ssh_line(local, target))
        how = "Run the ssh line on your own computer, then open the address there." if target else "Open the address."
        say(f"{how} Ctrl-C stops the dashboard, not jobs.")

    token = secrets.token_urlsafe(32)
    _tidy_up_on_signals()
    show_progress()
    if not (cluster := remote()):
        load_dashboard()(port, _DASHBOARD_PORT, socket_file, token, ready)
    elif socket_file:
        raise click.UsageError("Over ssh the dashboard opens on a port of this computer. Leave out --socket.")
    else:
        with suppress(KeyboardInterrupt):
            cluster.serve_dashboard(port, _DASHBOARD_PORT, token, ready)
