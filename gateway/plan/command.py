"""What a job runs: its command, its arguments, and the shell around them."""

from gateway.plan.draft import Draft
from gateway.spec.job import NO_IMAGE, JobSpec

ENTRYPOINT = "/.singularity.d/runscript"
# Inside the container, since Apptainer would unmount the image under whatever the command left running.
_KEEP_ALIVE = (
    '"$@" || echo "gateway: the command exited with code $?; keep_alive holds the container." >&2; '
    "PATH=$PATH:/usr/bin:/bin; while sleep 3600 || [ $? -gt 128 ]; do :; done; exit 127"
)
_BASH_OR_SH = 'for shell in bash /bin/bash /bin/sh; do command -v $shell >/dev/null && exec $shell -c "$0"; done'


def check_command(draft: Draft) -> None:
    spec = draft.spec
    if spec.image == NO_IMAGE and not (spec.command or spec.args or spec.keep_alive):
        draft.refuse(("command",), 'is required with "image: none", which has no entrypoint. Add one.')
    if spec.command and spec.command[0].startswith("-"):
        draft.refuse(("command",), 'starts with an option. To pass options to the entrypoint, write "args: [...]".')
    elif spec.args and isinstance(spec.command, str):
        draft.refuse(("args",), "cannot follow a command that is shell text. Write the command as a list of words.")


def command_words(spec: JobSpec) -> list[str]:
    words = as_words(spec.command, pipefail=spec.checkpoint is not None)
    words = [*(words or ([] if spec.image == NO_IMAGE else [ENTRYPOINT])), *spec.args]
    return ["/bin/sh", "-c", _KEEP_ALIVE, "keep_alive", *(words or [":"])] if spec.keep_alive else words


def as_words(command: str | list[str] | None, *, pipefail: bool = False) -> list[str]:
    if isinstance(command, str) and pipefail:
        # Or "train | tee log" would exit 0 at its checkpoint, and pass for finished.
        command = f"(set -o pipefail) 2>/dev/null && set -o pipefail; {command}"
    return ["/bin/sh", "-c", _BASH_OR_SH, command] if isinstance(command, str) else command or []
