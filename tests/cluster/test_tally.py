"""A packed sweep is summed up look by look, and comes out the same when its database is lost."""

from tests.cluster.harness import eventually
from tests.cluster.test_packing import BARE, UNTIL_GO, numbers, submit_run, tasks


def test_looks_on_the_way_and_a_lost_database_leave_the_end_as_it_is(alice):
    command = f"case $N in 3) {UNTIL_GO}; exit 4;; 20) exit 5;; esac"
    submit_run(alice, {"name": "sweep", "command": command, "pack": True, "max_parallel": 2, **numbers(30)}, **BARE)
    eventually(lambda: alice.status("sweep")["tasks"].get("running"), "a running task")
    alice.write("go", "")
    (job,) = alice.json("wait", "sweep", expect=None)
    assert (job["tasks"], job["exit_code"]) == ({"succeeded": 28, "failed": 2}, 4)

    listed = tasks(alice, "sweep")
    (alice.home / "gateway.db").unlink()
    assert (alice.status("sweep")["message"], tasks(alice, "sweep")) == (job["message"], listed)
