"""Makes one sweep of a batch of Hydra's runs, through `Executor`."""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.errors import CompactHydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import InterpolationResolutionError

from gateway.api import Gateway
from gateway.errors import GatewayError, log
from gateway.executor.bundle import Work
from gateway.executor.executor import Executor
from gateway.hydra import in_job
from gateway.spec.job import NO_IMAGE
from gateway.spec.variables import as_variable, why_it_cannot_arrive

_OF_ANY_SHELL = ("PATH", "HOME", "USER", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")

cloudpickle.register_pickle_by_value(in_job)


class Sweep:
    def __init__(
        self,
        context: HydraContext,
        config: DictConfig,
        runs: Sequence[DictConfig],
        overrides: Sequence[Sequence[str]],
        first: int,
    ) -> None:
        """`runs` has each run's config. It is composed beforehand, so that no later edit changes a queued run."""
        setup_globals()
        configure_log(config.hydra.hydra_logging, config.hydra.verbose)
        self._context, self._config = context, config
        self._overrides = [filter_overrides(each) for each in overrides]
        self._runs = [_for_a_task(each, number) for number, each in enumerate(runs, first)]

    def run(self, task_function: TaskFunction, settings: Mapping[str, Any], *, wait: bool) -> list[JobReturn]:
        if not (wait or self._config.hydra.sweeper._target_.endswith(".BasicSweeper")):
            raise CompactHydraException("This sweeper needs the results. Leave out hydra.launcher.wait=false.")
        try:
            fields: Any = OmegaConf.to_object(OmegaConf.create(dict(settings)))
            futures = self._submit(task_function, {name: each for name, each in fields.items() if each is not None})
        except GatewayError as error:
            raise CompactHydraException(str(error).replace("Executor: ", "hydra.launcher.")) from None
        log.info('"gateway results %s" shows its runs. It goes on if this program ends.', futures[0].job_id)
        return list(map(_returned, futures, self._overrides)) if wait else []

    def _submit(self, task_function: TaskFunction, fields: dict[str, Any]) -> list[Any]:
        gateway, fields = Gateway(), {"name": self._config.hydra.job.name, "workdir": ".", **fields}
        Path(str(self._config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
        is_here = gateway._remote(fields.get("cluster")) is None
        folders = dict.fromkeys(map(self._pin_folder, self._runs)) if is_here else {}
        if fields.get("build") or fields.get("image", NO_IMAGE) != NO_IMAGE:
            mounts = fields.get("mounts", [])
            own = ({"source": folder, "target": folder} for folder in folders if folder != os.getcwd())
            fields["mounts"] = [*([mounts] if isinstance(mounts, str) else mounts), *own]
        initargs = BaseContainer._resolvers, self._variables() if is_here else {}
        executor = Executor(initializer=in_job.set_up, initargs=initargs, gateway=gateway, **fields)
        function = partial(in_job.run, task_function, self._context.callbacks)
        calls = [((config,), dict[str, Any]()) for config in self._runs]
        return executor._submit(Work(function, calls, chunksize=1, values=_as_values(self._overrides)))

    def _pin_folder(self, config: DictConfig) -> str:
        """Makes a run's sweep folder, and names it by its real path, which holds in a container and in a snapshot."""
        try:
            folder = os.path.realpath(str(config.hydra.sweep.dir))
        except InterpolationResolutionError as error:
            raise CompactHydraException(f"hydra.sweep.dir must be known before a run starts: {error}") from None
        os.makedirs(folder, exist_ok=True)
        config.hydra.sweep.dir = folder.replace("${", r"\${")
        return folder

    def _variables(self) -> dict[str, str]:
        """Returns those that a config reads, which would otherwise not reach a container."""
        texts = (str(config) for config in self._runs)
        names = {name for text in texts for name in re.findall(r"oc\.env:\s*(\w+)", text)}
        return {name: os.environ[name] for name in names if name in os.environ}


def _for_a_task(config: DictConfig, number: int) -> DictConfig:
    with open_dict(config):
        config.hydra.job.num = number
        # Its class belongs to a plugin that the image need not have.
        config.hydra.sweeper = OmegaConf.create(OmegaConf.to_container(config.hydra.sweeper, enum_to_str=True))
    return config


def _as_values(overrides: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    """A task's values are variables, so `model.lr` becomes `model_lr`. A name that is taken gets a `_` after it."""
    rows = [dict(each.partition("=")[::2] for each in run) for run in overrides]
    names: dict[str, str] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        name = as_variable(key) or "_"
        while name in (*names.values(), *_OF_ANY_SHELL) or why_it_cannot_arrive(name, in_container=True):
            name += "_"
        names[key] = name
    return [{name: row.get(key, "") for key, name in names.items()} for row in rows] if names else []


def _returned(future: Future[list[JobReturn]], overrides: Sequence[str]) -> JobReturn:
    try:
        return future.result().pop()
    except Exception as error:
        return JobReturn(overrides=list(overrides), status=JobStatus.FAILED, _return_value=error)
