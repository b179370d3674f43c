import sys

from srunx import ContainerResource, Job, JobEnvironment, Slurm

action, *arguments = sys.argv[1:]
slurm = Slurm()

if action == "submit":
    for index in range(int(arguments[0])):
        print(slurm.submit(Job(name=f"job-{index}", command=["true"])).job_id)
elif action == "status":
    print([each.status for each in slurm.queue_by_ids([int(job_id) for job_id in arguments]).values()])
elif action == "run":
    environment = JobEnvironment(container=ContainerResource(runtime="apptainer", image=arguments[0]))
    slurm.run(Job(name="job", command=["true"], environment=environment), poll_interval=1)
