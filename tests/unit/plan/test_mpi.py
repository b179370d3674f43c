"""Which of srun's plugins an MPI gets. tests/cluster/test_frameworks.py runs real ones."""

import subprocess

import pytest

from gateway.store.folders import runtime

MPICH = "/usr/lib/libmpich.so.12\nlibucp.so.0 => /usr/lib/libucp.so.0"
MPICH_WITH_PMIX = "/usr/lib/libmpich.so.12\nlibpmix.so.2 => /usr/lib/libpmix.so.2"
OPEN_MPI_4 = "./solver\nlibmpi.so.40 => /usr/lib/libmpi.so.40\nlibopen-rte.so.40 => /usr/lib/libopen-rte.so.40"
OPEN_MPI_5 = "./solver\nlibmpi.so.40 => not found"
CRAY = "./solver\nlibmpi.so.12 => /opt/cray/libmpi.so.12\nlibpals.so.0 => /opt/cray/libpals.so.0"


def bash(script, *words, **variables):
    command = ["/bin/bash", "-s", "--", *words]
    return subprocess.run(command, input=f"{runtime()}\n{script}", env=variables, capture_output=True, text=True).stdout


def chosen(libraries, offered, queue="", ranks=2, step=""):
    script = """gw_ask_inside() { echo "$LIBRARIES"; }; gw_recorded() { :; }; timeout() { echo "$OFFERED"; }
        gw_cannot_launch() { echo "$1" && exit; }
        gw_workers=$2 gw_processes=1 gw_node=n1 gw_step_options=($3)
        gw_choose_mpi_plugin "$1"; echo "$gw_mpi_plugin"
    """
    return bash(script, queue, str(ranks), step, LIBRARIES=libraries, OFFERED=offered).strip()


@pytest.mark.parametrize(
    ("libraries", "offered", "queue", "plugin"),
    [
        (MPICH, "pmix pmi2", "", "pmi2"),
        (MPICH, "pmix pmi2", "pmix_v4", "pmi2"),
        (MPICH, "cray_shasta pmi2", "cray_shasta", "pmi2"),
        (MPICH_WITH_PMIX, "pmix pmi2", "pmi2", "pmix"),
        (OPEN_MPI_4, "pmix pmi2", "", "pmix"),
        (OPEN_MPI_4, "pmix pmi2", "pmi2", "pmi2"),
        (OPEN_MPI_4, "pmi2", "", "pmi2"),
        (OPEN_MPI_5, "pmix pmi2", "pmix_v4", "pmix_v4"),
        (OPEN_MPI_5, "pmix pmi2", "pmi2", "pmix"),
        (CRAY, "cray_shasta pmix pmi2", "", "cray_shasta"),
        ("", "cray_shasta pmix pmi2", "cray_shasta", "cray_shasta"),
        ("", "pmix pmi2", "", "pmix"),
        ("", "pmi2", "", "pmi2"),
    ],
)
def test_the_plugin_fits_the_mpi(libraries, offered, queue, plugin):
    assert chosen(libraries, offered, queue) == plugin


def test_with_no_plugin_that_fits_only_a_single_rank_or_the_users_own_choice_runs():
    assert chosen(OPEN_MPI_5, "pmi2", "pmi2").startswith("The MPI of ./solver needs srun's plugin pmix, which Slurm")
    assert chosen(OPEN_MPI_5, "pmi2", ranks=1) == chosen(OPEN_MPI_5, "pmi2", step="--mpi=other") == "none"


@pytest.mark.parametrize(
    ("words", "found"),
    [
        (["time", "solver", "input"], "tools/bin/solver"),
        (["source", "conda/bin/activate", "python"], "conda/lib/libmpi.so.12"),
        (["unknown"], "module/libmpi.so.40"),
    ],
)
def test_the_commands_own_mpi_is_found_first(tmp_path, words, found):
    ldd = '#!/bin/sh\ncase $1 in */solver) echo "libmpi.so.12 => not found" ;; esac'
    for name in (
        "tools/bin/ldd",
        "tools/bin/solver",
        "conda/bin/activate",
        "conda/lib/libmpi.so.12",
        "module/libmpi.so.40",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(ldd)
        (tmp_path / name).chmod(0o755)
    script = """cd "$ROOT"; /bin/sh -c "$(declare -f gw_find_mpi_inside); gw_find_mpi_inside \\"\\$@\\"" sh "$@" """
    variables = {"ROOT": tmp_path, "PATH": f"{tmp_path}/tools/bin", "LD_LIBRARY_PATH": f"{tmp_path}/module"}
    assert tmp_path / bash(script, *words, **variables).partition("\n")[0] == tmp_path / found
