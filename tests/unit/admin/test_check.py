import json
from dataclasses import replace

import pytest

from gateway.admin.check import check_site
from gateway.site.config import Config
from gateway.slurm.values import billing_weights, satisfies
from tests.unit.admin.clusters import MIXED, configured
from tests.unit.cli.test_app import run


@pytest.fixture
def check(site_file):
    def findings(text, inventory=MIXED):
        site_file.write_text(text)
        return check_site(Config.load(), inventory)

    return findings


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ("queues: {q: {partition: 'cpu,gpus'}}", "queues.q.partition", 'no partition "gpus". Did you mean "gpu"?'),
        ("queues: {q: {}}", "queues.q.partition", "own name is its default"),
        ("default_queue: q", "default_queue", 'no partition "q"'),
        ("queues: {cpu: {qos: fast}}", "queues.cpu.qos", "sacctmgr add qos fast"),
        ("queues: {cpu: {priorities: {high: {qos: fast}}}}", "queues.cpu.priorities.high.qos", 'no QOS "fast"'),
        ("queues: {capped: {qos: urgent}}", "queues.capped.qos", "DenyQos"),
        ("queues: {cpu: {slurm: {account: art}}}", "queues.cpu.slurm.account", 'Did you mean "arts"?'),
        ("queues: {capped: {account: arts}}", "queues.capped.account", "AllowAccounts"),
        ("projects: {p: nobody}", "projects.p.account", "sacctmgr add account nobody"),
        ("queues: {gpu: {gpu_type: h100, limits: {gpu: 4}}}", "queues.gpu.gpu_type", '"h100" GPUs'),
        ("queues: {cpu: {constraint: '[intel*1&arm*1]'}}", "queues.cpu.constraint", 'the feature "arm"'),
        ("queues: {cpu: {constraint: intel&big}}", "queues.cpu.constraint", "these features together"),
        ("queues: {cpu: {groups: [no-such-group]}}", "queues.cpu.groups[0]", "not a Unix group"),
        ("groups: {no-such-group: {}}", "groups.no-such-group", "not a Unix group"),
        ("queues: {cpu: {limits: {timeout: 2d}}}", "queues.cpu.limits.timeout", 'partition "cpu" allows (1d1h1m)'),
        ("queues: {cpu: {limits: {workers: 3}}}", "queues.cpu.limits.workers", "MaxNodes"),
        ("queues: {gpu: {limits: {workers: 3}}}", "queues.gpu.limits.workers", "number of nodes"),
        ("queues: {capped: {limits: {cpu: 17}}}", "queues.capped.limits.cpu", "MaxCPUsPerNode"),
        ("queues: {cpu: {constraint: big, limits: {cpu: 64}}}", "queues.cpu.limits.cpu", "has (32)"),
        ("queues: {gpu: {gpu_type: v100, limits: {gpu: 4}}}", "queues.gpu.limits.gpu", "has (3)"),
        ("queues: {cpu: {defaults: {cpu: 4}, limits: {cpu: 2}}}", "queues.cpu.defaults.cpu", "allows (2)"),
        ("queues: {cpu: {defaults: {gpu: 1}}}\nshapes: {s: {queue: cpu, cpu: 1}}", "queues.cpu.defaults.gpu", "(none)"),
        ("shapes: {s: {queue: cpu, cpu: 64, memory: 500G}}", "shapes.s", "all of this at once"),
        ("shapes: {s: {queue: capped, memory: 32G, shm: 1G}}", "shapes.s.memory", "33G (with shm)"),
        ("shapes: {s: {queue: gpu, gpu: 1, gpu_type: h100}}", "shapes.s.gpu_type", '"h100" GPUs'),
        ("queues: {cpu: {}, gpu: {}}\nshapes: {s: {gpu: 5}}", "shapes.s.gpu", "fits no queue"),
        ("groups: {root: {defaults: {cpu: 2}, limits: {cpu: 1}}}", "groups.root.defaults.cpu", 'group "root" allows'),
        ("groups: {root: {defaults: {cpu: 65}}}", "groups.root.defaults.cpu", 'queue "cpu"'),
        ("pulls: {as_job: true, resources: {timeout: 3d}}", "pulls.resources.timeout", "MaxTime"),
        ("datasets: {d: /no-such/$USER}", "datasets.d.path", "/no-such does not exist"),
        ("paths: {shared_images: site.yaml}", "paths.shared_images", "is not a folder"),
        ("paths: {public: gone}", "paths.public", "install -d -m 1777"),
        ("paths: {public: ~/public}", "paths.public", "differs for each user"),
        ("images: {i: Upper Case}", "images.i.image", "is not an image"),
        ("queues: {cpu: {defaults: {image: /gone.sif}}}", "queues.cpu.defaults.image", "does not exist"),
        ("apptainer: {setup: 'if true'}", "apptainer.setup", "is not valid shell"),
    ],
)
def test_one_fault_is_one_mismatch(check, site_file, text, field, words):
    (finding,) = check(text)
    assert (finding.severity, finding.place, finding.field) == ("mismatch", f"{site_file}:{_line(text, field)}", field)
    assert words in finding.message


def _line(text, field):
    return next(number for number, line in enumerate(text.split("\n"), 1) if line.startswith(field.partition(".")[0]))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "queues: {capped: {account: ML, qos: Normal}}",
        "queues: {q: {partition: 'capped,cpu', limits: {cpu: 64, timeout: 9d}}}",
        "queues: {cpu: {constraint: (intel|amd)&big, rates: {cpu: 1, gpu: 5}}}",
        "shapes: {s: {gpu: 4}}\ndatasets: {a: ~/mine, b: /tmp/$USER/mine}",
    ],
)
def test_sound_files(check, text):
    assert check(text) == []


@pytest.mark.parametrize(
    ("text", "inventory"),
    [
        ("container: {mounts: ['/no-such:/data']}", MIXED),
        ("paths: {jobs: /tmp/jobs}", MIXED),
        ("queues: {empty: {}}", MIXED),
        ("projects: {p: gone}", configured(AccountingStorageType="(null)")),
        ("projects: {p: gone}", configured(PrivateData="usage")),
    ],
)
def test_warnings(check, monkeypatch, text, inventory):
    monkeypatch.setattr("os.getuid", lambda: 1234)
    assert [finding.severity for finding in check(text, inventory)] == ["warning"]


def test_a_finding_names_the_drop_in(check, site_file):
    (drop_in := site_file.parent / "site.d/10.yaml").parent.mkdir()
    drop_in.write_text("queues:\n  cpu:\n    qos: fast\n")
    assert [finding.place for finding in check("queues: {cpu: {qos: normal}}")] == [f"{drop_in}:3"]


@pytest.mark.parametrize(
    ("mode", "severities"), [(0o1777, []), (0o777, ["mismatch"]), (0o1755, ["mismatch"]), (0o1770, ["warning"])]
)
def test_the_public_folder(check, site_file, mode, severities):
    (public := site_file.parent / "public").mkdir()
    public.chmod(mode)
    assert [finding.severity for finding in check("paths: {public: public}")] == severities


def test_the_weights_that_are_advised_agree(check):
    text = "queues: {gpu: {gpu_type: a100, rates: {cpu: 2, memory_gb: 0.5, gpu: 80}}}"
    (finding,) = check(text)
    line = "CPU=2,Mem=0.5G,GRES/gpu:a100=80,GRES/gpu:v100=10,license/x=3"
    assert finding.message.endswith(f'TRESBillingWeights="{line}".')
    mended = [replace(MIXED.partition("gpu"), billing_weights=billing_weights(line))]
    assert check(text, replace(MIXED, partitions=mended)) == []
    (finding,) = check(text, replace(configured(PriorityFlags="MAX_TRES"), partitions=mended))
    assert "dearest resource" in finding.message


@pytest.mark.parametrize("setting", [{"AccountingStorageEnforce": "associations"}, {"PriorityType": "priority/basic"}])
def test_a_budget_that_slurm_ignores(check, setting):
    (finding,) = check("projects: {p: ml}", configured(**setting))
    assert (finding.severity, finding.field) == ("mismatch", "projects.p.account")
    assert finding.message.startswith('account "science" has a budget')
    assert next(iter(setting)) in finding.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{% block setup %}{{ spec.name }}{% endblock %}", None),
        ("{% block setup %}", "Fix the template"),
        ("{% block setup %}{{ nothing }}{% endblock %}", "undefined"),
        ("{% block setup %}{{ 1 // (spec.workers - 2) }}{% endblock %}", "ZeroDivisionError"),
        ("{% block setup %}if true{% endblock %}", "not valid shell"),
    ],
)
def test_templates(check, site_file, body, words):
    (template := site_file.parent / "templates/job.sh.j2").parent.mkdir()
    template.write_text('{% extends "gateway/job.sh.j2" %}' + body)
    findings = check("queues: {cpu: {limits: {workers: 1}}}")
    assert [(each.place.startswith(str(template)), words in each.message) for each in findings] == (
        [(True, True)] if words else []
    )


@pytest.mark.parametrize(("constraint", "expected"), [("a|b&c", False), ("a|(b&c)", True), ("b,a", False)])
def test_constraints_read_from_left_to_right(constraint, expected):
    assert satisfies({"a"}, constraint) is expected


def test_exit_codes_without_slurm(site_file, tmp_path):
    site_file.write_text("queues: [")
    (sound := tmp_path / "sound.yaml").write_text(json.dumps({"slurm": {"bin_dir": str(tmp_path)}}))
    assert run("admin", "check").returncode == 2
    assert run("admin", "check", "gone.yaml").returncode == 2
    assert run("admin", "check", str(sound)).returncode == 69
