"""What every `Slurm` does. The unit tests hold the one in memory to it, and the cluster tests the real backends.

A subclass gives the fixture `cluster`, which has:

    slurm, uid        the backend, and the user that it acts for
    script(code)      a script that exits with that code, or with None runs until it is cancelled
    until(condition)  lets the cluster work until the condition holds
    limited(count)    a context in which the user may have only that many jobs
    unreachable()     a context in which the controller is down
"""

import pytest

from gateway.errors import SlurmUnavailableError
from gateway.slurm.sbatch import Accepted, Doubtful, Limited, Rejected, Request, WouldStart
from gateway.slurm.tools import SlurmRefusedError

UNKNOWN_ID = "60000000"


def request(cluster, *options, exit_code=None, name="contract", **fields):
    return Request(name, cluster.script(exit_code), (f"--job-name={name}", *options), **fields)


def submit(cluster, *options, release=True, **fields):
    (answer,) = cluster.slurm.submit_held([request(cluster, *options, **fields)])
    assert isinstance(answer, Accepted), answer
    if release:
        cluster.slurm.release([answer.slurm_id])
    return answer.slurm_id


def pick(rows, slurm_id, *fields):
    return sorted(tuple(getattr(row, field) for field in fields) for row in rows if row.slurm_id == slurm_id)


def listed(cluster, slurm_id, *fields):
    return pick(cluster.slurm.jobs(), slurm_id, *fields)


def until_listed(cluster, slurm_id, **expected):
    cluster.until(lambda: listed(cluster, slurm_id, *expected) == [tuple(expected.values())])


class SlurmContract:
    def test_a_job_is_held_until_it_is_released(self, cluster):
        held, released = submit(cluster, release=False), submit(cluster)
        until_listed(cluster, released, state="RUNNING")
        (row,) = cluster.slurm.jobs(held)
        assert (row.slurm_id, row.name, row.held_by_user, row.tasks, row.nodes) == (held, "contract", True, None, ())
        cluster.slurm.release([held])
        until_listed(cluster, held, state="RUNNING", held_by_user=False)

    @pytest.mark.parametrize(("exit_code", "state"), [(0, "COMPLETED"), (3, "FAILED")])
    def test_the_controller_and_accounting_give_the_end(self, cluster, exit_code, state):
        job = submit(cluster, exit_code=exit_code)
        until_listed(cluster, job, state=state, exit_code=exit_code)
        expected = [("contract", state, exit_code)]
        cluster.until(lambda: pick(cluster.slurm.accounting([job]), job, "name", "state", "exit_code") == expected)
        for row in (*cluster.slurm.jobs(job), *cluster.slurm.accounting([job])):
            assert len(row.nodes) == 1
            assert row.start <= row.end

    def test_answers_come_in_order_and_stop_at_a_refusal(self, cluster):
        requests = [request(cluster, name=name) for name in ("first", "second")]
        answers = cluster.slurm.submit_held([*requests, request(cluster, "--array=99999"), request(cluster)])
        assert [type(answer) for answer in answers] == [Accepted, Accepted, Rejected]
        assert [listed(cluster, answer.slurm_id, "name") for answer in answers[:2]] == [[("first",)], [("second",)]]

    def test_a_child_waits_and_can_be_held(self, cluster):
        parent = submit(cluster, exit_code=0, release=False)
        child = submit(cluster, dependencies=(f"afterok:{parent}",))
        assert listed(cluster, child, "state", "reason") == [("PENDING", "Dependency")]
        cluster.slurm.hold([child])
        assert listed(cluster, child, "held_by_user") == [(True,)]
        cluster.slurm.release([parent, child])
        until_listed(cluster, child, state="RUNNING")

    @pytest.mark.parametrize(
        ("end", "ruled_out"), [("succeeds", "afternotok"), ("fails", "afterok"), ("is cancelled", "afterok")]
    )
    def test_a_parents_end_starts_or_cancels_its_children(self, cluster, end, ruled_out):
        parent = submit(cluster, exit_code=3 * (end == "fails"), release=False)
        children = {
            condition: submit(cluster, exit_code=0, dependencies=(f"{condition}:{parent}",))
            for condition in ("afterok", "afternotok", "afterany")
        }
        kept = submit(cluster, dependencies=(f"{ruled_out}:{parent}",), kill_on_invalid_dependency=False)
        (cluster.slurm.cancel if end == "is cancelled" else cluster.slurm.release)([parent])
        for condition, child in children.items():
            until_listed(cluster, child, state="CANCELLED" if condition == ruled_out else "COMPLETED")
        until_listed(cluster, kept, state="PENDING", reason="DependencyNeverSatisfied")

    def test_a_dependency_on_an_unknown_job_is_refused_or_ignored(self, cluster):
        (answer,) = cluster.slurm.submit_held([request(cluster, dependencies=(f"afterok:{UNKNOWN_ID}",))])
        assert isinstance(answer, Rejected)
        until_listed(cluster, submit(cluster, dependencies=(f"afterany:{UNKNOWN_ID}",)), state="RUNNING")

    def test_an_array_is_one_id_and_its_tasks_take_turns(self, cluster):
        job = submit(cluster, "--array=0-1%1", release=False)
        assert listed(cluster, job, "held_by_user", "tasks") == [(True, (0, 1))]
        child = submit(cluster, dependencies=(f"afterany:{job}",))
        cluster.slurm.release([job])
        cluster.until(lambda: listed(cluster, job, "state", "tasks") == [("PENDING", (1,)), ("RUNNING", (0,))])
        cluster.slurm.cancel([f"{job}_0"])
        cluster.until(lambda: listed(cluster, job, "state", "tasks") == [("CANCELLED", (0,)), ("RUNNING", (1,))])
        assert listed(cluster, child, "state") == [("PENDING",)]
        cluster.slurm.cancel([job])
        until_listed(cluster, child, state="RUNNING")

    def test_a_job_that_has_ended_can_be_cancelled_but_not_held(self, cluster):
        job = submit(cluster, release=False)
        cluster.slurm.cancel([job])
        assert listed(cluster, job, "state", "nodes") == [("CANCELLED", ())]
        expected = [("CANCELLED", cluster.uid)]
        cluster.until(lambda: pick(cluster.slurm.accounting([job]), job, "state", "cancelled_by") == expected)
        cluster.slurm.cancel([job, UNKNOWN_ID])
        for change in (cluster.slurm.hold, cluster.slurm.release):
            with pytest.raises(SlurmRefusedError):
                change([job])

    @pytest.mark.disruptive
    def test_held_jobs_and_each_task_count_towards_a_submit_limit(self, cluster):
        with cluster.limited(2):
            first = submit(cluster, release=False)
            assert [type(each) for each in cluster.slurm.submit_held([request(cluster, "--array=0-1")])] == [Limited]
            assert type(cluster.slurm.test_only(request(cluster, "--array=0-1"))) is Limited
            assert cluster.slurm.test_only(request(cluster, "--array=0-1", "--array=0-0")) == WouldStart("batch", 1)
            cluster.slurm.cancel([first])
            submit(cluster, "--array=0-1", release=False)

    @pytest.mark.disruptive
    def test_without_a_controller_a_submission_is_in_doubt(self, cluster):
        with cluster.unreachable():
            assert [type(each) for each in cluster.slurm.submit_held([request(cluster)] * 2)] == [Doubtful]
            with pytest.raises(SlurmUnavailableError):
                cluster.slurm.jobs()
            with pytest.raises(SlurmUnavailableError):
                cluster.slurm.release([UNKNOWN_ID])
