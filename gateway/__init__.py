"""Container jobs on Slurm.

from gateway import Gateway, JobSpec

job = Gateway().run(JobSpec(name="hello", image="busybox", command="echo hello"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.api import Gateway
    from gateway.errors import GatewayError, InputError, JobError, SlurmUnavailableError, WaitTimeoutError
    from gateway.executor.errors import JobCancelledError
    from gateway.executor.executor import Executor
    from gateway.executor.futures import JobFuture
    from gateway.lifecycle.states import Reason, State
    from gateway.results import (
        Attempt,
        Budget,
        CachedImage,
        Capacity,
        Check,
        Cost,
        DatasetInfo,
        Event,
        GitSource,
        Job,
        JobDetail,
        Output,
        Preview,
        Provenance,
        QosInfo,
        QueueInfo,
        Result,
        Run,
        ScheduleInfo,
        Slot,
        Step,
        StepInput,
        Task,
        Usage,
        UsageRow,
        Volume,
    )
    from gateway.spec.job import JobSpec
    from gateway.spec.request import PipelineSpec

__version__ = "0.1.0"
__all__ = [
    "Attempt",
    "Budget",
    "CachedImage",
    "Capacity",
    "Check",
    "Cost",
    "DatasetInfo",
    "Event",
    "Executor",
    "Gateway",
    "GatewayError",
    "GitSource",
    "InputError",
    "Job",
    "JobCancelledError",
    "JobDetail",
    "JobError",
    "JobFuture",
    "JobSpec",
    "Output",
    "PipelineSpec",
    "Preview",
    "Provenance",
    "QosInfo",
    "QueueInfo",
    "Reason",
    "Result",
    "Run",
    "ScheduleInfo",
    "Slot",
    "SlurmUnavailableError",
    "State",
    "Step",
    "StepInput",
    "Task",
    "Usage",
    "UsageRow",
    "Volume",
    "WaitTimeoutError",
]

_MODULES = {
    "Executor": "executor.executor",
    "Gateway": "api",
    "JobCancelledError": "executor.errors",
    "JobFuture": "executor.futures",
    "JobSpec": "spec.job",
    "PipelineSpec": "spec.request",
    "Reason": "lifecycle.states",
    "State": "lifecycle.states",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `gateway --help` loads none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
    module = _MODULES.get(name, "errors" if name.endswith("Error") else "results")
    return getattr(import_module(f"gateway.{module}"), name)
