"""Shapes, groups, projects, priorities and drop-ins, as they reach the script."""

import re

import pytest

from gateway import Gateway
from gateway.errors import InputError
from gateway.util.programs import group_names

GROUP = min(group_names())
SITE = """
default_queue: cpu
queues:
  cpu: {defaults: {cpu: 1, memory: 1G, timeout: 1h}, limits: {cpu: 4, gpu: 0}}
  gpu:
    partition: a100
    account: general
    qos: normal
    constraint: ib|opa
    gpu_type: a100
    slurm: {exclusive: user, comment: site}
    priorities: {low: {nice: 50}, high: {qos: urgent}}
shapes:
  tiny: {queue: cpu, cpu: 2}
  one: {queue: gpu, cpu: 8, memory: 60G, gpu: 1}
  two: {queue: gpu, cpu: 16, memory: 120G, gpu: 2}
projects: {vision: ml}
"""


@pytest.fixture(autouse=True)
def site(site_file):
    site_file.write_text(SITE)


@pytest.fixture
def drop_in(site_file):
    def write(text, name="10-more.yaml"):
        (site_file.parent / "site.d").mkdir(exist_ok=True)
        (site_file.parent / "site.d" / name).write_text(text)

    return write


@pytest.fixture
def options_of(job_file):
    return lambda text: dict(
        re.findall(r'^#SBATCH --([\w-]+)="?(.*?)"?$', Gateway().render(job_file(text)), re.MULTILINE)
    )


def test_precedence_is_job_shape_personal_group_queue(spec_of, personal_file, drop_in):
    drop_in(f"groups: {{{GROUP}: {{defaults: {{memory: 2G, disk: 1G, timeout: 2h}}}}}}")
    personal_file.write_text("queue: gpu\nresources: {cpu: 3, memory: 3G}")
    spec = spec_of("resources: {shape: tiny, disk: 5G}")
    assert (spec.queue, spec.resources.cpu, spec.resources.memory) == ("cpu", 2, 3072)
    assert (spec.resources.disk, spec.resources.timeout) == (5120, 7200)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {"partition": "a100", "account": "general", "qos": "normal", "constraint": "ib|opa", "exclusive": "user"}),
        ("project: vision", {"account": "ml"}),
        ("project: unlisted", {"account": "general"}),
        ("priority: high", {"qos": "urgent"}),
        ("priority: low", {"qos": "normal", "nice": "50"}),
        ("slurm: {constraint: big, comment: mine}", {"constraint": "(ib|opa)&big", "comment": "mine"}),
    ],
)
def test_options(options_of, text, expected):
    assert expected.items() <= options_of(f"resources: {{shape: one}}\n{text}").items()


def test_memory_for_each_cpu_is_rounded_up(options_of, drop_in):
    drop_in("queues: {cpu: {memory_style: per_cpu}}")
    options = options_of("resources: {cpu: 3}")
    assert (options["mem-per-cpu"], "mem" in options) == ("342M", False)


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("resources: {gpu: 2}", 'Do without. It would fit queue "gpu", or shape "two".'),
        ("resources: {cpu: 5}", 'It would fit queue "gpu", or shape "one".'),
        ("resources: {shape: tow}", 'resources.shape: "tow" is not a shape. Did you mean "two"?'),
        ("project: vision\nslurm: {account: other}", 'which project "vision" charges. Remove one.'),
    ],
)
def test_refusals(errors_of, text, ending):
    (error,) = errors_of(text)
    assert error.endswith(ending)


def test_a_groups_limit_holds_in_every_queue(errors_of, drop_in):
    drop_in(f"groups: {{{GROUP}: {{limits: {{gpu: 1, workers: 1}}}}, nobody-here: {{limits: {{cpu: 1}}}}}}")
    (error,) = errors_of("resources: {shape: two}")
    assert error.startswith("job.yaml:1: resources.shape: 2 GPUs is more")
    assert error.endswith(
        f'group "{GROUP}" allows per worker (1). Ask for at most 1. The largest shape that fits is "one".'
    )


def test_a_group_can_forbid_other_registries_but_not_the_catalogue(errors_of, spec_of, drop_in):
    drop_in(f"groups: {{{GROUP}: {{own_registries: false}}}}\nimages: {{tool: lab.example.org/tool}}")
    assert "allows only its own" in errors_of("name: a\nimage: lab.example.org/tool", bare=True)[0]
    assert spec_of("name: a\nimage: tool", bare=True).image == "tool"


def test_drop_ins_apply_in_order_and_errors_name_their_file(spec_of, drop_in):
    drop_in("queues: {cpu: {defaults: {cpu: 2}}}")
    drop_in("queues: {cpu: {defaults: {cpu: 3}}}", "20-later.yaml")
    drop_in("not: read", "30-old.yaml.bak")
    assert (spec_of().resources.cpu, spec_of().resources.memory) == (3, 1024)
    drop_in("shapes:\n  big:\n    queue: gpus\n    cpu: many", "40-bad.yaml")
    with pytest.raises(InputError) as caught:
        Gateway()
    places = [(problem.place.rpartition("/")[2], problem.field) for problem in caught.value.problems]
    assert places == [("40-bad.yaml:3", "shapes.big.queue"), ("40-bad.yaml:4", "shapes.big.cpu")]
