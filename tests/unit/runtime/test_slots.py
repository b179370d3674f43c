"""A packer divides what Slurm gave it among slots, which claim their tasks in batches."""

import pytest

from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, eventually, go, lines, until_up
from tests.unit.runtime.test_packers import claims

NODE = {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "1000"}
TWO_GPUS = {"SLURM_GPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": "4,6"}


def on_a_node(cluster, command, tasks, **fields):
    return cluster.submit(command, pack=True, matrix={"N": list(range(tasks))}, slurm={"exclusive": True}, **fields)


def steps(job):
    return [call for call in job.calls if call.startswith("srun")]


@pytest.mark.parametrize(
    ("resources", "fields", "variables", "slots"),
    [
        ({"cpu": 3, "memory": "100M"}, {}, {}, 2),
        ({"cpu": 1, "memory": "300M"}, {}, {}, 3),
        ({"cpu": 1, "memory": "100M"}, {"max_parallel": 5}, {"SLURM_ARRAY_TASK_COUNT": "2"}, 3),
        ({"cpu": 1, "memory": "100M", "gpu": 1}, {}, TWO_GPUS, 2),
        ({"cpu": 1, "memory": "2G"}, {}, {}, 1),
    ],
)
def test_a_packer_runs_as_many_tasks_as_its_allocation_holds(cluster, resources, fields, variables, slots):
    job = on_a_node(cluster, UNTIL_GO, 8, resources=resources, **fields)
    packer = job.start(0, **NODE, **variables)
    until_up(slots)
    go()
    assert (packer.wait(), len(steps(job)), len(lines("up"))) == (0, slots, 8)


def test_each_task_gets_its_share_and_a_port_of_its_own(cluster):
    command = (
        f"echo $CUDA_VISIBLE_DEVICES $GATEWAY_JOB_CPUS $GATEWAY_JOB_MEMORY_MB $GATEWAY_JOB_GPUS >> seen; {UNTIL_GO}"
    )
    resources = {"cpu": 2, "memory": "200M", "gpu": 0.5}
    job = on_a_node(cluster, f"echo $MASTER_PORT >> ports; {command}", 4, resources=resources)
    packer = job.start(0, **NODE, **TWO_GPUS)
    until_up(4)
    go()
    assert (packer.wait(), sorted(lines("seen"))) == (0, ["4 2 200 1"] * 2 + ["6 2 200 1"] * 2)
    assert (len(set(lines("ports"))), all("--overlap --mem=200M" in step for step in steps(job))) == (4, True)


def test_a_task_gets_no_more_where_it_is_the_only_one(cluster):
    command = "echo $CUDA_VISIBLE_DEVICES $GATEWAY_JOB_CPUS $GATEWAY_JOB_MEMORY_MB"
    job = on_a_node(cluster, command, 1, resources={"cpu": 2, "memory": "200M", "gpu": 0.5}, max_parallel=1)
    assert (job.run(0, **NODE, **TWO_GPUS), job.log(task=0)) == (0, "4 2 200\n")


def test_a_killed_slot_starts_once_more_if_no_other_is_left(cluster):
    job = on_a_node(cluster, f"[ $GATEWAY_JOB_ATTEMPT = 2 ] || {{ {UNTIL_GO}; }}", 1, resources={"cpu": 1})
    packer = job.start(0)
    until_up()
    packer.kill_a_step()
    assert (packer.wait(), job.ends(0)) == (0, [SUCCEEDED])


def test_the_gpus_of_a_whole_node_are_numbered_where_slurm_names_none(cluster):
    job = on_a_node(cluster, f"echo $CUDA_VISIBLE_DEVICES >> seen; {UNTIL_GO}", 2, resources={"cpu": 1, "gpu": 1})
    packer = job.start(0, **NODE)
    until_up(2)
    go()
    assert (packer.wait(), sorted(lines("seen"))) == (0, ["0", "1"])


def test_frameworks_do_not_take_all_of_a_shared_gpu_unless_told_to(cluster):
    command = "echo $XLA_PYTHON_CLIENT_PREALLOCATE $TF_FORCE_GPU_ALLOW_GROWTH"
    job = on_a_node(cluster, command, 1, resources={"gpu": 0.5}, environment={"TF_FORCE_GPU_ALLOW_GROWTH": "no"})
    assert (job.run(0, **TWO_GPUS), job.log(task=0)) == (0, "false no\n")


def test_slots_run_each_of_many_tasks_once(cluster):
    job = on_a_node(cluster, "echo $N >> starts", 400, resources={"cpu": 2, "memory": "100M"})
    cluster.wrap("ln", f"[[ $* != *running* ]] || echo >> {cluster.root}/batches")
    assert (job.run(0, **NODE), sorted(map(int, lines("starts"))), claims(job)) == (0, list(range(400)), {})
    assert {tuple(path.name for path in job.here(task).iterdir()) for task in range(400)} == {("record",)}
    assert len(lines(cluster.root / "batches")) < 400


def test_a_long_task_does_not_hold_up_the_rest_of_its_batch(cluster):
    command = f"echo $N >> starts; [ $N != 40 ] || {{ {UNTIL_GO}; }}"
    job = on_a_node(cluster, command, 200, resources={"cpu": 4, "memory": "100M"})
    packer = job.start(0, **NODE)
    eventually(lambda: len(lines("starts")) == 200)
    go()
    assert (packer.wait(), [job.ends(task) for task in range(200)]) == (0, [[SUCCEEDED]] * 200)


def test_the_batches_of_a_killed_packer_are_taken_over(cluster):
    job = on_a_node(cluster, f"echo $N >> starts; [ $N != 40 ] || {{ {UNTIL_GO}; }}", 200, resources={"cpu": 1})
    packer = job.start(0)
    until_up()
    packer.kill()
    go()
    assert (job.run(1), sorted(map(int, lines("starts"))), claims(job)) == (0, sorted([*range(200), 40]), {})


def test_a_requeued_packer_with_fewer_slots_takes_up_all_of_its_tasks(cluster):
    job = on_a_node(cluster, UNTIL_GO, 4, resources={"cpu": 2, "memory": "100M"})
    packer = job.start(0, **NODE)
    until_up(4)
    packer.kill()
    go()
    assert (job.run(0, restarts=1), [job.ends(task) for task in range(4)]) == (0, [[SUCCEEDED]] * 4)


def test_the_task_of_a_killed_slot_goes_to_another(cluster):
    job = on_a_node(cluster, UNTIL_GO, 2, resources={"cpu": 4, "memory": "100M"})
    packer = job.start(0, **NODE)
    until_up(2)
    packer.kill_a_step()
    eventually(lambda: any(name.startswith("handed") for name in claims(job)))
    go()
    packer.wait()
    assert ([job.ends(task) for task in range(2)], claims(job)) == ([[SUCCEEDED]] * 2, {})


@pytest.mark.parametrize("end", ["stop", "preempt"])
def test_all_slots_hand_their_tasks_on_when_the_packer_has_to_go(cluster, end):
    job = on_a_node(cluster, UNTIL_GO, 5, resources={"cpu": 2, "memory": "100M"})
    packer = job.start(0, **NODE)
    until_up(4)
    getattr(packer, end)()
    packer.wait()
    assert (sorted(claims(job)), packer.requeued) == ([f"handed/{task}" for task in range(4)], end == "preempt")
    go()
    assert (job.run(1), [job.ends(task)[-1] for task in range(5)]) == (0, [SUCCEEDED] * 5)
