import os
import subprocess
from pathlib import Path

import pytest

from gateway import Gateway
from gateway.errors import InputError

GOLDEN = Path(__file__).with_name("golden.sbatch")
JOB = """
command: python train.py --tag "$TAG"
environment: {TAG: it's 007}
base: none
workdir: /data
mounts: [".:/data:ro"]
workers: 2
resources: {cpu: 8, memory: 32G, shm: 2G, disk: 10G, gpu: 2, timeout: 36h}
slurm: {constraint: ib}
"""


@pytest.fixture
def render(job_file):
    return lambda text="": Gateway().render(job_file(text))


@pytest.fixture
def site_template(site_file):
    path = site_file.parent / "templates/job.sh.j2"
    path.parent.mkdir()
    return path


def test_golden_script(render, site_file, tmp_path):
    """After a deliberate change, run with UPDATE_GOLDEN=1 and read the diff."""
    site_file.write_text("queues: {gpu: {partition: big, gpu_type: a100}}\napptainer: {setup: module load apptainer}")
    script = render(JOB).replace(str(tmp_path), "/test")
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(script)
    assert script == GOLDEN.read_text()
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("timeout: 301", "#SBATCH --time=00:06:00"),
        ("resources: {shm: 1G}", "#SBATCH --mem=2048M"),
        ("resources: {gpu: 1}\nslurm: {gres: 'nvme:1'}", "#SBATCH --gres=gpu:1,nvme:1"),
        ("start_at: 2030-01-01T00:00Z", "#SBATCH --begin=uts1893456000"),
        ("slurm: {exclusive: true}", "#SBATCH --exclusive"),
        ("slurm: {comment: two words}", '#SBATCH --comment="two words"'),
        ("command: [echo, $HOME]", "command=(echo '$HOME')"),
        ("logs: {collect: false}", "logs=''"),
    ],
)
def test_field_reaches_the_script(render, text, line):
    assert line in render(text).splitlines()


@pytest.mark.parametrize(
    ("vendor", "gpus", "flags"), [("nvidia", 1, {"--nv"}), ("amd", 1, {"--rocm"}), ("amd", 0, set())]
)
def test_gpu_flag(render, site_file, vendor, gpus, flags):
    site_file.write_text(f"queues: {{q: {{gpu_vendor: {vendor}}}}}")
    assert {"--nv", "--rocm"} & set(render(f"resources: {{gpu: {gpus}}}").split()) == flags


def test_a_template_sees_only_the_directives_that_are_sent(render, site_template):
    site_template.write_text('{{ directives.get("cpus-per-task", "none") }}')
    assert (render(), render("resources: {cpu: 3}")) == ("none", "3")


def test_site_overrides_one_block(render, site_template):
    site_template.write_text(
        '{% extends "gateway/job.sh.j2" %}{% block extra_directives %}#SBATCH --comment={{ spec.name }}\n{% endblock %}'
    )
    lines = render().splitlines()
    assert lines[lines.index("#SBATCH --export=ALL") + 1] == "#SBATCH --comment=demo"
    assert lines[-1] == 'main "$@"'


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n{% blok %}", "job.sh.j2:2: .* Fix the template"), ("{{ nope }}", "job.sh.j2: 'nope' is undefined")],
)
def test_broken_site_template(render, site_template, text, message):
    site_template.write_text(text)
    with pytest.raises(InputError, match=message):
        render()
