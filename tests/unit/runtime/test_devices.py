"""What a program is told of its GPUs and its network."""

import stat
from pathlib import Path

import pytest

from tests.unit.runtime.harness import SUCCEEDED


def variables_of(job, **on_the_node):
    assert job.run(**on_the_node) == 0
    return dict(line.split("=", 1) for line in job.log().splitlines() if "=" in line)


@pytest.mark.parametrize("contained", [True, False])
def test_the_sites_network_settings_reach_a_job(cluster, site_file, monkeypatch, contained):
    site_file.write_text("container: {pass_variables: OMPI_*}")
    given = {
        "NCCL_IB_HCA": "mlx5_0 $(x)",
        "FI_PROVIDER": "login's",
        "UCX_TLS": "rc",
        "OMPI_MCA_btl": "self",
        "TOKEN": "t",
    }
    for name, value in (given | {"https_proxy": "http://ana:canary7@proxy", "no_proxy": ".lab"}).items():
        monkeypatch.setenv(name, value)
    job = cluster.submit("env", contained=contained, environment={"UCX_TLS": "the job's"})
    seen = variables_of(job, FI_PROVIDER="the node's")
    assert list(map(seen.get, given)) == ["mlx5_0 $(x)", "the node's", "the job's", "self", None]
    assert seen["https_proxy"] == "http://ana:canary7@proxy"
    assert seen["no_proxy"].startswith(".lab,localhost,127.0.0.1,n1")
    holders = [
        file
        for file in job.folder.iterdir()
        if file.is_file() and file.suffix != ".out" and b"canary7" in file.read_bytes()
    ]
    assert [stat.S_IMODE(file.stat().st_mode) for file in holders] == [0o600]


def test_a_jobs_own_proxy_settings_also_spare_its_nodes(cluster):
    seen = variables_of(cluster.submit("env", environment={"https_proxy": "http://proxy", "no_proxy": ".lab"}))
    assert seen["no_proxy"] == seen["NO_PROXY"]
    assert seen["no_proxy"].startswith(".lab,localhost,127.0.0.1,n1")


def test_nccls_settings_and_the_mps_server_are_mounted(cluster):
    Path("nccl.conf").touch()
    cluster.set_up(f"gw_nccl_settings={Path.cwd()}/nccl.conf")
    job = cluster.submit("env", contained=True)
    node = {"CUDA_VISIBLE_DEVICES": "0", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "25", "ZE_AFFINITY_MASK": "1"}
    assert variables_of(job, CUDA_MPS_PIPE_DIRECTORY=str(Path.cwd()), **node).items() >= node.items()
    assert all(f"destination={target}" in "".join(job.calls) for target in ("/etc/nccl.conf", "/gateway/mps"))


@pytest.mark.parametrize("rocm", [True, False])
def test_hip_counts_within_the_gpus_that_rocr_leaves(cluster, site_file, rocm):
    site_file.write_text(f"container: {{rocm: {rocm}}}")
    job = cluster.submit("env", contained=True)
    seen = variables_of(job, ROCR_VISIBLE_DEVICES="2,3")
    assert (seen["ROCR_VISIBLE_DEVICES"], seen["HIP_VISIBLE_DEVICES"]) == ("2,3", "0,1")
    assert (" --rocm " in "".join(job.calls), job.ends()) == (rocm, [SUCCEEDED])
