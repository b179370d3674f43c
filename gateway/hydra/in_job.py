"""What runs in a task. It travels whole, since the job's image has Hydra and need not have the gateway."""

import json
import os
from typing import Any

from hydra.core.utils import JobReturn, JobRuntime, run_job, setup_globals
from hydra.types import HydraContext
from hydra.version import VersionBase
from omegaconf import DictConfig, open_dict
from omegaconf.basecontainer import BaseContainer
from packaging.version import Version


def set_up(resolvers: dict[str, Any], variables: dict[str, str]) -> None:
    BaseContainer._resolvers.update(resolvers)
    setup_globals()
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def run(task_function: Any, callbacks: Any, config: DictConfig) -> JobReturn:
    """Raises what the task function has raised, so that the task fails too."""
    with open_dict(config):
        config.hydra.job.id = f"{os.environ['GATEWAY_JOB_ID']}_{os.environ['GATEWAY_JOB_TASK_INDEX']}"
        config.hydra.runtime.cwd = os.getcwd()  # It is another than on a laptop.
    JobRuntime().set("name", config.hydra.job.name)
    VersionBase.instance().setbase(Version(config.hydra.runtime.version_base))
    context = HydraContext(config_loader=None, callbacks=callbacks)  # type: ignore[arg-type]
    ended = run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    if (number := _as_number(ended.return_value)) is not None:
        with open(os.environ["GATEWAY_JOB_METRICS"], "a") as metrics:
            metrics.write(json.dumps({"result": number}) + "\n")
    ended.working_dir = ended.working_dir and os.path.abspath(ended.working_dir)
    return ended


def _as_number(value: Any) -> float | None:
    """An array or a tensor with one element counts too."""
    try:
        return None if isinstance(value, bool) else value if type(value) is int else float(value.__float__())
    except Exception:  # Each library has an error of its own for more elements.
        return None
