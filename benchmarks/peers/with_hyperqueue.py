"""with_hyperqueue.py CORES TASKS (call LEDGER | program WORD...): one job, in a LocalCluster on this node."""

import sys
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
from hyperqueue.task.function import PythonEnv

if not Path("/etc/cluster/site").exists():
    sys.exit('HyperQueue listens on all interfaces, so this runs only under "./cluster-test/cluster benchmark".')

cores, tasks, action, *arguments = sys.argv[1:]


def note(index: int) -> None:
    with open(arguments[0], "a") as ledger:
        ledger.write(f"{index}\n")


job = Job()
for index in range(int(tasks)):
    # Its manual warns that two log files for each task slow a large job.
    if action == "call":
        job.function(note, args=(index,), stdout=None, stderr=None)
    else:
        job.program(arguments, env={"N": str(index)}, stdout=None, stderr=None)

with LocalCluster(worker_config=WorkerConfig(cores=int(cores))) as cluster:
    client = cluster.client(python_env=PythonEnv(python_bin=sys.executable))
    client.wait_for_jobs([client.submit(job)])
