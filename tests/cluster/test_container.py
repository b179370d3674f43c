"""What a job sees."""

import shutil

import pytest

from tests.cluster.harness import outcome

AWKWARD = "a b,c:d%j#e'f\"g$(touch h)\\i é"


@pytest.mark.core
def test_two_nodes_with_two_gpus_each(alice):
    command = "echo $RANK/$WORLD_SIZE $(hostname) $CUDA_VISIBLE_DEVICES $MASTER_ADDR $WORKER_ADDRS"
    job = alice.wait(alice.submit(command, workers=2, resources={"gpu": 2, "gpu_type": "a100"}))
    first, second = job["nodes"]
    assert alice.logs("job").splitlines() == [
        f"[0] 0/2 {first} 0,1 {first} {second}",
        f"[1] 1/2 {second} 0,1 {first} {second}",
    ]
    assert alice.logs("job", "--worker", "1").startswith("1/2")


@pytest.mark.core
def test_mounts(alice):
    alice.write("data/in.txt", "read\n")
    alice.write("out/keep", "")
    command = "cat /data/in.txt; touch /data/x 2>&1; echo written > /out/x"
    output = alice.output_of(command, mounts=["data:/data:ro", "out:/out"], base="none")
    assert output == "read\ntouch: /data/x: Read-only file system\n"
    assert (alice.folder / "out/x").read_text() == "written\n"


@pytest.mark.core
def test_an_image_with_and_without_a_command(alice):
    assert alice.output_of(image="registry.test:5000/greeter") == "greeting world from /srv\n"
    result = alice.gateway("run", alice.job_file("echo $GREETER_HOME $PWD", image="registry.test:5000/greeter"))
    assert result.stdout == f"/srv {alice.folder}\n"
    assert "Pulling" not in result.stderr
    assert alice.status("job")["image_digest"].startswith("sha256:")


@pytest.mark.core
def test_awkward_values_and_folders_arrive_intact(new_user):
    alice = new_user(home_name=f"home {AWKWARD}")
    values = ["007", "no", "1.10", "12:30", "", AWKWARD, "two\r\nlines\n#SBATCH --hold\n", "`id` $HOME", " x "]
    alice.write(f"{AWKWARD}/{AWKWARD}/file", "found")
    file = alice.job_file(
        [
            "sh",
            "-c",
            'for v in "$@" "$GATEWAY_JOB_NAME" "$PWD" "$(cat /m*/file)"; do echo "$v"; done; env > env',
            "-",
            AWKWARD,
        ],
        file=f"{AWKWARD}/job.yaml",
        name=AWKWARD,
        environment={f"V{index}": value for index, value in enumerate(values)},
        mounts=[{"source": AWKWARD, "target": f"/m {AWKWARD}"}],
        slurm={"comment": AWKWARD},
    )
    assert alice.gateway("run", file).stdout.splitlines() == [AWKWARD, AWKWARD, str(file.parent), "found"]
    seen = (file.parent / "env").read_bytes().decode()
    for index, value in enumerate(values):
        assert f"V{index}={value}\n" in seen
    slurm_id = alice.status(AWKWARD)["slurm_job_id"]
    assert alice.run("squeue", "-ht", "all", "-j", slurm_id, "-o", "%k").stdout == f"{AWKWARD}\n"


def test_nothing_of_the_caller_leaks_in(alice):
    alice.write("../private", "")
    leaks = {"PYTHONPATH": "/leak", "APPTAINERENV_X": "/leak", "APPTAINER_BIND": str(alice.root), "SLURM_NTASKS": "3"}
    leaks |= {
        "SBATCH_PARTITION": "short",
        "SQUEUE_PARTITION": "urgent",
        "SACCT_FORMAT": "x",
        "CUDA_VISIBLE_DEVICES": "/leak",
    }
    file = alice.job_file("env | grep -c leak; ls ..; ls -A $HOME /tmp /dev/shm | grep -vc :")
    assert alice.gateway("run", file, env=leaks).stdout == "0\nproject\n2\n"
    assert alice.status("job")["partition"] == "batch"


def test_scratch_and_shm_hold_what_was_asked_and_are_cleaned_up(alice):
    command = "for f in /dev/shm/a /tmp/a; do head -c 314572800 /dev/zero > $f; wc -c < $f; done"
    assert alice.output_of(command, resources={"memory": "200M", "shm": "400M", "disk": "400M"}) == "314572800\n" * 2
    job = alice.status("job")
    assert job["id"] not in alice.run("srun", "-w", job["nodes"][0], "ls", "/tmp", "/dev/shm").stdout


def test_scratch_is_cleaned_up_after_a_program_that_ignores_term(alice):
    job = alice.submit("trap '' TERM; echo x > /dev/shm/a; hostname > ready; sleep 600")
    node = alice.until_file("ready").strip()
    alice.gateway("cancel", job)
    alice.until(job, slurm_state="CANCELLED")
    assert job not in alice.run("srun", "-w", node, "ls", "/tmp", "/dev/shm").stdout


def test_too_little_scratch_fails_before_the_command(alice):
    job = alice.wait(alice.submit("touch ran", resources={"disk": "900T"}))
    assert outcome(job) == ("failed", "launch_failed", None)
    assert "resources.disk" in job["message"]
    assert not (alice.folder / "ran").exists()


def test_a_mount_that_the_node_lacks(alice):
    alice.run("mkdir", only_on_login := f"/tmp/{alice.root.name}")
    job = alice.wait(alice.submit("true", mounts=[f"{only_on_login}:/data"]))
    assert job["reason"] == "launch_failed"
    assert f"{only_on_login} does not exist on n" in job["message"]


def test_the_bare_node_and_a_local_file(alice):
    assert alice.output_of("echo $A; ls /etc/slurm/slurm.conf", image="none", environment={"A": "b"}).split() == [
        "b",
        "/etc/slurm/slurm.conf",
    ]
    alice.run("apptainer", "pull", "--disable-cache", "own.sif", "docker://greeter")
    assert alice.output_of(image="own.sif") == "greeting world from /srv\n"


def test_the_python_example(alice):
    alice.keep_images()
    shutil.copytree("/src/examples/word-count", alice.folder / "example")
    assert alice.gateway("run", "example/job.yaml").stdout.startswith("1589 words, 441 distinct\n  35 license\n")


def test_writing_to_dev_stderr_keeps_the_log(alice):
    alice.wait(alice.submit("echo one; echo two > /dev/stdout; echo three >&2; echo four > /dev/stderr"))
    pieces = {piece["stream"]: piece["text"] for piece in alice.json("logs", "job")}
    assert pieces == {"stdout": "one\ntwo\n", "stderr": "three\nfour\n"}


def test_a_mount_may_replace_tmp(alice):
    alice.write("mine/file", "")
    assert alice.output_of("ls /tmp", mounts=["mine:/tmp"]) == "file\n"
