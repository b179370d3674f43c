"""caller.py FILE: one `Executor.map` with the job's fields in FILE. Prints, as JSON, what became of each future.

A call does what `COMMAND` in plan.py does, but that it fails by raising, by exiting or by crashing.
"""

import json
import os
import signal
import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from gateway import Executor, Gateway, GatewayError, JobError

RAISES, EXITS, CRASHES = 1, 3, 128 + signal.SIGSEGV


def call(index: int) -> str:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The last call in this interpreter has left it ignored.
    time.sleep(float(os.environ["SECONDS_OF_WORK"]))
    while "STAYS" in os.environ and not Path("calm").exists():
        time.sleep(1)
    fails = str(index) in os.environ["FAILS"].split() and not Path("mended").exists()
    code = (CRASHES, RAISES, EXITS)[index % 3] if fails else 0
    job_id, name, attempt = (os.environ[f"GATEWAY_JOB_{each}"] for each in ("ID", "NAME", "ATTEMPT"))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with open(f"effects/{name}.{index}", "a") as effects:
        effects.write(f"{job_id} {attempt} {code} {'full' if Path('disk-is-full').exists() else ''}\n")
    if code == RAISES:
        raise ValueError(index)
    if code == EXITS:
        os._exit(code)
    if code == CRASHES:
        os.kill(os.getpid(), signal.SIGSEGV)
    return f"{index} in attempt {attempt}"


def answer_of(future: Future[str]) -> str:
    try:
        return f"returned {future.result()}"
    except JobError as error:
        if "Executor.attach can try again" in str(error):
            raise
        return f"failed {error.task} as {error.reason}"
    except ValueError as error:
        return f"raised {error}"


fields = json.loads(Path(sys.argv[1]).read_text())
indexes = fields.pop("matrix")["TASK"]
del fields["command"]
while True:
    # A map has no key, so after an error only the list says whether it was recorded.
    with suppress(GatewayError):
        if not Gateway().list(name=fields["name"]):
            Executor(**fields).map(call, indexes)
        print(json.dumps([answer_of(future) for future in Executor.attach(fields["name"])]))
        break
    time.sleep(1)
