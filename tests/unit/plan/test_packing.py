"""How many packers a sweep gets, how large they are, and what the runtime is told of a task."""

from dataclasses import replace

import pytest
import yaml

from gateway import InputError
from gateway.plan.allocation import describe_request
from gateway.plan.draft import ClusterView
from gateway.plan.planner import plan_run
from gateway.plan.script import preview_script
from gateway.site.config import Config
from gateway.slurm.accounts import Association, Qos, parse_associations
from gateway.slurm.rows import Node, Partition
from gateway.spec.job import Resources
from gateway.spec.request import read_request
from gateway.util.programs import user_name

NODE = Node("n", ("p",), True, 8, 16000, gpus={"a100": 2})
LARGE = replace(NODE, cpus=32, memory_mb=64000)
THREADS = {"nodes": [replace(NODE, threads_per_core=2, cores_per_socket=2)] * 4}
WHOLE = {"whole_nodes": True}
SMALL = {"cpu": 1, "memory": 100}


def plan(resources=SMALL, fields=(), *, nodes=(NODE,) * 4, settings=(), limits=None, share=(), queue=None, **partition):
    if queue:
        Config.load().site_file.write_text(yaml.safe_dump({"queues": {"p": queue}, "default_queue": "p"}))
    partitions = [Partition("p", default=True, qos="q", **partition)]
    settings = {"AccountingStorageEnforce": "limits", **dict(settings)}
    mine = Association("lab", user_name(), None, None, True, None, 0, 0, **dict(share))
    cluster = ClusterView(partitions, nodes, settings, {"q": Qos("q", **limits or {})}, associations=[mine])
    job = {"name": "job", "image": "busybox", "command": "true", "timeout": "1h", "resources": resources}
    job |= {"matrix": {"N": {"range": [0, 64]}}, "pack": True, **dict(fields)}
    return plan_run(read_request(None, job), Config.load(), cluster if nodes else None)[0]


def size(plan):
    """Gives the packers, the tasks at once, and each packer's options."""
    names = ("cpus-per-task", "mem", "mem-per-cpu", "gres")
    options = [f"{name}={plan.directives[name]}" for name in names if name in plan.directives]
    return " ".join([f"{plan.packers}/{plan.price.at_once}", *options, *plan.cluster_options])


@pytest.mark.parametrize(
    ("resources", "cluster", "expected"),
    [
        (SMALL, {}, "32/32 cpus-per-task=1 mem=100M"),
        (SMALL, THREADS, "16/32 cpus-per-task=2 mem=200M"),
        (SMALL, THREADS | {"select_parameters": "CR_SOCKET"}, "8/32 cpus-per-task=4 mem=400M"),
        ({"memory": 3000}, THREADS | {"max_memory_per_cpu": 2000}, "16/16 mem=3000M"),
        ({}, THREADS | {"default_memory_per_cpu": 100}, "16/32 cpus-per-task=2 mem=400M"),
        ({"memory": 100, "shm": 50}, THREADS, "16/32 cpus-per-task=2 mem=300M"),
        (SMALL, THREADS | {"queue": {"memory_style": "mem-per-cpu"}}, "16/32 cpus-per-task=2 mem-per-cpu=100M"),
        (SMALL, THREADS | {"queue": {"slurm": {"hint": "nomultithread"}}}, "16/16 cpus-per-task=1 mem=100M"),
        ({}, {"settings": {"SelectTypeParameters": "CR_CPU_MEMORY"}}, "4/32 cpus-per-task=8"),
        (SMALL | {"gpu": 1}, THREADS, "8/8 cpus-per-task=1 mem=100M gres=gpu:1"),
        (SMALL | {"gpu": 0.25}, {}, "8/32 cpus-per-task=4 mem=400M gres=gpu:1"),
        ({"cpu": 4, "gpu": 0.25}, {}, "4/8 cpus-per-task=8 gres=gpu:1"),
        (
            {"gpu": 0.5},
            {"job_defaults": {"DefCpuPerGPU": 4, "DefMemPerGPU": 8000}},
            "8/16 cpus-per-task=4 mem=8000M gres=gpu:1",
        ),
        (SMALL | {"gpu": 0.25}, {"nodes": ()}, "4/16 cpus-per-task=4 mem=400M gres=gpu:1"),
    ],
)
def test_on_shared_nodes_a_packer_fills_what_is_billed(resources, cluster, expected):
    assert size(plan(resources, **cluster)) == expected


@pytest.mark.parametrize(
    ("resources", "cluster", "expected"),
    [
        (SMALL, WHOLE, "4/32 cpus-per-task=8 mem=16000M"),
        ({}, {"settings": {"SelectType": "select/linear"}}, "4/32 cpus-per-task=8 mem=16000M"),
        ({}, {"queue": {"slurm": {"exclusive": "true"}}}, "4/32 cpus-per-task=8 mem=16000M"),
        ({}, WHOLE | {"default_memory_per_cpu": 1900}, "4/32 cpus-per-task=8 mem=16000M"),
        ({}, WHOLE | {"default_memory_per_node": 4000}, "4/16 cpus-per-task=8 mem=16000M"),
        (SMALL, WHOLE | {"billing_weights": {"mem": 1}}, "4/32 cpus-per-task=8 mem=800M"),
        (SMALL, WHOLE | {"nodes": [replace(NODE, memory_mb=1)]}, "1/8 cpus-per-task=8"),
        ({"gpu": 1}, WHOLE, "4/8 cpus-per-task=8 mem=16000M gres=gpu:2"),
        ({"gpu": 1}, {"settings": {"SelectType": "select/linear"}}, "4/8 cpus-per-task=8 mem=16000M gres=gpu:2"),
        ({"gpu": 0.3}, WHOLE, "4/24 cpus-per-task=8 mem=16000M gres=gpu:2"),
        ({"disk": 300}, WHOLE | {"nodes": [replace(NODE, disk_mb=1000)]}, "1/3 cpus-per-task=8 mem=16000M --tmp=900M"),
        (SMALL, WHOLE | {"nodes": [NODE, LARGE, LARGE]}, "2/64 mem=0"),
        ({"cpu": 16}, WHOLE | {"nodes": [NODE, LARGE, replace(LARGE, cpus=48)]}, "2/4 cpus-per-task=32 mem=64000M"),
        (SMALL | {"exclusive": True}, {}, "4/32 cpus-per-task=8 mem=16000M"),
        (
            {},
            {"nodes": [replace(NODE, gpus={})], "queue": {"defaults": {"exclusive": True}}},
            "1/8 cpus-per-task=8 mem=16000M",
        ),
    ],
)
def test_a_packer_fills_a_whole_node(resources, cluster, expected):
    assert size(plan(resources, **cluster)) == expected


@pytest.mark.parametrize(("fields", "packers"), [({"max_parallel": 9}, 2), ({"matrix": {"N": [1, 2, 3]}}, 1)])
def test_no_more_nodes_are_taken_than_the_tasks_need(fields, packers):
    assert plan(SMALL, fields, **WHOLE).packers == packers


@pytest.mark.parametrize("resources", [{"exclusive": True}, {"memory": "all"}])
def test_a_task_that_asks_for_the_node_keeps_it(resources):
    packed = plan(resources, **WHOLE)
    assert (packed.packers, packed.features["most_slots"], "cpus-per-task" in packed.directives) == (4, 1, False)


def test_a_task_keeps_a_licence_to_itself():
    packed = plan(SMALL, {"slurm": {"licenses": "matlab"}, "max_parallel": 4}, **THREADS)
    assert (size(packed), packed.features["most_slots"]) == ("4/4 cpus-per-task=1 mem=100M", 1)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (WHOLE | {"queue": {"limits": {"cpu": 4, "memory": 300}}}, "4/12 cpus-per-task=4 mem=300M"),
        (WHOLE | {"max_memory_per_cpu": 50}, "4/16 cpus-per-task=8 mem=400M"),
        ({"limits": {"max_running": 8}}, "8/32 cpus-per-task=4 mem=400M"),
        ({"share": {"running_limit": 2}}, "2/16 cpus-per-task=8 mem=800M"),
        ({"share": {"running_limit": 2, "per_job": (("cpu", 3),)}}, "2/6 cpus-per-task=3 mem=300M"),
        ({"limits": {"max_running": 2, "per_job": {"mem": 500}}}, "2/10 cpus-per-task=5 mem=500M"),
        ({"limits": {"max_running": 2, "per_user": {"cpu": 12}}}, "2/12 cpus-per-task=6 mem=600M"),
        ({"limits": {"max_running": 2}, "max_cpus": 6}, "2/12 cpus-per-task=6 mem=600M"),
        ({"limits": {"max_running": 1}, "nodes": [NODE, NODE, LARGE]}, "1/8 cpus-per-task=8 mem=800M"),
    ],
)
def test_packers_stay_within_limits_and_grow_where_few_may_run(cluster, expected):
    assert size(plan(**cluster)) == expected


def test_an_account_tells_its_limits():
    text = "ClusterName=c Account=a GrpJobs=N(0) MaxJobs=3(1) MaxJobsAccrue=9(0)\n MaxTRESPJ=cpu=4,mem=100\n MaxTRESPN="
    (share,) = parse_associations(text)
    assert (share.running_limit, share.per_job) == (3, (("cpu", 4), ("mem", 100)))


def test_the_script_says_what_a_task_needs():
    script = preview_script(plan(SMALL | {"gpu": 0.25}, {"pack": None, "max_parallel": 6}), Config.load())
    settings = {"task_cpus=1", "task_memory_mb=100", "gpus=1", "tasks_per_gpu=4", "most_slots=8", "max_parallel=6"}
    assert settings | {"packed=yes", "#SBATCH --array=0-1"} <= set(script.splitlines())
    assert "0.25" not in script  # Templates count the GPUs that a task sees.


def test_a_task_costs_its_share_and_a_packer_lasts_for_its_rounds():
    packed = plan(SMALL, {"max_parallel": 16, "timeout": "10m"}, **WHOLE)
    # Eight rounds on a node would do, but one packer may be left with a single task for a ninth.
    summary = "64 tasks, packed in at most 2 jobs, 16 at once, 1 CPU, 100M memory, time limit 10m, at most 12 tokens"
    assert (describe_request(packed), packed.directives["time"]) == (f"queue p, {summary}", "00:42:00")
    assert packed.billed.at_most(64) == 12


@pytest.mark.parametrize(
    ("gpu", "tasks"), [("0.25", 4), (0.33, 3), (0.6, 1), (1 / 93, 93), (5e-324, 100_000), ("2.0", None)]
)
def test_a_share_says_how_many_tasks_fit_on_a_gpu(gpu, tasks):
    assert Resources(gpu=gpu).tasks_per_gpu == tasks


@pytest.mark.parametrize(
    ("gpu", "fields", "error"),
    [
        (1.5, {}, "resources.gpu: 1.5 is neither whole GPUs nor a share of one. Ask for 1 or 2"),
        ("nan", {}, "is not a number of GPUs"),
        (-0.5, {}, "is not a number of GPUs"),
        (0.5, {"pack": None, "workers": 2}, "workers: cannot be used with a share of a GPU"),
        (0.5, {"pack": False}, "pack: is false, but only packed tasks can share a GPU"),
    ],
)
def test_a_share_that_cannot_work_is_refused(gpu, fields, error):
    with pytest.raises(InputError, match=error):
        plan({"gpu": gpu}, fields)


def test_a_lone_job_gets_the_whole_gpu_and_is_told():
    alone = plan({"gpu": 0.25}, {"matrix": None, "pack": None})
    assert (alone.packers, alone.directives["gres"], alone.spec.resources.gpu) == (0, "gpu:1", 1)
    assert "only the tasks of a sweep can share one" in alone.warnings[0]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"environment": {"PATH": "/bin"}}, None),
        ({"writable": True}, 'it has "writable"'),
        ({"user": "root"}, 'it has "user: root"'),
        ({"prepare": "true"}, 'it has "prepare"'),
        ({"retries": {"replica": 1}}, 'it has "retries.replica"'),
        ({"matrix": {"LD_PRELOAD": ["a"]}}, "its matrix sets $LD_PRELOAD"),
        ({"environment": {"BASH_ENV": "a"}}, "it sets $BASH_ENV"),
        ({"writable": True, "pack": False}, None),
    ],
)
def test_tasks_start_cold_where_they_could_tell_the_difference(fields, why):
    packed = plan(SMALL, fields)
    assert (packed.why_cold, "\ncold=yes\n" in preview_script(packed, Config.load())) == (why, bool(why))


@pytest.mark.parametrize(
    ("line", "name"), [('"${logs}"', "logs"), ("$((1 + attempt))", "attempt"), ("$logs_root here", None)]
)
def test_tasks_start_cold_if_the_site_reads_what_is_their_own(line, name):
    (folder := Config.load().templates_dir).mkdir()
    (folder / "job.sh.j2").write_text(f"echo {line}")
    assert plan().why_cold == (name and f"the site's template job.sh.j2 reads ${name}")
