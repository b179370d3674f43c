"""Each test has a registry of its own on the login host, which it may fill, change and stop."""

import base64
import hashlib
import http.server
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.cluster.faults import until_slurm_is_done
from tests.cluster.harness import as_root, eventually, outcome
from tests.cluster.oci import write_image

pytestmark = pytest.mark.pulls

PASSWORD = "canary: $7 'x\"9f3b"
LOGIN = f"ana:{PASSWORD}"
WHICH = "echo ${GREETER_HOME:-busybox}"


class Registry:
    def __init__(self, folder, private):
        folder.mkdir()
        with socket.socket() as probe:
            probe.bind(("", 0))
            self.port = probe.getsockname()[1]
        self.host, self.private = f"registry.test:{self.port}", private
        storage = {"filesystem": {"rootdirectory": str(folder)}}
        settings = {"version": "0.1", "storage": storage, "http": {"addr": f":{self.port}"}}
        if private:
            (folder / "users").write_text(as_root("htpasswd", "-nbB", "ana", PASSWORD))
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
        (folder / "config.yml").write_text(yaml.safe_dump(settings))
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(["docker-registry", "serve", folder / "config.yml"], stdout=log, stderr=log)
        eventually(self._listens, "the registry")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("localhost", self.port)) == 0

    def entry(self, name="lab", **more):
        return {"name": name, "host": self.host, "insecure": True, **more}

    def push(self, image, name="app:latest"):
        """Returns the manifest's digest."""
        target, login = f"docker://{self.host}/{name}", [f"--dest-creds={LOGIN}"] if self.private else []
        as_root("skopeo", "copy", "--dest-tls-verify=false", *login, f"docker://registry.test:5000/{image}", target)
        login = [f"--creds={LOGIN}"] if self.private else []
        manifest = as_root("skopeo", "inspect", "--raw", "--tls-verify=false", *login, target)
        return f"sha256:{hashlib.sha256(manifest.encode()).hexdigest()}"

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def new_registry(tmp_path):
    started = []

    def start(private=False):
        started.append(Registry(tmp_path / f"registry{len(started)}", private))
        return started[-1]

    yield start
    for registry in started:
        registry.stop()


@pytest.fixture
def lab(new_registry, alice):
    registry = new_registry()
    alice.site(registries=[registry.entry()])
    return registry


def ran(user, job):
    found = user.wait(job)
    assert outcome(found) == ("succeeded", None, 0), found
    return found["image_digest"], user.logs(job)


def processes_naming(text):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [line] if text in (line := file.read_text(errors="replace")) else []
        except OSError:
            continue
    return found


def submit_eight(user):
    file = user.job_file(WHICH, image="app")
    processes = [user.start("gateway", "submit", file) for _ in range(8)]
    results = [process.communicate(timeout=200) for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, results
    assert sum(said.count("Pulling") for _, said in results) == 1
    return [job.strip() for job, _ in results]


def test_a_bare_name_tries_registries_in_order(alice, new_registry):
    first, second = new_registry(), new_registry()
    alice.site(registries=[first.entry("first"), second.entry("second")])
    ours, theirs, only = first.push("busybox"), second.push("greeter"), second.push("greeter", "only:1")
    assert alice.json("image", "pull", "app", "--registry", "second")["digest"] == theirs
    assert ran(alice, alice.submit(WHICH, image="app")) == (ours, "busybox\n")
    assert ran(alice, alice.submit(WHICH, image="only:1")) == (only, "/srv\n")
    for fields in ({"image": "only:1", "registry": "first"}, {"image": f"{first.host}/only:1"}):
        said = alice.gateway("submit", alice.job_file("true", **fields), expect=2).stderr
        assert said == f"The image docker://{first.host}/only:1 does not exist. Check its name and tag.\n"


@pytest.mark.parametrize("as_job", [False, True])
def test_a_private_registry(alice, new_registry, as_job):
    registry = new_registry(private=True)
    digest = registry.push("busybox")
    alice.site(registries=[registry.entry()], pulls={"as_job": as_job})
    alice.wrap("apptainer", 'echo "$@" >>"$(dirname "$0")/arguments"; exec $real "$@"')
    if not as_job:
        assert "or is private" in alice.gateway("submit", alice.job_file("true", image="app"), expect=2).stderr
    file = alice.job_file(WHICH, image="app", registry_auth="lab")
    assert 'there is no secret "lab"' in alice.gateway("submit", file, expect=2).stderr
    alice.gateway("secret", "set", "lab", stdin=f"{LOGIN}-wrong\n")
    refused = alice.gateway("submit", file, expect=2)
    assert 'refused the user name or password in the secret "lab"' in refused.stderr
    alice.gateway("secret", "set", "lab", stdin=f"{LOGIN}\n")
    accepted = alice.gateway("submit", file)
    assert ran(alice, accepted.stdout.strip()) == (digest, "busybox\n")
    assert "canary" not in refused.stderr + accepted.stderr
    holders = [path for path in alice.root.rglob("*") if path.is_file() and b"canary" in path.read_bytes()]
    assert [path for path in holders if path.suffix != ".sif" and path.name != "image"] == [alice.home / "secrets/lab"]


def test_eight_submits_pull_once(alice, lab):
    digest = lab.push("busybox")
    assert [ran(alice, job) for job in submit_eight(alice)] == [(digest, "busybox\n")] * 8


def test_a_job_keeps_its_image_when_the_tag_moves(alice, lab):
    old = lab.push("busybox")
    command = f"{WHICH}; [ $GATEWAY_JOB_ATTEMPT = 2 ]"
    queued = alice.submit(WHICH, image="app", start_at="now+1h")
    retried = alice.submit(f"until [ -e go ]; do sleep 0.2; done; {command}", image="app", retries=1)
    new = lab.push("greeter")
    assert ran(alice, alice.submit(WHICH, image="app")) == (old, "busybox\n")
    assert ran(alice, alice.submit(WHICH, "--pull", image="app")) == (new, "/srv\n")
    eventually(lambda: sum(state != "COMPLETED" for *_, state in alice.slurm_jobs()) == 2, "Slurm to let the two go")
    assert [image["digest"] for image in alice.json("image", "prune")] == [new]
    (kept,) = alice.json("image", "list")
    assert (kept["digest"], kept["names"], kept["active_jobs"]) == (old, [], sorted([queued, retried]))

    alice.write("go", "")
    as_root("scontrol", "update", f"job={alice.status(queued)['slurm_job_id']}", "StartTime=now")
    assert ran(alice, queued) == (old, "busybox\n")
    assert alice.wait(retried)["image_digest"] == old
    assert alice.logs(retried, "--attempt", "2") == "busybox\n"

    now = ("--set", "start_at=now+1s")
    assert ran(alice, alice.gateway("clone", queued, *now).stdout.strip()) == (old, "busybox\n")
    until_slurm_is_done(alice)
    assert [image["digest"] for image in alice.json("image", "prune")] == [old]
    assert ran(alice, alice.gateway("clone", queued, *now).stdout.strip()) == (old, "busybox\n")
    assert ran(alice, alice.gateway("clone", queued, *now, "--pull").stdout.strip()) == (new, "/srv\n")


def test_a_cached_tag_needs_no_registry(alice, lab):
    digest = lab.push("busybox")
    alice.gateway("image", "pull", "app")
    lab.stop()
    assert "could not be pulled" in alice.gateway("image", "pull", "app", expect=1).stderr
    assert ran(alice, alice.submit(WHICH, image="app")) == (digest, "busybox\n")


def test_a_killed_pull_leaves_nothing(alice, lab):
    lab.push("python:3")
    cache = alice.home / "images"
    with alice.start("gateway", "image", "pull", "app") as process:
        eventually(lambda: list(cache.glob("*.workspace/*/rootfs/*")), "the image to be unpacked")
        workspace = next(cache.glob("*.workspace")).readlink()
        assert workspace.parent in (Path("/tmp"), Path("/var/tmp"))
        assert any("apptainer\0pull" in line for line in processes_naming(str(workspace)))
        process.send_signal(signal.SIGKILL)
    eventually(lambda: not processes_naming(str(cache)) + processes_naming(str(workspace)), "the pull to end")
    assert [path.suffix for path in cache.iterdir()] == [".lock"]
    assert not workspace.exists()
    digest = lab.push("busybox")
    assert alice.json("image", "pull", "app")["digest"] == digest
    assert sorted(path.suffix for path in cache.iterdir()) == [".json", ".origin", ".sif"]


def test_the_shared_cache_comes_first(alice, bob, lab):
    shared = Path("/home") / f"shared-{bob.root.name}"
    as_root("install", "-d", "-o", "bob", "-m", "755", shared)
    bob.site(registries=[lab.entry()], paths={"images": str(shared)})
    alice.site(registries=[lab.entry()], paths={"shared_images": str(shared)})
    old = lab.push("busybox")
    bob.gateway("image", "pull", "app")
    new = lab.push("greeter")
    assert ran(alice, alice.submit(WHICH, image="app")) == (old, "busybox\n")
    assert alice.json("image", "prune") == []
    alice.gateway("image", "pull", "app")
    assert ran(alice, alice.submit(WHICH, image="app")) == (new, "/srv\n")
    assert {image["digest"]: image["shared"] for image in alice.json("image", "list")} == {old: True, new: False}


def test_eight_submits_share_one_pull_job(alice, lab):
    digest = lab.push("busybox")
    setup = f"[ $HOSTNAME != login ] && until [ -e {alice.folder}/go ]; do sleep 0.2; done"
    alice.site(registries=[lab.entry()], pulls={"as_job": True}, apptainer={"setup": setup})
    jobs = submit_eight(alice)
    assert list((alice.home / "images").glob("*.sif")) == []
    alice.write("go", "")
    assert [ran(alice, job) for job in jobs] == [(digest, "busybox\n")] * 8
    assert sorted(job["name"] for job in alice.json("list", "--all")) == ["job"] * 8 + ["pull app:latest"]


def test_a_pull_job_supplies_the_digest_that_no_registry_gave(alice):
    as_root("skopeo", "copy", "docker://registry.test:5000/busybox", f"oci-archive:{alice.folder}/app.tar")
    alice.site(pulls={"as_job": True, "resources": {"memory": "1G", "timeout": "5m"}})
    found = ran(alice, alice.submit(WHICH, image="oci-archive:app.tar"))
    (file,) = (alice.home / "images").glob("*.sif")
    assert found == (f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}", "busybox\n")


def test_a_failed_pull_job_ends_the_job_and_is_tried_again(alice, lab):
    alice.site(registries=[lab.entry()], pulls={"as_job": True})
    lab.stop()
    assert alice.wait(alice.submit("true", image="app"))["reason"] == "dependency_failed"
    assert "The pull did not succeed" in alice.gateway("image", "pull", "app", expect=1).stderr
    assert len(alice.json("list", "--all")) == 3


def test_a_retry_keeps_each_job_on_its_own_image_of_one_name(alice, new_registry):
    first, second = new_registry(), new_registry()
    digests = [first.push("busybox"), second.push("greeter")]
    alice.site(registries=[first.entry("a"), second.entry("b")])
    jobs = [{"name": name, "registry": name, "image": "app", "command": "false"} for name in "ab"]
    alice.gateway("submit", alice.write("p.yaml", {"jobs": jobs}), "--wait", expect=1)
    assert [job["image_digest"] for job in alice.json("retry", "a", "b")] == digests


def test_a_pull_checks_for_room_first(alice, lab):
    lab.push("python:3")
    small = alice.root / "small"
    small.mkdir()
    as_root("mount", "-t", "tmpfs", "-o", "size=10m", "small", small)
    try:
        alice.site(registries=[lab.entry()], paths={"unpack": str(small)})
        said = alice.gateway("image", "pull", "app", expect=1).stderr
        assert f"{small} on login has less room. Set APPTAINER_TMPDIR" in said
        # An archive does not tell its size beforehand.
        archive = write_image(alice, {"/large": os.urandom(8 << 20).hex()})
        assert (
            f"{small} on login is full. Set APPTAINER_TMPDIR"
            in alice.gateway("image", "pull", archive, expect=1).stderr
        )
        alice.site(registries=[lab.entry()], paths={"images": str(small)})
        for image in ("app", write_image(alice, {"/large": os.urandom(12 << 20).hex()}, name="larger")):
            assert f"does not fit into {small}. Run" in alice.gateway("image", "pull", image, expect=1).stderr
        said = alice.gateway("image", "pull", "app", expect=1, env={"APPTAINER_TMPDIR": "/etc"}).stderr
        assert "/etc is not a folder that you can write to" in said
    finally:
        as_root("umount", small)


def test_a_queue_picks_the_architecture(alice, lab):
    listed = []
    for architecture in ("amd64", "arm64"):
        image = write_image(alice, {"/which": architecture}, name=architecture, architecture=architecture)
        target = f"docker://{lab.host}/app:{architecture}"
        as_root("skopeo", "copy", "--dest-tls-verify=false", f"{image}:latest", target)
        manifest = as_root("skopeo", "inspect", "--raw", "--tls-verify=false", target).encode()
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        kind, platform = "application/vnd.oci.image.manifest.v1+json", {"os": "linux", "architecture": architecture}
        listed.append({"mediaType": kind, "digest": digest, "size": len(manifest), "platform": platform})
    kind = "application/vnd.oci.image.index.v1+json"
    index = json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": listed}).encode()
    request = urllib.request.Request(
        f"http://{lab.host}/v2/app/manifests/latest", index, {"Content-Type": kind}, method="PUT"
    )
    urllib.request.urlopen(request).close()
    queues = {name: {"partition": "batch", "architecture": name} for name in ("x86_64", "arm64", "ppc64le")}
    alice.site(registries=[lab.entry()], queues=queues | {"batch": {}}, default_queue="batch")

    # Both hold this machine's programs, so only what is in the file tells them apart.
    for queue, architecture in (("x86_64", "amd64"), ("arm64", "arm64")):
        alice.gateway("image", "pull", "app", "--queue", queue, expect=None)
        (file,) = (alice.home / "images").glob(f"*.{architecture}.sif")
        alice.run("sh", "-c", f"apptainer sif dump 4 {file} >root.sqsh")
        assert alice.run("unsquashfs", "-cat", "root.sqsh", "which").stdout == architecture
    said = alice.gateway("submit", alice.job_file("true", image="app", queue="ppc64le"), expect=2).stderr
    assert "is for amd64, arm64, and the queue's nodes are ppc64le" in said
    other = "arm64" if as_root("uname", "-m").strip() == "x86_64" else "amd64"
    said = alice.gateway("submit", alice.job_file("true", image=f"app:{other}"), expect=2).stderr
    assert f"is for {other}, and the queue's nodes are" in said
    assert alice.json("list") == []


def test_what_cannot_run_is_refused_before_queueing(alice):
    file = Path(alice.json("image", "pull", "busybox")["path"])
    alice.write("cut.sif", "").write_bytes(file.read_bytes()[:50_000])
    alice.write("page.sif", "<html>Please log in</html>")
    alice.write("power.sif", "").write_bytes(file.read_bytes()[:45] + b"06" + file.read_bytes()[47:])
    for name, cause in (("cut", "is cut short"), ("page", "is not a container image"), ("power", "is for ppc64le")):
        assert cause in alice.gateway("submit", alice.job_file("true", image=f"{name}.sif"), expect=2).stderr
    alice.wrap("apptainer", "echo apptainer version 1.0.3")
    assert "1.0.3 is too old" in alice.gateway("submit", alice.job_file("true"), expect=2).stderr
    assert alice.json("list") == []


def test_a_proxy_that_refuses_is_quoted(alice):
    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

        do_GET = do_HEAD = do_CONNECT

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.server_port}")
        said = alice.gateway("image", "pull", "registry.test:1/app", expect=1, env=variables).stderr
        proxy.shutdown()
    assert "Forbidden" in said.partition("(Apptainer: ")[2]
    assert "does not exist" not in said


@pytest.mark.parametrize("name", ["APPTAINER_AUTH_FILE", "SINGULARITY_AUTHFILE"])
def test_the_users_own_file_of_logins(alice, new_registry, name):
    registry = new_registry(private=True)
    registry.push("busybox")
    alice.site(registries=[registry.entry()], pulls={"as_job": name == "SINGULARITY_AUTHFILE"})
    alice.write(
        "logins.json", json.dumps({"auths": {registry.host: {"auth": base64.b64encode(LOGIN.encode()).decode()}}})
    )
    alice.environment[name] = "logins.json"
    assert alice.output_of(WHICH, image="app") == "busybox\n"


def test_a_registry_over_its_limit_is_named_and_passed_over(alice, lab):
    class OverTheLimit(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Docker-Content-Digest", f"sha256:{'0' * 64}")
            self.end_headers()

        def do_GET(self):
            self.send_response(429)
            self.send_header("RateLimit-Limit", "100;w=21600")
            self.end_headers()

    lab.push("busybox")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OverTheLimit) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        alice.site(
            registries=[{"name": "hub", "host": f"127.0.0.1:{server.server_port}", "insecure": True}, lab.entry()]
        )
        said = alice.gateway("image", "pull", "app").stderr
        server.shutdown()
    assert "its limit of 100 in 6h on pulls is reached" in said
    assert f"Using docker://{lab.host}/app:latest instead" in said


def test_a_pull_keeps_within_its_jobs_memory(alice, memory_limits):
    alice.site(pulls={"as_job": True})
    assert alice.output_of(WHICH) == "busybox\n"
    assert alice.status("pull busybox:latest")["spec"]["resources"]["memory"] == 2048
    alice.site(pulls={"as_job": True, "resources": {"cpu": 1, "memory": "256M"}})
    large = write_image(alice, {f"/large/{index}": os.urandom(10 << 20).hex() for index in range(20)})
    assert alice.output_of("ls /large | wc -l", image=large) == "20\n"
