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
