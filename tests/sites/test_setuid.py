"""A setuid runtime, with kernel mounts and hidepid=2."""

import pytest

from tests.cluster.harness import outcome

pytestmark = pytest.mark.site("setuid")

# SingularityCE does this for a user with no line in /etc/subuid.
REFUSES_ROOT = '[[ $* != *--fakeroot* ]] || { echo "FATAL:   could not use fakeroot" >&2 && exit 255; }\n'
# Setuid SingularityCE, and setuid Apptainer up to 1.2, do this.
REFUSES_FOLDERS = """previous=
for word; do
  if [[ $previous == --overlay && -d ${word%:ro} ]]; then
    echo 'FATAL:   only root user can use sandbox as overlay' >&2 && exit 255
  fi
  previous=$word
done
"""


@pytest.mark.parametrize("takes_folders", [True, False])
def test_a_dockerfile_builds_without_root_and_its_image_is_the_users(alice, takes_folders):
    alice.write("private.txt", "read\n", 0o600)
    steps = "ENV HOME=/home/app\nCOPY private.txt /opt/app/\nRUN mkdir -p /home/app; echo own >/home/app/own"
    alice.write("Dockerfile", f"FROM busybox\n{steps}")
    alice.wrap("apptainer", REFUSES_ROOT + REFUSES_FOLDERS * (not takes_folders) + 'exec "$real" "$@"')
    command = "cd /opt/app; echo new >new; cat private.txt new made ~/own; echo kept >~/result"
    job = alice.submit(command, image=None, build={"dockerfile": "Dockerfile"}, prepare="echo prepared >/opt/app/made")
    assert (outcome(alice.wait(job)), alice.logs(job)) == (("succeeded", None, 0), "read\nnew\nprepared\nown\n")
    (home,) = (each["path"] for each in alice.json("outputs", job) if each["name"] == "home")
    assert alice.run("find", home, "-name", "result", "-exec", "cat", "{}", ";").stdout == "kept\n"


def test_only_the_steps_that_need_root_are_refused(alice):
    alice.wrap("apptainer", REFUSES_ROOT + 'exec "$real" "$@"')
    said = alice.gateway("submit", alice.job_file("true", build={"apt": ["tcsh"]}), expect=1).stderr
    assert "This step needs root. login refuses --fakeroot" in said


def test_the_checkpoint_warning_arrives(alice):
    command = "trap 'echo saved; exit 0' USR1; while :; do sleep 0.1; done"
    job = alice.submit(command, timeout="1m", checkpoint={"signal": "USR1", "before": "52s", "max_continuations": 0})
    alice.wait(job)
    assert alice.logs(job) == "saved\n"
