"""An image that was made for Docker behaves as its author meant."""

import shutil

import pytest

from tests.cluster.harness import as_root, outcome
from tests.cluster.oci import write_image

ODD_VALUES = {
    "A_RPATH": "-Wl,-rpath,$ORIGIN/../lib",
    "A_RUN": "$(touch /tmp/ran) `touch /tmp/ran`",
    "A_JSON": '{"a": "b c", "d": ["\\"", "<&>"]}',
    "A_SLASH": "x\\y\\\\n\\",
    "A_LINES": "it's\r\n\ttwo \u2028 lines, naïve %s\n",
    "A_EMPTY": "",
    "LD_LIBRARY_PATH": "/opt/lib",
}
HOME_FILES = {"/home/app/.cache/model": "weights\n", "/etc/passwd": "app:x:1000:1000::/home/app:/bin/sh\n"}


def variables_in(output):
    return dict(pair.split("=", 1) for pair in output.split("\0") if pair)


def raw_output(user, **fields):
    job = user.submit(["/bin/cat", "/proc/self/environ"], **fields)
    assert outcome(user.wait(job)) == ("succeeded", None, 0)
    return (user.home / "jobs" / job / "1.0.out").read_bytes().decode()


def message_of(user, command=None, **fields):
    job = user.wait(user.submit(command, **fields))
    assert job["state"] == "failed"
    return job["message"]


@pytest.mark.core
def test_args_go_to_the_entrypoint_in_its_own_folder(alice):
    files = {"/app/fold.sh": '#!/bin/sh\nprintf "[%s]" "$PWD" "$@"'}
    image = write_image(alice, files, Entrypoint=["./fold.sh"], Cmd=["--help"], WorkingDir="/app")
    assert alice.output_of(image=image) == "[/app][--help]"
    assert alice.output_of(image=image, args=["--in", "a $B", ""]) == "[/app][--in][a $B][]"
    assert alice.output_of(["/app/fold.sh", "a"], image=image, args=["b"]) == f"[{alice.folder}][a][b]"
    assert alice.gateway("run", "job.yaml", "--", "--json").stdout == f"[{alice.folder}][a][--json]"


def test_a_job_needs_only_an_image_and_words(alice):
    assert alice.gateway("run", "--image", "busybox", "--", "echo", "hi").stdout == "hi\n"
    assert [job["name"] for job in alice.json("list")] == ["busybox"]


def test_variables_of_the_image_arrive_byte_for_byte(alice):
    others = ["B_SET=image", "B_GONE=image", "OMP_NUM_THREADS=7", "LANG=C.UTF-8"]
    image = write_image(alice, Env=[*(f"{name}={value}" for name, value in ODD_VALUES.items()), *others])
    fields = {"environment": {"B_SET": ""}, "unset": ["B_GONE", "LANG", "LOCAL_RANK"], "path": ["/opt/a b", "~/bin"]}
    found = variables_in(raw_output(alice, image=image, **fields))
    assert {name: found.get(name) for name in ODD_VALUES} == ODD_VALUES
    assert [found[name] for name in ("B_SET", "OMP_NUM_THREADS", "USER", "LOGNAME")] == ["", "7", "alice", "alice"]
    assert found.keys().isdisjoint(fields["unset"])
    assert found["PATH"].startswith("/opt/a b:/gateway/home/bin:/usr/local/sbin:")
    assert found["PATH"].endswith(":/gateway/home/.local/bin")


def test_the_wrapper_needs_no_path(alice):
    done = alice.gateway("run", alice.job_file("echo $PATH", environment={"PATH": "/opt/bin:$PATH"}))
    assert done.stdout == "/opt/bin:$PATH\n"
    assert 'use "path: [FOLDER]"' in done.stderr


@pytest.mark.core
@pytest.mark.parametrize(
    ("fields", "threads"),
    [
        ({}, 3),
        ({"launcher": "torch"}, 3),
        ({"launcher": {"type": "mpi", "processes_per_node": 3}}, 2),
        ({"launcher": "tensorflow", "image": "none"}, 6),
    ],
)
def test_a_program_learns_its_size(alice, fields, threads):
    size = "$GATEWAY_JOB_CPUS $GATEWAY_JOB_MEMORY_MB $GATEWAY_JOB_GPUS"
    output = alice.output_of(
        f"echo {size} $OMP_NUM_THREADS $LEPTON_RESOURCE_ACCELERATOR_TYPE", resources={"cpu": 6, "gpu": 2}, **fields
    )
    assert {line.rpartition("] ")[2] for line in output.splitlines()} == {f"6 1536 2 {threads} a100"}


@pytest.mark.core
def test_a_writable_image(alice):
    files = HOME_FILES | {"/tmp/seed": "kept\n", "/opt/tool/readme": ""}
    image = write_image(alice, files, User="1000")
    prepare = "echo 'echo installed' >/usr/bin/tool; chmod +x /usr/bin/tool"
    command = "dd if=/dev/zero of=/opt/tool/big bs=1M count=80 2>/dev/null && "
    command += "echo $(tool) $HOME $(cat ~/.cache/model /tmp/seed)"
    launcher = {"type": "torch", "processes_per_node": 2}
    output = alice.output_of(command, image=image, writable=True, prepare=prepare, workers=2, launcher=launcher)
    assert [line.rpartition("] ")[2] for line in output.splitlines()] == ["installed /home/app weights kept"] * 4


def test_exec_sees_what_the_worker_wrote(alice):
    job = alice.submit("echo written >/opt-file; echo yes >ready; sleep 200", writable=True)
    alice.until_file("ready")
    assert alice.gateway("exec", job, "--", "cat", "/opt-file").stdout == "written\n"


@pytest.mark.parametrize("name", ["alice", "bob"], ids=["without subordinate ids", "with them"])
def test_root_installs_a_package(new_user, name):
    user = new_user(name)
    assert user.output_of("echo $(id -u) $USER $HOME", user="root") == "0 root /gateway/home\n"
    user.keep_images()
    prepare = "apt-get update && apt-get install --yes tcsh"
    job = user.submit(
        ["tcsh", "-c", "echo $HOME"], image="python:3.13-slim", user="root", writable=True, prepare=prepare
    )
    assert outcome(user.wait(job)) == ("succeeded", None, 0)
    assert user.logs(job).count("/root\n") == 1


@pytest.mark.parametrize(("fields", "flag"), [({"writable": True}, "overlay"), ({"user": "root"}, "fakeroot")])
def test_a_node_that_cannot_says_why(alice, fields, flag):
    alice.wrap(
        "apptainer", f'[[ $* != *--{flag}* ]] || {{ echo "FATAL:   no {flag} here" >&2; exit 255; }}; exec $real "$@"'
    )
    alice.site(apptainer={"path": str(alice.bin / "apptainer")})
    job = alice.wait(alice.submit("true", **fields))
    assert job["reason"] == "launch_failed"
    assert f"{next(iter(fields))}: " in job["message"]
    assert f"Apptainer said: no {flag} here" in job["message"]


def test_an_explicit_home_hides_nothing(alice):
    image = write_image(alice, HOME_FILES)
    assert alice.output_of("cat ~/.cache/model", image=image, environment={"HOME": "/home/app"}) == "weights\n"
    assert alice.output_of("touch ~/new; ls ~", image=image, environment={"HOME": "/home/other"}) == "new\n"


def test_a_failure_names_its_cure(alice):
    files = HOME_FILES | {"/tmp/seed": "", "/data/own": "", "/start": '#!/bin/sh\nPATH=/env:$PATH exec "$@"'}
    image = write_image(alice, files | {"/env/tool": "#!/bin/sh\necho ran"}, Entrypoint=["/start"], User="app")
    assert 'add "writable: true"' in message_of(alice, "touch /etc/x", image=image)
    for command in ("tool", ["tool"]):
        assert 'entrypoint (/start), which may set it up. To run through the entrypoint, write "args' in message_of(
            alice, command, image=image
        )
    assert alice.output_of(image=image, args=["tool"]) == "ran\n"
    assert "/tmp hides what the image keeps" in message_of(alice, "cat /tmp/seed", image=image)
    assert "keeps files in /home/app" in message_of(alice, "cat ~/.cache/model", image=image)
    assert "mount at /data hides" in message_of(alice, "cat /data/own", image=image, mounts=[".:/data"])
    assert 'add "workdir: ."' in message_of(alice, image=image, args=["cat", "job.yaml"])
    in_tmp = write_image(alice, {"/tmp/app/a": ""}, name="in-tmp", WorkingDir="/tmp/app")
    assert "/tmp hides what the image keeps" in message_of(alice, image=in_tmp)
    plain = message_of(alice, "cat /nothing", image=image, slurm={"nodelist": "n1"})
    assert plain == "The command exited with code 1. It ran on n1."


def test_a_volume_outlives_jobs(alice):
    config = alice.write(alice.root / "config/gateway/config.yaml", {"volumes": {"hub": "~/.cache/hub"}})
    alice.environment["XDG_CONFIG_HOME"] = str(config.parents[1])
    alice.output_of(
        "echo model >~/.cache/hub/a; touch ~/.cache/other; echo note >/notes/b", volumes={"notes": "/notes"}
    )
    assert alice.output_of("cat /root/.cache/hub/a", writable=True) == "model\n"
    assert alice.output_of("cat ~/.cache/hub/a ~/b", volumes={"notes": "~"}) == "model\nnote\n"
    assert alice.output_of("echo fine", image="none") == "fine\n"
    job = alice.submit("true", start_at="now+1h")
    listed = [(each["name"], each["size_bytes"], each["active_jobs"]) for each in alice.json("volume", "list")]
    assert listed == [("hub", 6, [job]), ("notes", 5, [])]
    assert f"in use by {job}" in alice.gateway("volume", "remove", "hub", expect=2).stderr
    alice.gateway("volume", "remove", "notes")
    assert [path.name for path in (alice.home / "volumes").iterdir()] == ["hub"]


def test_a_pyxis_image_gets_its_variables(alice):
    root = alice.root / "root"
    alice.run("apptainer", "build", "--sandbox", root, "docker://busybox")
    shutil.rmtree(root / ".singularity.d")
    alice.write(root / "etc/environment", 'PATH=/opt/bin:/bin\nMODE=a "b" $c\nOWN=image')
    alice.write(root / "opt/bin/tool", '#!/bin/sh\necho "$MODE, $OWN"', 0o755)
    as_root("mksquashfs", root, alice.folder / "app.sqsh", "-quiet", "-all-root")
    assert alice.output_of("tool", image="./app.sqsh", environment={"OWN": "job"}) == 'a "b" $c, job\n'
    assert alice.output_of(image="./app.sqsh", args=["tool"]) == 'a "b" $c, image\n'
