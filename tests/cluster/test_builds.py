"""Builds by an ordinary user, with packages from the cluster's index."""

import hashlib
import json
import re
import signal
from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually, outcome
from tests.cluster.oci import tar_of, write_image

pytestmark = pytest.mark.pulls

DOCKERFILE = {"image": None, "build": {"dockerfile": "Dockerfile"}}


def built(user):
    return sorted(path.name for path in (user.home / "images").glob("built-*") if path.suffix != ".origin")


@pytest.mark.parametrize(("name", "example"), [("alice", "scikit-learn"), ("bob", "dockerfile")])
def test_an_example_trains_twice_and_builds_once(new_user, name, example):
    user = new_user(name)
    user.keep_images()
    as_root("cp", "-RT", f"/src/examples/{example}", user.folder)
    as_root("chown", "-R", f"{name}:", user.folder)
    first = user.gateway("run", "job.yaml", "--rebuild-image", seconds=560)
    assert "pip install" in first.stderr
    assert float(re.search(r"accuracy (\S+)", first.stdout)[1]) > 0.95
    user.write("notes.txt", "Not read by the build.")
    user.wrap("apptainer", '[[ $HOSTNAME != login || $* != *@(build|pull)\\ * ]] && exec $real "$@"')
    second = user.gateway("run", "job.yaml")
    assert second.stderr.startswith("Submitted")
    assert second.stdout == first.stdout


@pytest.mark.parametrize("name", ["alice", "bob"], ids=["without subordinate ids", "with them"])
def test_a_dockerfile(new_user, name):
    user = new_user(name)
    for path in ("src/a.txt", "src/deep/b.txt", "src/secret.key", "src/deep/kept.key", "tree/run/c.txt"):
        user.write(path, f"{path}\n")
    user.write(".dockerignore", "**/*.key\n!src/deep/kept.key\n")
    user.write("start.sh", '#!/bin/sh\nprintf "[%s]" "$@"; echo; pwd; find . /var/run/ -type f | sort; cat made; env')
    user.write("data.tgz", "").write_bytes(tar_of({"unpacked/d.txt": "d"}, "w:gz"))
    user.write(
        "Dockerfile",
        r"""
        ARG BASE=nothing
        FROM ${BASE} AS first
        ARG WORD=default UID=7 # Apptainer's shell has a UID of its own.
        RUN mkdir -p /out && echo "$WORD $GREETER_HOME $UID" >/out/made.txt
        FROM does-not-exist AS unused
        FROM busybox
        LABEL a=b
        EXPOSE 80
        ENV PATH=/app/bin:$PATH ODD='$(echo ran) "a\b"' \
            # A comment.

            DEFAULTED=${UNSET:-"a b"}
        RUN echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd && mkdir -p /run/host -m 700 /home/app \
            && { chown 1000 /home/app || true; } && ln -s /run/host /var/run
        USER app
        WORKDIR /home/app
        WORKDIR work
        COPY --chown=app --chmod=644 src/ ./
        COPY src /environment
        COPY tree /var
        COPY --from=first /out/*.txt ./made
        COPY --chmod=755 start.sh /app/bin/start
        ADD data.tgz .
        SHELL ["/bin/sh", "-ec"]
        RUN <<END
echo "$HOME" >>made
END
        RUN --mount=type=bind,source=src/a.txt,target=/mnt/a --mount=type=cache,target=cache \
            cat /mnt/a >>made; touch cache/x
        ENTRYPOINT ["start", "it's"]
        CMD ["$HOME"]
        """,
    )
    fields = {"image": None, "build": {"dockerfile": "Dockerfile", "args": {"BASE": "greeter", "WORD": "given"}}}
    lines = user.output_of(**fields).splitlines()
    assert lines[:11] == [
        *("[it's][$HOME]", "/home/app/work", "./a.txt", "./deep/b.txt", "./deep/kept.key", "./made"),
        *("./unpacked/d.txt", "/var/run/c.txt", "given /srv 7", "/home/app", "src/a.txt"),
    ]
    assert {'ODD=$(echo ran) "a\\b"', "DEFAULTED=a b"} <= set(lines)
    assert not [line for line in lines if line.startswith(("WORD=", "GREETER_HOME=", "PIP_", "APT_"))]
    assert user.output_of(args=["x"], writable=True, **fields).startswith("[it's][x]\n")
    assert not Path("/run/host").exists()
    assert len(built(user)) == 1


def test_a_dockerfiles_image_behaves_as_under_docker(alice, mirror):
    mirror.files["/weights.bin"] = b"weights\n"
    for name in ("src/kept.py", "src/notes.md"):
        alice.write(name, "")
    dockerfile = f"""
        FROM busybox AS release
        RUN echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd; mkdir -p /home/app; echo mine >/home/app/own
        RUN --mount=type=cache,target=/cache echo baked >/tmp/baked; echo x >>/cache/builds; cp /cache/builds /
        ADD --checksum=sha256:{hashlib.sha256(b"weights" + bytes([10])).hexdigest()} {mirror.url}/weights.bin /opt/
        COPY --exclude=*.md src /opt/app
        VOLUME /data
        HEALTHCHECK --interval=5s CMD false
        STOPSIGNAL SIGUSR2
        USER app
        WORKDIR /opt/app
        CMD trap 'echo stopped' USR2; cat ~/own /tmp/baked /opt/weights.bin /builds; touch new /data/new; ls; \\
            if [ -n "$STAY" ]; then echo waiting; sleep 200 & wait; fi
        FROM does-not-exist
        """
    alice.write("Dockerfile", dockerfile)
    fields = {"image": None, "build": {"dockerfile": "Dockerfile", "target": "release"}}
    assert alice.output_of(**fields) == "mine\nbaked\nweights\nx\nkept.py\nnew\n"
    del mirror.files["/weights.bin"]
    job = alice.submit(None, "--rebuild-image", environment={"STAY": "1"}, **fields)
    eventually(lambda: "waiting" in alice.logs(job), "the job to wait")
    alice.gateway("cancel", job)
    alice.settled(job)
    assert alice.logs(job).endswith("x\nx\nkept.py\nnew\nwaiting\nstopped\n")
    alice.gateway("image", "prune", "--older-than", "0s")
    assert "could not be fetched" in alice.gateway("submit", "job.yaml", "--rebuild-image", expect=1).stderr


def test_an_image_with_no_shell(alice):
    alice.write(
        "Dockerfile", 'FROM scratch\nCOPY --from=busybox /bin/busybox /echo\nENTRYPOINT ["/echo", "a"]\nCMD ["b"]'
    )
    assert [alice.output_of(**DOCKERFILE, user=user) for user in ("self", "root")] == ["a b\n"] * 2


def test_a_definition_file(alice):
    alice.run("ln", "-s", alice.write("../note.txt", "one\n"), "note.txt")
    definition = "Bootstrap: docker\nFrom: {{ BASE }}\n%files\n  note.txt /opt/note\n%environment\n  export MODE=def\n"
    alice.write(
        "app.def",
        definition + '%post\n  echo "$PIP_INDEX_URL" >>/opt/note\n%runscript\n  cat /opt/note; echo $MODE $PWD\n',
    )
    fields = {"image": None, "build": {"definition": "app.def", "args": {"BASE": "greeter"}}}
    assert alice.output_of(**fields) == "one\nhttp://packages.test/simple\ndef /srv\n"
    alice.write("note.txt", "two\n")
    assert alice.output_of(**fields).startswith("two\n")


def test_only_what_a_build_reads_makes_it_build_again(alice):
    base = write_image(alice, {"/version": "1"}, Entrypoint=["echo", "kept"])
    as_root("skopeo", "copy", f"{base}:latest", f"docker://registry.test:5000/library/{alice.root.name}")
    recipe = f"FROM {alice.root.name}\nCOPY a.txt /\n"
    alice.write("Dockerfile", recipe)
    alice.write("a.txt", "1")
    file = alice.job_file(**DOCKERFILE)

    def image(*flags):
        return alice.gateway("image", "build", file, *flags).stdout

    first = image()
    job = alice.submit(**DOCKERFILE)
    assert alice.wait(job)["image_digest"] == f"sha256:{hashlib.sha256(Path(first.strip()).read_bytes()).hexdigest()}"
    assert alice.logs(job) == "kept sh\n"
    alice.write("Dockerfile", f"# A comment.\n{recipe}")
    alice.write("b.txt", "")
    alice.write("a.txt", "1")
    assert image() == image("--pull") == first
    alice.write("a.txt", "2")
    second = image()
    third = image("--rebuild-image")
    as_root(
        "skopeo",
        "copy",
        "docker://registry.test:5000/busybox",
        f"docker://registry.test:5000/library/{alice.root.name}",
    )
    assert image() == third
    assert len({first, second, third, image("--pull")}) == 4
    assert alice.json("clone", job, "--wait")[0]["image_digest"] == alice.status(job)["image_digest"]

    waiting = alice.submit(start_at="now+1h", **DOCKERFILE)
    alice.settled(job)
    alice.gateway("image", "prune")
    assert [waiting] in [each["active_jobs"] for each in alice.json("image", "list")]
    assert alice.gateway("image", "build", file).stderr == ""


@pytest.mark.parametrize("as_job", [False, True])
def test_eight_submits_build_once(alice, as_job):
    alice.site(pulls={"as_job": as_job})
    file = alice.job_file("cat /made", build={"run": ["echo $HOSTNAME >/made"]})
    processes = [alice.start("gateway", "submit", file) for _ in range(8)]
    results = [process.communicate(timeout=200) for process in processes]
    assert sum(said.count("Building") for _, said in results) == 1, results
    jobs = [alice.wait(job.strip()) for job, _ in results]
    assert [outcome(job) for job in jobs] == [("succeeded", None, 0)] * 8
    assert (alice.logs(jobs[0]["id"]) != "login\n") == as_job
    assert len(built(alice)) == 1


def test_a_failed_or_killed_build_leaves_nothing(bob):
    bob.environment["APPTAINER_TMPDIR"] = str(unpack := bob.root / "unpack")
    start = "FROM busybox\nRUN mkdir -m 700 /own; touch /own/file; chown -R 7 /own; "
    bob.write("Dockerfile", f"{start}seq 100; exit 3\n")
    said = bob.gateway("submit", bob.job_file(**DOCKERFILE), expect=1).stderr
    assert re.search(
        r"failed at step 2/3: line 2: RUN .*\n  82\n(.*\n){17}  100\n  The command exited with code 3", said
    )
    assert (bob.json("list"), built(bob), list(unpack.iterdir())) == ([], [], [])

    bob.write("Dockerfile", f"{start}touch /started; sleep 200\n")
    with bob.start("gateway", "submit", "job.yaml") as process:
        eventually(lambda: list(unpack.glob("*/stage.0/started")), "the step to start")
        process.send_signal(signal.SIGKILL)
    eventually(lambda: not (built(bob) or list(unpack.iterdir())), "the build to clear up")


@pytest.mark.parametrize("steps", ["COPY cut.tgz /x\nCOPY folder /x", "ADD cut.tgz /data"])
def test_a_copy_that_fails_ends_the_build(alice, steps):
    alice.write("folder/a", "")
    alice.write("cut.tgz", "").write_bytes(tar_of({"a": str(list(range(200_000)))}, "w:gz")[:100_000])
    alice.write("Dockerfile", f"FROM busybox\n{steps}")
    assert "failed at step" in alice.gateway("submit", alice.job_file(**DOCKERFILE), expect=1).stderr
    assert built(alice) == []


def test_a_mirror_reaches_the_build_and_its_password_does_not_stay(alice, mirror):
    alice.keep_images()
    alice.environment["PIP_INDEX_URL"] = f"{mirror.url}/simple"
    build = {"apt": ["tcsh"], "pip": ["cowsay"], "run": ["tcsh -c 'cowsay -t moo'", "env | tee /leak"]}
    said = alice.gateway("submit", alice.job_file("true", image="python:3.13-slim", build=build), expect=1).stderr
    assert "The password of a proxy or a mirror was written to /leak" in said
    assert "canary7" not in said

    file = alice.job_file("env; cat /host", build={"run": ["echo ${PIP_INDEX_URL#*@} >/host"]})
    output = alice.gateway("run", file, "--rebuild-image").stdout
    assert output.endswith(f"127.0.0.1:{mirror.server_port}/simple\n")
    assert "canary7" not in output
    assert not [path for path in alice.home.rglob("*") if path.is_file() and b"canary7" in path.read_bytes()]


def test_a_build_in_a_job_shows_no_password_and_a_definition_keeps_none(alice):
    alice.site(pulls={"as_job": True})
    alice.environment["PIP_INDEX_URL"] = "http://ana:canary7@packages.test/simple"
    alice.write("app.def", "Bootstrap: docker\nFrom: busybox\n%post\n  echo $PIP_INDEX_URL | tee /leak\n")
    job = alice.submit("true", image=None, build={"definition": "app.def"})
    assert alice.wait(job)["reason"] == "dependency_failed"
    (build,) = (each["id"] for each in alice.json("list") if each["name"].startswith("build"))
    assert "\nhttp://***@packages.test/simple\n" in alice.logs(build)
    assert "The password of a proxy or a mirror was written to /leak" in alice.logs(build)
    assert not [path for path in alice.home.rglob("*") if path.is_file() and b"canary7" in path.read_bytes()]


def test_a_build_inherits_the_settings_of_a_labelled_base(alice):
    files = {"/etc/passwd": "app:x:1000:1000::/home/app:/bin/sh\n", "/app/readme": ""}
    shell = ["/bin/env", "VIA=base", "/bin/sh", "-c"]
    base = write_image(alice, files, User="app", WorkingDir="/app", Shell=shell)
    as_root(
        "skopeo", "copy", "--format=v2s2", f"{base}:latest", f"docker://registry.test:5000/library/{alice.root.name}"
    )
    first = f"FROM {alice.root.name} AS first\nRUN echo $VIA $PWD $HOME >made\n"
    alice.write("Dockerfile", f"{first}FROM first\nCMD cat made; echo $VIA $PWD $HOME\n")
    assert alice.output_of(writable=True, **DOCKERFILE) == "base /app /home/app\n" * 2


def test_a_conda_environment(alice, mirror):
    alice.install("micromamba")
    about = {"name": "hello", "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    files = {"bin/hello": '#!/bin/sh\necho "hello $GREETED"', "etc/conda/activate.d/hello.sh": "export GREETED=you"}
    package = tar_of(files | {"info/index.json": json.dumps(about), "info/files": "\n".join(files)}, "w:bz2")
    listed = about | {"size": len(package), "sha256": hashlib.sha256(package).hexdigest()}
    mirror.files["/lab/noarch/repodata.json"] = json.dumps({"packages": {"hello-1-0.tar.bz2": listed}}).encode()
    mirror.files["/lab/noarch/hello-1-0.tar.bz2"] = package
    alice.environment["CONDARC"] = str(alice.write("condarc", {"channel_alias": mirror.url}))
    alice.write("environment.yml", {"name": "x", "channels": ["lab", "nodefaults"], "dependencies": ["hello"]})
    alice.keep_images()
    file = alice.job_file(["hello"], image="python:3.13-slim", build={"conda": "environment.yml"})
    assert alice.gateway("run", file, "--rebuild-image").stdout == "hello you\n"
