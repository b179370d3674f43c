import sys

from torchx import specs
from torchx.runner import get_runner

action, *arguments = sys.argv[1:]


def app(entrypoint: str, *words: str) -> specs.AppDef:
    resource = specs.Resource(cpu=1, gpu=0, memMB=256)
    return specs.AppDef("job", [specs.Role("job", "none", entrypoint=entrypoint, args=list(words), resource=resource)])


with get_runner() as runner:
    if action == "submit":
        for _ in range(int(arguments[0])):
            print(runner.run(app("true"), "slurm"))
    elif action == "status":
        print([runner.status(handle) for handle in arguments])
    elif action == "run":
        status = runner.wait(runner.run(app("apptainer", "exec", arguments[0], "true"), "slurm"), wait_interval=1)
        sys.exit(status is None or status.state != specs.AppState.SUCCEEDED)
