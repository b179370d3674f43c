"""How a job's processes are started and wired together."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.spec.fields import Count, Model, Positive

_OTHER_NAMES = {
    **dict.fromkeys(("horovod", "chainer", "cntk", "caffe2"), "mpi"),
    **dict.fromkeys(("caffe", "custom"), "plain"),
    "pytorch": "torch",
}


def _own_name(value: Any) -> Any:
    return _OTHER_NAMES.get(value.lower(), value.lower()) if isinstance(value, str) else value


class Launcher(Model):
    """How the command is started on the workers."""

    shorthand = "type"

    type: Annotated[
        Literal["plain", "torch", "tensorflow", "mpi"], BeforeValidator(_own_name, json_schema_input_type=str)
    ] = Field("plain", description="`plain` and `tensorflow` start one process per worker; the others one per GPU.")
    processes_per_node: Positive | None = Field(
        None, description="In place of one per GPU. Under `plain`, how many a bare `torchrun` starts."
    )
    parameter_servers: Count = Field(0, description="Extra processes beside the workers, for `tensorflow`.")

    @property
    def one_per_worker(self) -> bool:
        return self.type in ("plain", "tensorflow")

    def processes(self, gpus: int | None) -> int:
        """How many srun starts on each node."""
        return 1 if self.one_per_worker else self.processes_per_node or gpus or 1
