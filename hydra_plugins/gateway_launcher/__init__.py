"""`hydra/launcher=gateway`. Hydra imports this at every start, so the gateway itself is loaded only by a launch."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

# Hydra lets an override set only a key that exists. A test holds these to the job file's fields.
_PLAIN = """
name image writable user prepare registry registry_auth workdir base modules path unset secrets mounts datasets outputs
timeout workers stall_timeout depends_on inputs pack max_parallel max_failures cluster queue project priority visibility
ports start_at
"""
_SECTIONS = {
    "resources": "cpu memory gpu gpu_type disk shm exclusive shape timeout",
    "build": "apt conda requirements pip uv pixi groups run dockerfile target definition args context",
    "launcher": "type processes_per_node parameter_servers until",
    "retries": "job replica exit_codes delay memory_factor timeout_factor",
    "checkpoint": "signal before max_continuations",
    "logs": "collect dir",
    "notify": "events email webhook_secret running_longer_than memory_above cpu_below gpu_below disk_above",
    **dict.fromkeys(("environment", "volumes", "slurm", "slurm_step"), ""),
}
SETTINGS = dict.fromkeys(_PLAIN.split()) | {name: dict.fromkeys(keys.split()) for name, keys in _SECTIONS.items()}


class GatewayLauncher(Launcher):
    """Runs each batch of a sweeper as one sweep. With `wait` off, it returns once that is submitted."""

    def __init__(self, wait: bool = True, **fields: Any) -> None:
        self._wait, self._fields = wait, fields

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task_function, self._config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from gateway.hydra.launcher import Sweep

        sweep = Sweep(self._context, self._config, job_overrides, initial_job_idx)
        return sweep.run(self._task_function, self._fields, wait=self._wait)


ConfigStore.instance().store(
    group="hydra/launcher",
    name="gateway",
    node={"_target_": f"{__name__}.GatewayLauncher", "wait": True, **SETTINGS},
    provider="slurm-gateway",
)
