"""Hydra's launcher, and Optuna."""

from pathlib import Path

from tests.cluster.harness import as_root

PYTHON = "/opt/gateway/bin/python"
MULTIRUN = (PYTHON, "train.py", "--multirun", "hydra/launcher=gateway")
IN_AN_IMAGE = ("hydra.launcher.image=python:3.13-slim", "hydra.launcher.build.pip=[hydra-core]")
TRAIN = """
import logging, hydra

@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    logging.info("rate %s", config.lr)
    assert config.lr >= 0, "the rate is negative"
    return (config.lr - 3) ** 2 + config.model.width

if __name__ == "__main__":
    main()
"""


def with_project(user):
    user.write("train.py", TRAIN)
    user.write("config.yaml", {"lr": 1, "model": {"width": 0}})
    return user


def rows(user):
    return [(row["values"], row["metrics"]) for row in user.json("results", "train")]


def test_the_tests_that_hydra_ships(alice):
    suites = Path(__file__).parent / "programs/hydra_suites.py"
    options = ("--noconftest", "--tb=line", "-c/dev/null", "-pno:cacheprovider", f"--basetemp={alice.root}/tmp")
    assert "21 passed" in alice.run(PYTHON, "-m", "pytest", *options, suites).stdout


def test_a_sweep_in_an_image_on_login_and_from_a_laptop(alice, laptop):
    sweep = (*MULTIRUN, *IN_AN_IMAGE, "lr=1,3", "model.width=8", "hydra.sweep.dir=runs")
    expected = [({"lr": "1", "model_width": "8"}, {"result": 12}), ({"lr": "3", "model_width": "8"}, {"result": 8})]
    for user in (alice, laptop):
        with_project(user).run(*sweep)
        assert rows(user) == expected
    assert "rate 3" in (alice.folder / "runs/1/train.log").read_text()

    alice.run("sh", "-c", "mkdir ../scratch; ln -s ../scratch linked; echo ignored >.gitignore")
    for top, setting in (("linked", "writable=true"), ("ignored", "base=snapshot")):
        alice.run(*MULTIRUN, *IN_AN_IMAGE, "lr=1,3", f"hydra.sweep.dir={top}/${{lr}}", f"hydra.launcher.{setting}")
        assert "rate 3" in (alice.folder / top / "3/1/train.log").read_text()


def test_a_failed_run_fails_its_task_and_the_program(alice):
    with with_project(alice).start(*MULTIRUN, "lr=-1,1") as program:
        assert "Error executing job with overrides: ['lr=-1']" in program.communicate(timeout=200)[1]
    assert program.returncode == 1
    assert "the rate is negative" in alice.logs("train", "--task", "0")
    assert alice.wait("train")["tasks"] == {"failed": 1, "succeeded": 1}


def test_without_waiting(alice):
    first = alice.submit("until [ -e go ]; do sleep 0.1; done")
    with_project(alice).run(*MULTIRUN, "lr=1,2", "hydra.launcher.wait=false", f"hydra.launcher.depends_on={first}")
    alice.write("config.yaml", "edited: later")
    alice.write("go", "")
    alice.wait("train")
    assert [metrics["result"] for _, metrics in rows(alice)] == [4, 1]


def test_the_optuna_sweeper(alice):
    sweeper = (
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.n_jobs=3",
        "hydra/sweeper/sampler=grid",
    )
    with_project(alice).run(*MULTIRUN, *sweeper, "lr=choice(1,3,4)", "hydra.sweep.dir=runs")
    assert "lr: 3\nbest_value: 0" in (alice.folder / "runs/optimization_results.yaml").read_text()


def test_the_optuna_example(alice):
    as_root("cp", "/src/examples/optuna/search.py", alice.folder)
    said = alice.run(PYTHON, "search.py").stdout
    assert abs(float(said.removeprefix("The best of 12 trials has the rate ")) - 0.3) < 0.1


def test_a_mistyped_setting_is_named(alice):
    said = with_project(alice).run(*MULTIRUN, "hydra.launcher.resources.gpus=1", expect=1).stderr
    assert 'hydra.launcher.resources.gpus: is not a known key. Did you mean "gpu"?' in said
