"""A job keeps off the nodes that have failed it. The test gives it the first that it may have."""

from pathlib import Path

import pytest

from tests.unit.runtime.harness import SUCCEEDED, lines

FAILED = ("exit_code", 1)
UNFIT = ("launch_failed", None)
SCONTROL = """
excluded=$CONTROLLER/../excluded
case $* in
  'show job'*) echo "Requeue=1 ReqNodeList=(null) ExcNodeList=$(grep . "$excluded" || echo '(null)')" ;;
  update*ExcNodeList=*) echo "${3#*=}" >"$excluded" ;;
esac
"""
SBATCH = """
excluded=$(tr , '\\n' <<<"${2#*=}" | grep -c .)
exit $((4 - excluded < $(tr , '\\n' <<<"$SLURM_JOB_NODELIST" | wc -l)))
"""


@pytest.fixture
def nodes(cluster):
    return Nodes(cluster)


class Nodes:
    def __init__(self, cluster):
        cluster.wrap("scontrol", SCONTROL)
        cluster.wrap("sbatch", SBATCH)
        self._excluded = cluster.root / "excluded"
        self._excluded.touch()

    @property
    def excluded(self):
        return self._excluded.read_text().strip()

    def exclude(self, names):
        self._excluded.write_text(names)

    def run(self, job, index=None, workers=1, **variables):
        """Runs it to its end, and returns the nodes of each attempt."""
        used = []
        while not used or job.cluster.attempts[-1].requeued:
            given = [node for node in ("n1", "n2", "n3", "n4") if node not in self.excluded][:workers]
            assert len(given) == workers
            on(job, ",".join(given), index, restarts=len(used), **variables)
            used.append(",".join(given))
        return used


def on(job, nodes, index=None, **options):
    attempt = job.start(index, SLURM_JOB_NODELIST=nodes, SLURMD_NODENAME=nodes[:2], **options)
    attempt.wait()
    return attempt


def fails_on(*nodes):
    return f'echo $N >> starts; [[ " {" ".join(nodes)} " != *" $SLURMD_NODENAME "* ]]'


def packed(cluster, command, tasks, **fields):
    return cluster.submit(command, pack=True, matrix={"N": {"range": [0, tasks]}}, **fields)


def last_ends(job, tasks):
    return [job.ends(task)[-1] for task in range(tasks)]


def has_worked(job, node, history="...."):
    (job.folder / "nodes" / node).mkdir(parents=True)
    (job.folder / "nodes" / node / "history").write_text(history)


def test_a_retry_keeps_off_the_node_of_the_worker_that_failed(cluster, nodes):
    nodes.exclude("n1")
    job = cluster.submit(fails_on("n3"), workers=2, retries=3)
    assert (nodes.run(job, workers=2), job.ends()) == (["n2,n3", "n2,n4"], [FAILED, SUCCEEDED])


def test_a_job_that_fails_everywhere_always_has_a_node_and_keeps_its_own_exclusion(cluster, nodes):
    nodes.exclude("n2")
    job = cluster.submit("false", retries=5)
    assert nodes.run(job) == ["n1", "n3", "n4", "n1", "n3", "n1"]


def test_a_job_that_needs_every_node_excludes_none(cluster, nodes):
    nodes.exclude("n3,n4")
    job = cluster.submit(fails_on("n2"), workers=2, retries=1)
    assert nodes.run(job, workers=2) == ["n1,n2"] * 2


@pytest.mark.parametrize(("alike", "used"), [("n1,n2", ["n1", "n2"]), ("n1", ["n1", "n1"])])
def test_at_a_submit_limit_only_a_node_like_its_own_is_known_to_fit(cluster, nodes, alike, used):
    cluster.wrap("sbatch", "echo 'sbatch: error: AssocMaxSubmitJobLimit' >&2; exit 1")
    cluster.wrap("sinfo", f"echo '2 1000|n3,n4'; echo '8 16000|{alike}'; exit")
    assert nodes.run(cluster.submit(fails_on("n1"), retries=1)) == used


@pytest.mark.parametrize("on_n1", ["echo 'Failed to initialize NVML'; exit 18", "echo 'GPU 0: A100'; exit"])
def test_a_node_with_broken_gpus_is_left_without_a_retry(cluster, nodes, on_n1):
    cluster.wrap("nvidia-smi", f"[ $SLURMD_NODENAME != n1 ] || {{ {on_n1}; }}; printf 'GPU %s: A100\\n' 0 1; exit")
    job = cluster.submit("echo $GATEWAY_JOB_FAILURE_COUNT", resources={"gpu": 2})
    assert (nodes.run(job, CUDA_VISIBLE_DEVICES="0,1"), job.ends()) == (["n1", "n2"], [UNFIT, SUCCEEDED])
    assert job.log("2.0.out") == "0\n"


@pytest.mark.parametrize("fields", [{}, {"matrix": {"N": [1]}, "pack": True}])
def test_a_node_without_apptainer_is_left(cluster, nodes, fields):
    cluster.set_up('[ "$node" != n1 ] || gw_apptainer=missing')
    job, index = cluster.submit("true", contained=True, **fields), 0 if fields else None
    assert (nodes.run(job, index), job.ends(index)[-1]) == (["n1", "n2"], SUCCEEDED)


def test_the_same_fault_on_three_nodes_is_the_jobs_own(cluster, nodes):
    Path("data").mkdir()
    job = cluster.submit("true", contained=True, mounts=["data:/data"], matrix={"N": [1, 2]})
    Path("data").rmdir()
    assert (nodes.run(job, 0), job.ends(0)) == (["n1", "n2", "n3"], [UNFIT] * 3)
    assert (on(job, "n1", 1).requeued, job.ends(1)) == (False, [UNFIT])


def test_a_job_whose_exclusions_are_refused_does_not_move_for_ever(cluster, nodes):
    cluster.wrap("scontrol", f'[ "$1" != update ] || exit 1\n{SCONTROL}')
    cluster.set_up("gw_apptainer=missing")
    assert nodes.run(cluster.submit("true", contained=True)) == ["n1"] * 11


def test_a_packer_leaves_a_node_on_which_tasks_fail_and_spends_no_retry(cluster, nodes):
    flaky = '[ $N != 5 ] || [ "$GATEWAY_JOB_FAILURE_COUNT" = 1 ]'
    job = packed(cluster, f"{fails_on('n1')} && {{ {flaky}; }}", 30, retries=1)
    has_worked(job, "n4")
    assert (nodes.run(job, 0), last_ends(job, 30)) == (["n1", "n2"], [SUCCEEDED] * 30)
    assert (job.ends(5), len(lines("starts"))) == ([FAILED, FAILED, SUCCEEDED], 39)


def test_without_retries_only_the_failures_before_the_verdict_are_final(cluster, nodes):
    job = packed(cluster, fails_on("n1"), 30)
    has_worked(job, "n4")
    assert (nodes.run(job, 0), last_ends(job, 30)) == (["n1", "n2"], [FAILED] * 7 + [SUCCEEDED] * 23)


def test_the_sweeps_waiting_packers_keep_off_it_too(cluster, nodes):
    cluster.wrap("squeue", "[[ $* != *PENDING*%i ]] || { echo '7_[1-3%2]'; exit; }")
    job = packed(cluster, fails_on("n1"), 30)
    has_worked(job, "n4")
    on(job, "n1", 0)
    assert "scontrol update JobId=7_[1-3] ExcNodeList=n1" in job.calls
    assert (on(job, "n1", 1).requeued, len(lines("starts"))) == (True, 8)


def test_a_lone_packer_with_much_to_lose_tries_another_node(cluster, nodes):
    job = packed(cluster, fails_on("n1"), 120, retries=1)
    assert (nodes.run(job, 0), last_ends(job, 120)) == (["n1", "n2"], [SUCCEEDED] * 120)


@pytest.mark.parametrize(("tasks", "retries", "used"), [(20, 0, ["n1"]), (20, 1, ["n1"]), (120, 0, ["n1", "n2"])])
def test_a_sweep_that_fails_everywhere_ends_and_marks_no_node(cluster, nodes, tasks, retries, used):
    job = packed(cluster, "echo $N >> starts; false", tasks, retries=retries)
    assert (nodes.run(job, 0), last_ends(job, tasks)) == (used, [FAILED] * tasks)
    assert (len(lines("starts")), list(job.folder.glob("nodes/*/bad"))) == (tasks * (retries + 1), [])


def test_a_run_of_bad_inputs_clears_the_node_that_met_it(cluster, nodes):
    job = packed(cluster, "[ $N -ge 15 ]", 30)
    has_worked(job, "n4")
    assert (nodes.run(job, 0), last_ends(job, 30)) == (["n1", "n2"], [FAILED] * 15 + [SUCCEEDED] * 15)
    assert list(job.folder.glob("nodes/*/bad")) == []


def test_failures_that_are_common_elsewhere_blame_no_node(cluster, nodes):
    job = packed(cluster, "false", 12)
    has_worked(job, "n4", ".x.x")
    assert (nodes.run(job, 0), [job.ends(task) for task in range(12)]) == (["n1"], [[FAILED]] * 12)


def test_a_packer_that_cannot_move_does_the_work_where_it_is(cluster, nodes):
    nodes.exclude("n2,n3,n4")
    job = packed(cluster, "false", 12, retries=1)
    has_worked(job, "n4")
    (job.folder / "nodes/n4").rename(job.folder / "nodes/gone")
    assert (nodes.run(job, 0), last_ends(job, 12)) == (["n1"], [FAILED] * 12)


def test_the_last_retry_of_a_packer_goes_to_another_node(cluster, nodes):
    job = packed(cluster, fails_on("n1"), 2, retries=1)
    assert (nodes.run(job, 0), job.ends(0), job.ends(1)) == (["n1", "n2"], *[[FAILED, SUCCEEDED]] * 2)


def test_array_tasks_keep_off_a_node_on_which_they_fail(cluster, nodes):
    job = cluster.submit(fails_on("n1"), matrix={"N": [0, 1, 2]})
    on(job, "n2", 0)
    has_worked(job, "n1", "x" * 7)
    assert [on(job, "n1", index).requeued for index in (1, 2)] == [True, True]
    assert (lines("starts"), nodes.excluded) == (["0", "1"], "n1")


def test_a_job_that_grows_takes_back_exclusions_that_would_leave_it_no_node(cluster, nodes):
    cluster.wrap("sbatch", "[[ $* != *--mem=300M* ]]; exit")
    cluster.wrap("srun", '[ $SLURM_RESTART_COUNT != 1 ] || { echo "srun: error: Out Of Memory" >&2; exit 1; }')
    retries = {"job": 2, "memory_factor": 3}
    job = cluster.submit("[ $GATEWAY_JOB_ATTEMPT = 3 ]", resources={"memory": "100M"}, retries=retries)
    assert nodes.run(job) == ["n1", "n2", "n1"]


def test_a_scripts_successes_count_for_its_node(cluster):
    job = cluster.submit_script("#SBATCH --array=0-1\ntrue")
    assert (job.run(0), (job.folder / "nodes/n1/history").read_text()) == (0, ".")


def test_an_outage_of_all_nodes_leaves_none_marked(cluster, nodes):
    job = cluster.submit("[ -e mended ]", matrix={"N": [0, 1, 2]}, retries=1)
    for node in ("n1", "n2", "n3"):
        has_worked(job, node, "." * 30 + "x" * 7)
    has_worked(job, "n4", "." * 30)
    for index in range(3):
        on(job, f"n{index + 1}", index)
    Path("mended").touch()
    for index in range(3):
        on(job, "n4", index, restarts=1)
    assert (last_ends(job, 3), list(job.folder.glob("nodes/*/bad"))) == ([SUCCEEDED] * 3, [])


def test_a_job_never_goes_back_to_a_node_that_could_not_start_it(cluster, nodes):
    nodes.exclude("n3,n4")
    cluster.set_up("gw_apptainer=missing")
    assert nodes.run(cluster.submit("true", contained=True)) == ["n1", "n2"]


def test_a_packer_leaves_a_node_that_lacks_scratch_space(cluster, nodes):
    cluster.wrap("df", "[ $SLURMD_NODENAME != n1 ] || { echo 1; exit; }")
    job = packed(cluster, "true", 12, resources={"disk": "10M"})
    assert (nodes.run(job, 0), last_ends(job, 12)) == (["n1", "n2"], [SUCCEEDED] * 12)
