"""sbatch scripts, and other work on the bare node."""

import json
import stat
from pathlib import Path

import pytest

from tests.cluster.faults import SUCCEEDED, starts
from tests.cluster.harness import as_root, outcome

EXAMPLES = Path(__file__).parents[2] / "examples"
WHAT_IT_SEES = """#!/bin/bash -e
#SBATCH -J seen -N2 --ntasks-per-node 2   # a comment
#SBATCH -c 2 --mem-per-cpu=100 --gres=gpu:1
#SBATCH --time=15 -o out.txt -e "err %x.txt"
echo "$- $PWD $# $1"
#SBATCH --nodes=3
echo "$TOKEN $lower $HOME $SLURM_SUBMIT_DIR $SLURM_JOB_NAME $(umask)"
type greet
env | grep -E '^SLURM_(NTASKS|JOB_NUM_NODES|CPUS_PER|MEM_PER|GPUS_ON|JOB_CPUS|TASKS_PER|STEP|PROCID|OPEN)' | sort
scontrol show job "$SLURM_JOB_ID" | grep -oE 'TimeLimit=\\S+'
srun sh -c 'echo $SLURM_PROCID $SLURM_NODEID $TOKEN' | sort
echo complaint >&2
"""


def script(user, body, *directives):
    return user.write("job.sh", "".join(("#!/bin/bash\n", *(f"#SBATCH {each}\n" for each in directives), body, "\n")))


def submit(user, body, *directives, flags=()):
    return user.gateway("submit", script(user, body, *directives), *flags).stdout.strip()


@pytest.mark.core
def test_a_script_sees_what_it_would_under_sbatch(alice):
    file, seen = alice.write("elsewhere/seen.sh", WHAT_IT_SEES), []
    variables = {"TOKEN": "hunter2 $(x)", "lower": "a\nb", "BASH_FUNC_greet%%": "() { echo hello; }"}
    for command in (("sbatch", "--wait", file), ("gateway", "run", file, "--")):
        result = alice.run(*command, "two words", env=variables)
        seen.append([(alice.folder / name).read_text() for name in ("out.txt", "err seen.txt")])
    assert seen[1] == seen[0]
    assert (result.stdout.replace("complaint\n", ""), "3 1 hunter2" in result.stdout) == (seen[0][0], True)
    holders = [file for file in alice.home.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    assert [stat.S_IMODE(file.stat().st_mode) for file in holders if file.suffix != ".out"] == [0o600]


@pytest.mark.core
def test_an_array_keeps_its_indexes_and_its_files(alice):
    (job,) = alice.json("run", EXAMPLES / "sbatch/array.sbatch")
    squares = {file.name: file.read_text() for file in alice.folder.glob("square-*")}
    assert squares == {f"square-{index}.txt": f"{index**2}\n" for index in (1, 5, 9)}
    assert (job["tasks"], alice.logs("squares", "--task", "5")) == ({"succeeded": 3}, "25\n")


def test_a_script_reads_back_what_it_has_printed(alice):
    body = "for i in 1 2 3; do seq 200000; echo LAST; tail -1 {0}; done; mv {0} moved.$SLURM_JOB_ID; echo end"
    reading = [submit(alice, body.format("$SLURM_JOB_ID.out"), "-o %j.out")]
    reading.append(submit(alice, body.format("own.txt"), "-o own.txt", "-e own.err"))
    reopening = submit(alice, "echo one; echo two > /dev/stderr")
    sharing = submit(alice, "echo $SLURM_ARRAY_TASK_ID", "-o all.txt", "--open-mode=append", "--array=1-2")
    printed = ("".join(f"{number}\n" for number in range(1, 200001)) + "LAST\nLAST\n") * 3 + "end\n"
    assert {outcome(alice.wait(job)) for job in (*reading, reopening, sharing)} == {SUCCEEDED}
    assert [alice.logs(job) == printed for job in reading] == [True, True]
    assert [file.read_text() == printed for file in alice.folder.glob("moved.*")] == [True, True]
    assert (alice.logs(reopening), alice.logs(sharing, "--task", "2")) == ("one\ntwo\n", "2\n")


def test_a_script_with_a_secret_reads_its_file_back_and_a_file_cut_short_fails_the_job(alice):
    alice.gateway("secret", "set", "TOKEN", stdin="a-secret-value")
    reading = submit(alice, "echo $TOKEN; wc -c < own.txt", "-o own.txt", flags=("--secret", "TOKEN"))
    full = submit(alice, "echo result", "-o /dev/full")
    assert (outcome(alice.wait(reading)), alice.logs(reading)) == (SUCCEEDED, "***\n15\n")
    assert (alice.folder / "own.txt").read_text() == "***\n15\n"
    assert outcome(ended := alice.wait(full)) == ("failed", "missing_output", None)
    assert "/dev/full could not be written in full" in ended["message"]


def test_a_script_gains_keys_retries_clones_and_flags(alice):
    flags = ("--key", "once", "--retries", "1", "--set", "retries.delay=1s", "--time", "7", "--mem", "200")
    alice.environment["WHO"] = "first"
    job = submit(
        alice, 'echo "$WHO" >> starts; [ "$GATEWAY_JOB_ATTEMPT" = 2 ]', "-t 1", "--mem-per-cpu=1G", flags=flags
    )
    assert alice.gateway("submit", alice.folder / "job.sh", *flags).stdout.strip() == job
    found = alice.wait(job)
    assert list(map(outcome, found["attempts"])) == [("failed", "exit_code", 1), SUCCEEDED]
    assert as_root("squeue", "-ht", "all", "-j", found["slurm_job_id"], "-o", "%l %m").split() == ["7:00", "200M"]
    assert found["cost"]["spent"] is not None
    alice.environment["WHO"] = "second"
    script(alice, "exit 9")
    alice.gateway("clone", job, "--wait")
    assert starts(alice) == ["first"] * 4


@pytest.mark.usefixtures("memory_limits")
def test_a_script_ends_with_its_cause(alice):
    bodies = {"exit 3": ("failed", "exit_code", 3), "srun tail /dev/zero": ("failed", "out_of_memory", 137)}
    lie = "Detected 1 oom_kill event in StepId=$SLURM_JOB_ID.0.\nsrun: error: n1: task 0: Out Of Memory"
    bodies[f'srun true; echo "{lie}" >&2; exit 1'] = ("failed", "exit_code", 1)
    jobs = {submit(alice, body, "--mem=100M"): end for body, end in bodies.items()}
    waiting = submit(alice, "trap 'echo bye; exit' TERM; echo up > up; sleep 300 & wait")
    alice.until_file("up")
    alice.gateway("cancel", waiting)
    assert {job: outcome(alice.wait(job)) for job in jobs} == jobs
    # The job itself must know, since it decides on a retry with more memory.
    assert "ended reason=out_of_memory" in (alice.home / "jobs" / list(jobs)[1] / "record").read_text()
    assert (outcome(alice.wait(waiting)), "bye" in alice.logs(waiting)) == (("cancelled", "by_user", None), True)


def test_a_script_gets_its_signal_and_may_requeue_itself(alice):
    body = """[ "${SLURM_RESTART_COUNT:-0}" = 0 ] || exit 0
        trap 'scontrol requeue $SLURM_JOB_ID; exit 0' USR1
        echo $SLURM_JOB_ID > up; sleep 300 & wait"""
    job = submit(alice, body, "--requeue")
    slurm_id = alice.until_file("up").strip()
    as_root("scancel", "--batch", "--signal=USR1", slurm_id)
    assert [(each["state"], each["reason"]) for each in alice.wait(job)["attempts"]] == [
        ("failed", "requeued"),
        SUCCEEDED[:2],
    ]


def test_a_script_is_a_job_of_a_pipeline(alice):
    script(alice, 'echo "$1$SLURM_CPUS_ON_NODE" > made', "-c 3")
    jobs = [{"name": "old", "script": "job.sh", "args": ["cpus="]}, {"name": "new", "depends_on": ["old"]}]
    defaults = {"image": "busybox", "command": "cat made", "resources": {"cpu": 1}}
    alice.keep_images()
    assert "cpus=3" in alice.gateway("run", alice.write("run.yaml", {"defaults": defaults, "jobs": jobs})).stdout


def test_the_bare_node_has_the_real_home_any_variable_and_srun(alice):
    variables = {name: f"my {name}" for name in ("inputs", "outputs", "prefix", "folder", "name", "gw_here", "path")}
    program = "import json, os; print(json.dumps(dict(os.environ)))"
    seen = json.loads(alice.output_of(["python3", "-c", program], image="none", environment=variables))
    assert variables.items() | {("HOME", alice.account.pw_dir)} <= seen.items()
    assert len(seen["TMPDIR"]) < 30
    for resources in ({}, {"cpu": 2, "memory": "300M"}):
        assert alice.output_of("srun echo inner", image="none", timeout="1m", resources=resources) == "inner\n"
    job = alice.wait(alice.submit("srun -n 9 true", image="none", timeout="1m"))
    assert (job["reason"], "already runs under srun" in job["message"]) == ("exit_code", True)


def test_modules_are_loaded_for_the_node_and_for_a_container(alice):
    module = alice.write("greeting", "#%Module\nsetenv GREETING hello\nsetenv APPTAINERENV_GREETING inside\n")
    alice.keep_images()
    for image, said in (("none", "hello\n"), ("busybox", "inside\n")):
        assert alice.output_of("echo $GREETING", image=image, modules=[str(module)]) == said
    job = alice.wait(alice.submit("true", image="none", modules=["nowhere"]))
    assert (job["reason"], "The module nowhere could not be loaded" in job["message"]) == ("launch_failed", True)


def test_a_nested_submit_lands_in_the_same_record(alice):
    script(alice, "echo $SLURM_CPUS_ON_NODE")
    inner = "/opt/gateway/bin/gateway submit"
    command = f"{inner} job.sh; {inner} --name inner --image none --command 'echo $GATEWAY_JOB_CPUS $RANK'"
    jobs = alice.output_of(command, image="none", resources={"cpu": 3, "memory": "500M"}).split()
    assert [(outcome(alice.wait(job)), alice.logs(job)) for job in jobs] == [(SUCCEEDED, "1\n"), (SUCCEEDED, "1 0\n")]


@pytest.mark.parametrize("code", [pytest.param(0, marks=pytest.mark.core), 4])
def test_a_job_ends_with_its_leader(alice, code):
    command = f"[ $RANK != 0 ] || exit {code}; sleep 300"
    job = alice.wait(alice.submit(command, image="none", workers=2, launcher={"until": "leader"}))
    assert outcome(job) == (("failed", "exit_code", code) if code else SUCCEEDED)


def test_only_the_first_word_of_a_command_changes(alice):
    body = """scontrol show job "$SLURM_JOB_ID" | grep -E 'JobName|Command|WorkDir|Std(Out|Err|In)' >"$1"
    echo "$SAMPLE $OTHER $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_GPUS_ON_NODE" >>"$1"
    sed -i "s/$SLURM_JOB_ID\\b/ID/g" "$1"
    """
    options = ("--export=ALL,SAMPLE=a", "--ntasks=2", "-J", "named", "-c1", "--gres=gpu:1", "--wait")
    for command in (["sbatch"], ["gateway", "submit"]):
        alice.run(*command, *options, script(alice, body, "-n 3").name, command[0], env={"OTHER": "b"})
    seen = (alice.folder / "sbatch").read_text()
    assert seen.endswith("a b 2 1 1\n")
    assert (alice.folder / "gateway").read_text() == seen
    (alice.folder / "gateway").unlink()
    alice.gateway("clone", "named", "--wait")
    assert (alice.folder / "gateway").read_text() == seen


def test_a_singleton_queues_behind_the_jobs_of_its_name(alice):
    body = "echo start >>order; until [ -e go ]; do sleep 0.1; done; echo end >>order; exit 1"
    jobs = [submit(alice, body, "-J stretch --dependency=singleton") for _ in range(3)]
    alice.until(jobs[0], state="running")
    alice.write("go", "")
    assert [alice.wait(job)["exit_code"] for job in jobs] == [1] * 3
    assert (alice.folder / "order").read_text() == "start\nend\n" * 3
