import sys
import time

from simple_slurm import Slurm

action, *arguments = sys.argv[1:]

if action == "submit":
    for index in range(int(arguments[0])):
        print(Slurm(job_name=f"job-{index}").sbatch("true", verbose=False))
elif action == "chain":
    after: dict[str, object] = {}
    for _ in range(int(arguments[0])):
        after = {"dependency": {"afterok": Slurm(**after).sbatch("true")}}
elif action == "status":
    queue = Slurm().squeue
    queue.update_squeue()
    print([queue.jobs[int(job_id)]["ST"] for job_id in arguments])
elif action == "run":
    slurm = Slurm()
    job_id = slurm.sbatch(f"apptainer exec {arguments[0]} true")
    # It has no way to wait, so this polls like the raw script.
    while slurm.squeue.update_squeue() or job_id in slurm.squeue.jobs:
        time.sleep(0.1)
