"""`hydra/launcher=gateway`. Hydra imports this at every start, so the gateway itself is loaded only by a launch."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


class GatewayLauncher(Launcher):
    """Runs each batch of a sweeper as one sweep. With `wait` off, it returns once that is submitted."""

    def __init__(self, wait: bool = True, **fields: Any) -> None:
        self._wait, self._fields = wait, fields

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task_function, self._config = hydra_context, task_function, config
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._compose = hydra_context.config_loader.load_sweep_config
        hydra_context.config_loader.load_sweep_config = self._compose_and_keep  # type: ignore[method-assign]

    def _compose_and_keep(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """A sweeper composes each run's config to check it. That takes longer than a short run, so it is done once."""
        self._composed[tuple(sweep_overrides)] = composed = self._compose(master_config, sweep_overrides)
        return composed

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from gateway.hydra.launcher import Sweep

        kept = (self._composed.pop(tuple(each), None) for each in job_overrides)
        runs = [
            found or self._compose(self._config, list(each)) for found, each in zip(kept, job_overrides, strict=True)
        ]
        sweep = Sweep(self._context, self._config, runs, job_overrides, initial_job_idx)
        return sweep.run(self._task_function, self._fields, wait=self._wait)


# Without "struct", an override may set any field. `Executor` then checks them.
_SETTINGS = OmegaConf.create({"_target_": f"{__name__}.GatewayLauncher", "wait": True}, flags={"struct": False})
ConfigStore.instance().store(group="hydra/launcher", name="gateway", node=_SETTINGS, provider="slurm-gateway")
