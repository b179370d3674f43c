import subprocess

import pytest

from gateway.cli.status import sparkline
from gateway.results import GpuSample, Sample
from gateway.store.folders import runtime
from gateway.store.measurements import read_samples


def shell(script, folder):
    text = f"{runtime()}\n{script}"
    return subprocess.run(["bash"], input=text, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_damaged_and_unfinished_lines_are_left_out(tmp_path):
    (tmp_path / "samples.1").write_text("junk\n50 2 10 99 2048 3072 100 0 1024 3:75:900\n60 2 10 99 1 1 100 0 10")
    assert read_samples(tmp_path) == {1: [Sample(50, 2, 10, 99, 2, 3, 100, 0, 1, (GpuSample(3, 75, 900),))]}


def test_a_full_file_is_halved(tmp_path):
    (tmp_path / "samples.0").write_text("".join(f"{at} 1 10 0 0 0 0 0 0\n" for at in range(720)))
    script = """gw_here=. gw_scratch=home gw_worker_index=0 gw_attempt=2 gw_cpus=1 gw_memory_mb=9
        gw_role=worker gw_process_index=0 gw_sample_seconds=1
        gw_start_sampler
        until grep -q '^[0-9]* 2 ' samples.0 || ((SECONDS > 60)); do sleep 0.1; done
        gw_stop_sampler"""
    shell(script, tmp_path)
    samples = read_samples(tmp_path)[0]
    assert [sample.time for sample in samples[:360]] == list(range(0, 720, 2))
    assert (samples[360].attempt, samples[360].memory_limit_mb) == (2, 9)


def test_cgroup_v2_counters(tmp_path):
    step = tmp_path / "job_1/step_0/user"
    step.mkdir(parents=True)
    (step / "cpu.stat").write_text("usage_usec 7000000\nuser_usec 1\n")
    (step / "memory.stat").write_text("anon 2048\nfile 999999\nshmem 1024\n")
    script = """gw_cgroup_root=.
        gw_find_counters <<<0::/job_1/step_0/user/task_0
        gw_read_cpu_and_memory
        echo $cpu_ms $memory_kb"""
    assert shell(script, tmp_path) == "7000 3\n"


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("echo '0, 75, 2048'", "75 2048"),
        ("echo '0, [N/A], [Insufficient Permissions]'", " "),
        ("echo 'No devices were found'; exit 6", " "),
    ],
    ids=["a whole GPU", "MIG by index", "MIG by its UUID"],
)
def test_a_gpu_that_reports_no_use_is_not_taken_for_idle(tmp_path, answer, read):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = 'PATH=$PWD:$PATH gw_gpus=1 CUDA_VISIBLE_DEVICES=0; gw_read_gpus; echo "${gpu_sum[*]} ${gpu_memory[*]}"'
    assert shell(script, tmp_path) == f"{read}\n"


def test_sparklines():
    assert sparkline([0, 50, 100, 130], 100) == "▁▅██"
    assert sparkline([0, 100] * 40, 100) == "▅" * 40
