"""From a host with no Slurm and no shared home, over a real sshd."""

import json
import os
import random
import signal
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.faults import IN_AN_HOUR, SUCCEEDED, until_slurm_is_done
from tests.cluster.harness import dashboard, eventually, outcome
from tests.cluster.terminal import Terminal

PYTHON = "/opt/gateway/bin/python"
NASTY = "a 'b' \"c\" $(touch gotcha) `d` ! é\n;"


@pytest.mark.core
def test_a_project_runs_and_its_output_comes_home(laptop, alice):
    assert laptop.run("sh", "-c", f"sbatch --version || ls {alice.root}", expect=None).returncode
    for name, text in {".gitignore": "big\n", "big": "x", "old": "x", "src/say.sh": 'echo "$1"'}.items():
        laptop.write(name, text, 0o755)
    command = 'ls; sh src/say.sh "$WORDS"; cd $GATEWAY_JOB_OUTPUT_DIR; mkdir d; seq 99999 > d/n; ln -s d/n link'
    laptop.job_file(f"{command}; touch /src/written", environment={"WORDS": NASTY}, mounts=["src:/src"])
    waiting = laptop.json("submit", "job.yaml", "--set", "start_at=now+1h")[0]
    (laptop.folder / "old").unlink()
    result = laptop.gateway("run", "job.yaml")
    assert (result.stdout, "Quota" in result.stderr, waiting["cluster"]) == (f"job.yaml\nsrc\n{NASTY}\n", False, "hpc")
    for kept_by_one_snapshot in ("old", "src/written"):
        (found,) = alice.home.glob(f"jobs/.*/*/base/{kept_by_one_snapshot}")
        assert ".snapshots" in str(found)
    copies = laptop.json("outputs", "job", "--to", "home")
    assert [each["path"] for each in copies] == [f"{laptop.root}/project/home/{name}" for name in ("d", "link", "base")]
    assert [path.name for path in (laptop.folder / "home/base").rglob("*")] == ["src", "written"]
    assert (laptop.folder / "home/link").read_text().split() == list(map(str, range(1, 100000)))
    assert ("Slurm job" in laptop.gateway("status", "job").stdout, len(alice.json("list"))) == (True, 2)
    assert not list(laptop.seen(laptop.root).rglob("gateway.db"))


def test_errors_name_the_local_file_and_line(laptop):
    laptop.write("rows.csv", "A,B\n1,2\n1,2,3\n")
    laptop.write("bad.yaml", "name: a\nimage: busybox\nqueue: nowhere\nmatrix: rows.csv\nmounts: [data:/data]\n")
    said = laptop.gateway("submit", "bad.yaml", expect=2).stderr
    for words in ("bad.yaml:3: queue", f"{laptop.root}/project/rows.csv:3", f"{laptop.root}/project/data does not"):
        assert words in said
    assert "all of your home" in laptop.gateway("submit", laptop.job_file("true", "../job.yaml"), expect=2).stderr


def test_clusters_are_added_listed_found_and_removed(laptop, alice):
    file = laptop.write("../.config/gateway/config.yaml", "# mine\nproject: 007  # kept\n")
    old = laptop.far_script("echo \"Error: No such command 'serve'.\" >&2; exit 2")
    for program, words in (("/no/gateway", "pip install"), (old, "too old")):
        assert words in laptop.gateway("cluster", "add", "hpc", laptop.host, "--gateway", program, expect=1).stderr
    assert "unreachable" in laptop.gateway("cluster", "add", "gone", "127.0.0.1", expect=69).stderr
    laptop.gateway("cluster", "add", "hpc", laptop.host, "--gateway", laptop.far_gateway, "--default")
    assert [(each["name"], each["connected"]) for each in laptop.json("cluster", "list")] == [("hpc", True)]
    assert laptop.json("validate", laptop.job_file("true"))[0]["project"] == "007"
    laptop.gateway("cluster", "remove", "hpc")
    assert file.read_text() == "# mine\nproject: 007  # kept\n"

    laptop.configure(clusters={"gone": {"ssh": "127.0.0.1"}}, cluster="gone")
    mine, from_login = laptop.submit("true", cluster="hpc", **IN_AN_HOUR), alice.submit("true", **IN_AN_HOUR)
    assert laptop.status(mine[-8:])["id"] == mine
    assert laptop.status(from_login)["cluster"] == "hpc"
    laptop.gateway("status", "nowhere-k3f9x2qd", expect=69)
    listed = laptop.gateway("list", "--all-clusters")
    assert (listed.stdout.count(" hpc "), "gone is unreachable" in listed.stderr) == (2, True)
    assert [job["state"] for job in laptop.json("cancel", from_login, mine)] == ["cancelled"] * 2
    assert {each["cluster"] for each in laptop.json("queues", env={"GATEWAY_CLUSTER": "hpc"})} == {"hpc"}


def test_jobs_of_two_clusters_are_waited_for_and_removed_together(laptop):
    laptop.configure(clusters={"twin": {"ssh": laptop.host, "gateway": laptop.far_gateway}})
    sweep = laptop.submit("echo the cause; false", matrix={"N": [1]})
    active = laptop.submit("true", cluster="twin", **IN_AN_HOUR)
    laptop.gateway("wait", sweep, expect=1)
    assert "  the cause" in laptop.gateway("status", sweep).stdout.partition("Last log lines")[2]
    assert "Jobs on twin are still active" in laptop.gateway("wait", sweep, active, "--timeout", "1", expect=124).stderr
    assert "End it first" in laptop.gateway("remove", sweep, active, expect=1).stderr
    assert laptop.status(sweep)["state"] == "failed"
    laptop.gateway("cancel", active)
    laptop.gateway("wait", active, expect=1)
    assert [job["id"] for job in laptop.json("remove", sweep, active)] == [sweep, active]


def test_a_job_is_entered_and_its_port_and_the_dashboard_open_here(laptop):
    laptop.write("index.html", "hello")
    laptop.gateway("secret", "set", "TOKEN", stdin="hunter2\n")
    job = laptop.submit("httpd -f -p 18091", ports=[18091], secrets=["TOKEN"])
    laptop.until(job, state="running")
    result = laptop.gateway(
        "exec", job, "--", "sh", "-c", 'cat; echo "$TOKEN $0"; exit 3', NASTY, stdin="in ", expect=3
    )
    assert (result.stdout, result.stderr) == (f"in hunter2 {NASTY}\n", "")

    def fetch(url):
        return laptop.run("curl", "--silent", "--fail", "--max-time", "20", url, expect=None).stdout

    with laptop.start("gateway", "port-forward", job) as forward:
        try:
            url = forward.stdout.readline().strip()
            eventually(lambda: fetch(url) == "hello", "the page")
            assert laptop.cut()
            eventually(lambda: fetch(url) == "hello", "the page, after a new connection")
            with dashboard(laptop) as address:
                assert job in fetch(address.replace("/?", "/api/v1/jobs?"))
            laptop.gateway("cancel", job)
            assert forward.wait(60) == 0
        finally:
            forward.kill()


def test_a_shell_has_a_terminal_and_is_released(laptop):
    with Terminal(laptop, "gateway", "shell", "--image", "busybox") as terminal:
        terminal.type("[ -t 0 ] && echo on-$((6 * 7)); exit 5\n")
        terminal.expect("on-42")
        assert terminal.process.wait(60) == 5
    assert laptop.wait("shell")["state"] == "cancelled"


def test_run_goes_on_after_a_drop_and_ctrl_c_cancels(laptop):
    command = "for n in $(seq 60); do echo $RANK-$n; sleep 0.1; done; [ $RANK = 1 ] || sleep 300"
    with laptop.start("gateway", "run", laptop.job_file(command, workers=2)) as run:
        try:
            lines = []
            for count in range(120):
                lines.append(run.stdout.readline())
                if count in (10, 70):
                    eventually(laptop.cut, "a connection to cut")
            run.send_signal(signal.SIGINT)
            assert (run.wait(60), run.stdout.read()) == (130, "")
        finally:
            run.kill()
    assert sorted(lines, key=lambda line: line[1]) == [f"[{r}] {r}-{n}\n" for r in (0, 1) for n in range(1, 61)]
    assert laptop.wait("job")["state"] == "cancelled"


def test_a_repeat_finds_what_a_killed_command_submitted(laptop, alice):
    alice.wrap("sbatch", f'"$real" "$@"; touch {alice.folder}/sent; until [ -e {alice.folder}/go ]; do sleep 0.1; done')
    laptop.job_file("exit 1", image="none")
    for command in (("submit", "job.yaml"), ("retry", "job")):
        with laptop.start("gateway", *command) as first:
            eventually((alice.folder / "sent").exists, "sbatch")
            first.kill()
        alice.write("go", "")
        alice.wait("job")
        assert laptop.gateway(*command).stdout.split() == [alice.status("job")["id"]]
        for name in ("sent", "go"):
            (alice.folder / name).unlink()
    assert len(alice.json("list")) == 2


def test_with_the_connection_cut_at_random_each_submission_runs_once(laptop, alice):
    count, rng, done = int(os.environ.get("GATEWAY_TEST_CUT_SUBMISSIONS", "6")), random.Random(1), threading.Event()

    def cut_again_and_again():
        cuts = 0
        # On a slow machine a submission needs one of the longer gaps.
        while not done.wait(rng.uniform(0.05, 3 if cuts % 8 < 7 else 12)):
            cuts += laptop.cut()
        return cuts

    def submit(number):
        flags = ("--image", "none", "--command", f"echo {number} $GATEWAY_JOB_ID >> {alice.folder}/starts")
        while (result := laptop.gateway("submit", *flags, expect=None)).returncode == 69:
            pass
        assert result.returncode == 0, result.stderr
        return f"{number} {result.stdout.strip()}"

    with ThreadPoolExecutor(3) as pool:
        cutting = pool.submit(cut_again_and_again)
        try:
            printed = list(pool.map(submit, range(count)))
        finally:
            done.set()
    until_slurm_is_done(alice)
    print(f"{cutting.result()} cuts in {count} submissions")
    assert cutting.result()
    assert sorted((alice.folder / "starts").read_text().splitlines()) == sorted(printed)
    assert [job["state"] for job in alice.json("list", "--all")] == ["succeeded"] * count


def test_python_a_build_and_a_script_work_over_ssh(laptop):
    laptop.write("helper.py", "def double(n):\n    return 2 * n\n")
    program = """
        import helper
        from gateway import *
        with Executor(cluster="hpc", image="python:3", pack=True, max_parallel=1) as executor:
            print(list(executor.map(helper.double, range(3))))
        gateway = Gateway(cluster="hpc")
        build = {"run": ["echo built > /said"]}
        job = gateway.run(JobSpec(name="built", image="busybox", build=build, command="cat /said"))
        print(job.state is State.SUCCEEDED, *gateway.logs(job))
    """
    said = laptop.run(PYTHON, laptop.write("program.py", textwrap.dedent(program))).stdout
    assert said == "[0, 2, 4]\nTrue built\n\n"
    laptop.write(
        "job.sh", "#!/bin/bash\n#SBATCH -c 2\ncd $SLURM_SUBMIT_DIR; echo $SLURM_CPUS_ON_NODE $HOME $(ls *.sh)\n"
    )
    assert laptop.gateway("run", "job.sh").stdout == "2 /home/alice job.sh\n"
    assert outcome(laptop.status("job.sh")) == SUCCEEDED
    assert json.loads(laptop.gateway("admin", "budget", "--json").stdout)


def test_ctrl_c_spares_the_jump_host_and_a_refusal_is_not_tried_again(laptop, alice):
    laptop.configure_ssh("ProxyJump alice@192.168.78.1")
    job = laptop.submit("echo up; sleep 300", image="none")
    laptop.cut()
    with Terminal(laptop, "gateway", "logs", "--follow", job) as terminal:
        terminal.expect("up")
        before = laptop.run("ssh", "-O", "check", laptop.host).stderr
        terminal.type("\x03")
        assert terminal.process.wait(60) == 130
    laptop.status(job)
    assert laptop.run("ssh", "-O", "check", laptop.host).stderr == before

    for setting in ("User {}", "ProxyJump {}@192.168.78.1"):
        laptop.configure_ssh(setting.format("alice"))
        with Terminal(laptop, "gateway", "logs", "--follow", job) as terminal:
            terminal.expect("up")
            laptop.configure_ssh(setting.format("nobody"))
            laptop.cut()
            terminal.expect("hpc is unreachable: nobody@.* Permission denied")
            assert terminal.process.wait(60) == 69
