"""A Hydra sweep of short runs, from the command to its end, under our launcher and under submitit's."""

import click

from benchmarks.speed.bench import PEERS_PYTHON, PYTHON, Bench, Command, Figure
from benchmarks.speed.report import Report

_PROGRAM = """
import hydra

@hydra.main(config_path=None, version_base=None)
def main(config):
    return config.seed ** 2

if __name__ == "__main__":
    main()
"""
_OURS = ("hydra/launcher=gateway", "hydra.launcher.max_parallel=2")
_SUBMITITS = ("hydra/launcher=submitit_slurm", "hydra.launcher.array_parallelism=2")


def hydra(bench: Bench, report: Report) -> None:
    runs, program = bench.scaled(100), bench.write("hydra/train.py", _PROGRAM)

    def timed(folder: str, python: str, launcher: tuple[str, ...]) -> Figure:
        sweep = (f"+seed=range({runs})", f"hydra.sweep.dir={folder}")
        figure = bench.run(Command((python, program, "--multirun", *launcher, *sweep), "hydra"))
        if len(list(bench.home(folder).glob("*/.hydra/config.yaml"))) != runs:
            raise click.ClickException(f"{launcher[0]} did not make {runs} runs.")
        return figure

    ours, theirs = timed("ours", PYTHON, _OURS), timed("theirs", PEERS_PYTHON, _SUBMITITS)
    report.ratio(f"A Hydra sweep of {runs} runs", ours, 1 / 5, "the submitit launcher", theirs)
