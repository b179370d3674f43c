"""What a site's own ways need of the gateway, as far as the usual cluster can show it. tests/sites has the rest."""

import csv
import json
import time
from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually, outcome
from tests.cluster.oci import write_image


@pytest.mark.core
def test_the_allocation_is_read_back_and_the_comment_reaches_the_usage_report(alice, bob):
    queue = f"q{alice.root.name}"
    for user in (alice, bob):
        user.keep_images(queues={queue: {"partition": "billed"}})
    job_ids = [user.submit("sleep 1", project="thesis") for user in (alice, bob)]
    job = alice.settled(job_ids[0])
    bob.settled(job_ids[1])
    assert (job["partition"], job["qos"], job["account"]) == ("billed", "normal", "research")
    comment = as_root("sacct", "-nPX", "-j", job["slurm_job_id"], "-o", "Comment").strip()
    assert comment.endswith(f",queue={queue},project=thesis,image={job['image_digest'][7:19]}")

    report = ("admin", "usage", "--by", "queue", "--since", "1h")
    (row,) = (each for each in alice.json(*report) if each["group"] == queue)
    assert (row["jobs"], row["users"], row["tokens"] > 0) == (2, 2, True)
    assert [queue, "2", "2"] in [cells[:3] for cells in csv.reader(alice.gateway(*report, "--csv").stdout.splitlines())]
    assert f'gateway_jobs{{queue="{queue}"}} 2\n' in alice.gateway(*report, "--prometheus").stdout


def test_the_fabrics_variables_reach_the_container_and_no_others(alice):
    setup = "export SLINGSHOT_VNIS=7 PALS_APID=8 FI_PROVIDER=cxi OTHER=9"
    alice.keep_images(apptainer={"setup": setup}, container={"pass_variables": "FI_*"})
    assert alice.output_of("echo $SLINGSHOT_VNIS $PALS_APID $FI_PROVIDER $OTHER") == "7 8 cxi\n"


def test_workers_on_a_shared_scratch_have_their_own_folders(alice):
    alice.site(paths={"scratch": str(alice.folder / "scratch")})
    meet = "touch here.$RANK; until [ -e here.0 -a -e here.1 ]; do sleep 0.1; done"
    job = alice.settled(alice.submit(f'touch "$TMPDIR/$RANK"; {meet}; ls "$TMPDIR"', image="none", workers=2))
    assert alice.logs(job["id"]) == "[0] 0\n[1] 1\n"
    assert list((alice.folder / "scratch").iterdir()) == []


def test_a_moved_state_folder_and_retention(alice):
    del alice.environment["GATEWAY_HOME"]
    alice.site(paths={"state": str(alice.root / "moved")}, jobs={"retention": "1s"})
    folder = Path(alice.settled(alice.submit("true", image="none"))["folder"])
    assert folder.parent == alice.root / "moved/jobs"
    eventually(lambda: alice.gateway("sync") and not folder.exists(), "the job to be removed")
    assert alice.json("list", "--all") == []


def test_an_ignored_variable_gets_a_warning(alice):
    result = alice.gateway("run", "--json", alice.job_file("true", image="none"), env={"SBATCH_PARTITION": "short"})
    assert "SBATCH_PARTITION=short is ignored. Set queue" in result.stderr
    assert json.loads(result.stdout)[0]["partition"] == "batch"


@pytest.mark.disruptive
def test_a_partition_that_is_down_is_named_as_the_reason(alice):
    name = alice.root.name
    as_root("scontrol", "create", f"PartitionName={name}", "Nodes=ALL", "State=DOWN", "Hidden=YES")
    try:
        job_id = alice.submit("true", image="none", queue=name)
        eventually(lambda: "partition, which is down" in alice.status(job_id)["message"], "the reason")
        as_root("scontrol", "update", f"PartitionName={name}", "State=UP")
        assert outcome(alice.settled(job_id)) == ("succeeded", None, 0)
    finally:
        alice.cancel_everything()
        as_root("scontrol", "delete", f"PartitionName={name}")


@pytest.mark.core
@pytest.mark.disruptive
def test_a_job_waits_for_a_node_that_is_out_of_service(alice):
    alice.write("hosts", "n4\n")
    hosts = f"{alice.folder}/hosts"
    only_n4 = [{"nodelist": "n4"}, {"exclude": "n[1-3]"}, {"nodelist": hosts}, {"nodefile": hosts}]
    as_root("scontrol", "update", "NodeName=n4", "State=DRAIN", "Reason=repairs")
    try:
        job_ids = [alice.submit("true", image="none", slurm=options) for options in only_n4]
        alice.submit("true", image="none", slurm=only_n4[0], resources={"cpu": 9}, expect=2)
        # The node comes back just after Slurm has said that the job fits nowhere.
        pause = f"cd {alice.folder}; echo >> asked; until [ -e back ]; do sleep 0.1; done"
        alice.wrap("sbatch", f'"$real" "$@" || {{ {pause}; exit 1; }}')
        submitting = alice.start("gateway", "submit", alice.job_file("true", image="none", slurm=only_n4[0]))
        alice.until_file("asked")
    finally:
        as_root("scontrol", "update", "NodeName=n4", "State=RESUME")
    as_root("clusterctl", "start", "n4")
    alice.write("back", "")
    job_id, said = submitting.communicate()
    assert submitting.returncode == 0, said
    assert [outcome(alice.wait(each)) for each in (*job_ids, job_id.strip())] == [("succeeded", None, 0)] * 5


@pytest.mark.disruptive
def test_a_maintenance_is_named_as_the_reason(alice):
    start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() + 1800))
    settings = (f"StartTime={start}", "Duration=60", "Users=root", "Flags=MAINT,IGNORE_JOBS", "Nodes=ALL")
    as_root("scontrol", "create", "reservation", "ReservationName=repairs", *settings)
    try:
        job_id = alice.submit("true", image="none", timeout="1h")
        eventually(lambda: "end of a maintenance" in alice.status(job_id)["message"], "the reason")
    finally:
        as_root("scontrol", "delete", "ReservationName=repairs")


def test_an_option_that_srun_does_not_know_is_named(alice):
    job = alice.wait(alice.submit("true", image="none", slurm_step={"nosuch": 1}))
    assert (job["reason"], "--nosuch" in job["message"]) == ("launch_failed", True)


def test_an_image_that_cannot_use_the_fabric_is_named_in_the_message(alice):
    alice.write("devices/mlx5_0/ports/1/state", "4: ACTIVE\n")
    alice.keep_images(apptainer={"setup": f"gw_fabric_devices={alice.folder}/devices"})
    fit = write_image(alice, {"/usr/lib/x86_64-linux-gnu/libibverbs.so.1": ""})
    jobs = [alice.submit("true", workers=2, image=image) for image in ("busybox", fit)]
    lacking, fitting = (alice.wait(job)["message"] for job in jobs)
    assert ("the image has no libibverbs, so the workers talk over TCP" in lacking, fitting) == (True, None)
