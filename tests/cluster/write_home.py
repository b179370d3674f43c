"""Writes a small home with this version of the gateway, for tests/unit/store/test_released.py:

./cluster-test/cluster up
./cluster-test/cluster exec root sh -c 'cd /src && /opt/gateway/bin/python -B -m tests.cluster.write_home' \\
    > tests/unit/store/released/format-N.tar.gz
"""

import io
import json
import sys
import tarfile

from tests.cluster.harness import User

PIPELINE = """
name: nightly
project: demo
defaults: {image: busybox, timeout: 10m, resources: {memory: 128M}}
jobs:
  - name: make
    command: echo "made with ${#TOKEN} characters"; echo weights > /output/model.txt
    secrets: [TOKEN]
    outputs: [{name: model, path: /output/model.txt}]
  - name: flaky
    command: echo "try $GATEWAY_JOB_ATTEMPT" >&2; exit 3
    retries: {job: 1, delay: 1s}
  - name: sweep
    command: echo "$N"; cp /model.txt "$GATEWAY_JOB_OUTPUT_DIR"; test "$N" != 2
    inputs: [{job: make, output: model, mount: /model.txt}]
    matrix: {N: [1, 2]}
  - name: packed
    command: echo "$N" >&2; sleep 2; echo "after $N"
    matrix: {N: [1, 2]}
    pack: true
  - {name: skipped, command: "true", depends_on: [flaky]}
  - name: follower
    depends_on: [{job: sweep, each: true}]
    command: echo "after $N"
  - name: trained
    command: echo 5 > "$GATEWAY_JOB_CHECKPOINT_DIR/step"; echo weights > last.ckpt; exit 4
    base: snapshot
  - {name: counted, command: wc -l nightly.yaml, reuse: true}
"""


def fill(user):
    """Returns what the gateway then reports."""
    user.gateway("secret", "set", "TOKEN", stdin="not a real one")
    user.gateway("submit", user.write("nightly.yaml", PIPELINE), "--key", "first-night", "--wait", expect=1)
    user.submit("true", "--wait", name="late", depends_on=[user.status("flaky")["id"]], expect=1)
    waiting = user.submit("true", name="waiting", start_at="now+9h")
    user.gateway("hold", waiting)
    user.gateway("sync")
    jobs = user.json("status", "--tasks", *(job["id"] for job in user.json("list")))
    return {
        "home": str(user.home),
        "jobs": jobs,
        "logs": {job["id"]: user.logs(job["id"]) for job in jobs},
        "outputs": {job["id"]: user.json("outputs", job["id"]) for job in jobs},
        "images": user.json("image", "list"),
    }


def without_bulk(entry):
    if entry.name.endswith(".sif"):
        entry.size = 0
    return entry


def main():
    user = User()
    try:
        reported = json.dumps(fill(user), indent=1).encode()
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|gz") as archive:
            archive.add(user.home, "home", filter=without_bulk)
            entry = tarfile.TarInfo("reported.json")
            entry.size = len(reported)
            archive.addfile(entry, io.BytesIO(reported))
    finally:
        user.gateway("cancel", "waiting", expect=None)


if __name__ == "__main__":
    main()
