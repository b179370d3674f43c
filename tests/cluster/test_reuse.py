"""Reuse counts all that a job can read, and not what the job itself writes."""

from tests.cluster.harness import eventually

WRITES = 'mkdir -p bin/__pycache__; date +%N | tee bin/__pycache__/a.pyc >> "$GATEWAY_JOB_NAME$N.out"'


def why(user, **options):
    return {each["name"]: each["why_it_runs"] for each in user.json("submit", "run.yaml", "--dry-run", **options)}


def test_each_thing_that_a_job_can_read_counts(alice):
    places = ("mount", "dataset", "sites", "state/volumes/kept", "linked")
    alice.run("mkdir", "-m", "700", alice.home)
    files = [alice.write(alice.root / place / "x", "v1") for place in places] + [alice.write("raw/a.fq", "v1")]
    alice.write(".gitignore", "raw/")
    alice.write("s.sbatch", "#!/bin/bash\necho $RATE\n")
    alice.run("ln", "-s", "../linked", "lib")
    alice.site(datasets={"corpus": {"path": f"{alice.root}/dataset"}}, container={"mounts": [f"{alice.root}/sites:/s"]})
    alice.gateway("secret", "set", "token", stdin="first value")
    contained = {"image": "busybox", "mounts": ["../mount:~/m:ro"], "datasets": ["corpus"], "volumes": {"kept": "/v"}}
    raw = {"image": "none", "command": WRITES, "reuse": {"watch": []}}
    jobs = [
        {"name": "box", "command": f"{WRITES}; date >> /v/log", "secrets": {"TOKEN": "token"}, **contained},
        {"name": "sweep", "matrix": {"F": {"glob": "raw/*"}, "N": [1, 2]}, **raw},
        {"name": "late", "matrix": {"F": {"glob": "raw/*", "when": "start"}}, **raw, "command": "true"},
        {"name": "script", "script": "s.sbatch", "depends_on": ["box", "sweep"]},
    ]
    alice.write("run.yaml", {"defaults": {"reuse": True}, "jobs": jobs})
    alice.gateway("run", "run.yaml")
    assert [job["reason"] for job in alice.json("run", "run.yaml", env={"SSH_TTY": "other"})] == ["reused"] * 4
    assert why(alice, env={"RATE": "2"})["script"] == "the variable RATE has changed"
    for file in files:
        file.write_text("v2")
        reasons, words = why(alice), f"{file} has changed".removeprefix(f"{alice.folder}/")
        assert reasons["box"] == words
        assert reasons["sweep"] == reasons["late"] == (words if file.name == "a.fq" else None)
        file.write_text("v1")
    new = alice.write("raw/b.fq", "")
    assert why(alice)["late"] == "1 task is new"
    new.unlink()
    alice.gateway("secret", "set", "token", stdin="second value")
    assert 'runs, because the secret "token" has changed' in alice.gateway("submit", "run.yaml").stderr


def test_steps_share_a_folder_but_an_edit_is_not_theirs(alice):
    alice.write("in.txt", "first")
    wait = "echo > ../started; until [ -e ../go ]; do sleep 0.2; done"
    jobs = [
        {"name": "a", "command": "cp in.txt a.txt; echo a >> log"},
        {"name": "b", "command": f"cp a.txt b.txt; echo b >> log; {wait}", "depends_on": ["a"]},
    ]
    alice.write("run.yaml", {"defaults": {"image": "none", "reuse": True}, "jobs": jobs})
    go = alice.write("../go", "")
    alice.gateway("run", "run.yaml")
    assert why(alice) == {"a": None, "b": None}
    go.unlink()
    (alice.root / "started").unlink()
    alice.gateway("submit", "run.yaml", "--force")
    eventually((alice.root / "started").exists, "b to start")
    alice.write("in.txt", "second")
    go.touch()
    alice.gateway("wait", "run")
    assert why(alice) == {"a": "in.txt has changed", "b": "a parent has run since"}
    (alone,) = alice.json("submit", "run.yaml", "--dry-run", "--only", "b")
    assert alone["why_it_runs"].startswith("in.txt changed while b-")


def test_it_works_from_a_laptop(laptop):
    laptop.write("data/x", "v1")
    laptop.write("notes", "v1")
    job = {"name": "job", "image": "busybox", "mounts": ["data:/data:ro"], "reuse": {"watch": []}}
    laptop.write("run.yaml", job | {"command": "cat /data/x | tee copy"})
    assert laptop.gateway("run", "run.yaml").stdout == "v1"
    laptop.write("notes", "v2")
    assert laptop.json("submit", "run.yaml")[0]["reason"] == "reused"
    laptop.write("data/x", "v2")
    assert why(laptop) == {"job": "data/x has changed"}
