"""Container jobs on Slurm.

from gateway import Gateway, JobSpec

job = Gateway().run(JobSpec(name="hello", image="busybox", command="echo hello"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.api import Gateway
    from gateway.errors import GatewayError, InputError, SlurmUnavailableError, WaitTimeoutError
    from gateway.results import Job, JobDetail
    from gateway.spec.job import JobSpec
    from gateway.spec.request import PipelineSpec

__version__ = "0.1.0"
__all__ = [
    "Gateway",
    "GatewayError",
    "InputError",
    "Job",
    "JobDetail",
    "JobSpec",
    "PipelineSpec",
    "SlurmUnavailableError",
    "WaitTimeoutError",
]

_MODULES = {"Gateway": "api", "JobSpec": "spec.job", "PipelineSpec": "spec.request"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `gateway --help` loads none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
    module = _MODULES.get(name, "errors" if name.endswith("Error") else "results")
    return getattr(import_module(f"gateway.{module}"), name)
