import sys

import submitit

action, *arguments = sys.argv[1:]
executor = submitit.SlurmExecutor("submitit-logs")
nothing = submitit.helpers.CommandFunction(["true"])

if action == "submit":
    for _ in range(int(arguments[0])):
        print(executor.submit(nothing).job_id)
elif action == "chain":
    for _ in range(int(arguments[0])):
        executor.update_parameters(dependency=f"afterok:{executor.submit(nothing).job_id}")
elif action == "status":
    jobs = [submitit.SlurmJob("submitit-logs", job_id) for job_id in arguments]
    print([job.state for job in jobs])
elif action == "run":
    executor.submit(submitit.helpers.CommandFunction(["apptainer", "exec", arguments[0], "true"])).result()
elif action == "array":
    executor.update_parameters(array_parallelism=int(arguments[2]))
    with executor.batch():
        container = submitit.helpers.CommandFunction(["apptainer", "exec", arguments[0], "true"], verbose=False)
        jobs = [executor.submit(container) for _ in range(int(arguments[1]))]
    for job in jobs:
        job.result()
elif action == "map":
    executor.update_parameters(array_parallelism=int(arguments[1]))
    print(sum(job.result() for job in executor.map_array(abs, range(int(arguments[0])))))
