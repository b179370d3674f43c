"""The dashboard says what the command line knows."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import button, state, visit
from tests.cluster import faults

SNAPSHOT = """
cd $GATEWAY_JOB_OUTPUT_DIR; mkdir -p hub/blobs hub/snapshot; echo weights >hub/blobs/3f; cd hub/snapshot
ln -s ../blobs/3f model.bin; ln -s closed link; touch closed; chmod 0 closed
"""
CURVES = """for step in $(seq $((N + 2))); do
  echo "{\\"step\\": $step, $(printf '"m%d": 1, ' 1 2 3 4 5 6 7) \\"m8\\": $step}"
done | tee $GATEWAY_JOB_METRICS >/output/log; echo ran $N"""


def test_each_worker_has_its_own_metrics_and_a_late_cancel_says_so(page, alice):
    command = """printf '{"loss": 1}\\n{"loss": %s}\\n' $([ $RANK = 0 ] && echo NaN || echo 7) >>$GATEWAY_JOB_METRICS
    until [ -e go ]; do sleep 0.2; done"""
    job = alice.submit(command, image="none", workers=2)
    visit(page, f"/jobs/{job}")
    loss = page.locator("figure", has_text="loss")
    expect(loss).to_contain_text("last not a number")
    page.get_by_role("link", name="Worker 1").click()
    expect(loss).to_contain_text("last 7")
    expect(state(page)).to_have_text("running")
    page.route(
        "**/jobs/*", lambda route: route.abort() if "poll" in route.request.headers.values() else route.continue_()
    )
    alice.write("go", "")
    alice.wait(job)
    button(page, "Cancel").click()
    expect(page.locator("#answer")).to_contain_text("Nothing was cancelled")
    expect(state(page)).to_have_text("succeeded")


def test_a_folder_of_links_comes_down_with_its_files_and_names_what_is_left_out(page, alice):
    job = alice.wait(alice.submit(SNAPSHOT, image="none"))["id"]
    visit(page, f"/files/outputs/{job}/hub/snapshot")
    expect(page.locator("#message")).to_contain_text("LEFT-OUT.txt")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download all").click()
    with tarfile.open(download.value.path()) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    assert files == {
        "snapshot/model.bin": b"weights\n",
        "snapshot.LEFT-OUT.txt": b"snapshot/closed: You may not read it\nsnapshot/link: You may not read it\n",
    }


def test_a_reused_sweep_has_its_logs_results_and_published_files(page, alice):
    output = {"name": "log", "path": "/output/log", "publish": "results/${{ N }}.log"}
    fields = {"matrix": {"N": {"range": [0, 14]}}, "pack": True, "reuse": {"watch": []}, "outputs": [output]}
    first, again = (alice.wait(alice.submit(CURVES, **fields))["id"] for _ in range(2))
    visit(page, f"/jobs/{again}")
    expect(page.locator("#tiles")).to_contain_text("14 reused")
    page.locator("#logs-3").click()
    expect(page.get_by_label("Log", exact=True)).to_have_text("ran 3")
    page.get_by_role("link", name="Results").click()
    expect(page.locator("#metrics")).to_contain_text("6 of 9 metrics")
    expect(page.locator("#drawn")).to_contain_text("12 of 14 tasks")
    page.locator("#result-13").get_by_role("link", name="Draw").click()
    expect(page.locator("#drawn")).to_contain_text("13 of 14 tasks")
    page.locator("#metrics").get_by_role("link", name="m8").click()
    expect(page.locator("figure", has_text="m8 as it went")).to_contain_text(["step 115"])
    page.get_by_role("link", name="Outputs").click()
    expect(page.get_by_text("of task 13")).to_be_visible()
    page.get_by_role("link", name="Files").first.click()
    page.get_by_role("link", name="Published files").click()
    page.get_by_role("link", name="results/13.log").click()
    expect(page.locator("#message")).to_contain_text("It is as it was published")
    expect(page.locator(".step")).to_contain_text("N=13")
    page.get_by_role("link", name=f"{first}/13").click()
    expect(page.locator("h1")).to_contain_text("task 13")


def test_a_schedule_shows_its_slots_and_their_runs(page, alice):
    jobs = [
        {"name": "load", "command": "[ $DAY != 2020-01-02 ]"},
        {"name": "alarm", "command": "true", "depends_on": [{"job": "load", "when": "unsuccessful"}]},
    ]
    file = {"name": "nightly", "schedule": "0 2 * * *", "params": {"DAY": "${{ schedule.date }}"}, "jobs": jobs}
    alice.gateway("schedule", "add", alice.write("p.yaml", file | {"defaults": {"image": "none"}}), "--no-install")
    alice.gateway("schedule", "backfill", "nightly", "--from=2020-01-01", "--to=2020-01-02", "--wait", expect=1)
    page.get_by_role("link", name="Schedules").click()
    expect(page.locator(".schedule tbody tr")).to_contain_text(["2020-01-02 02:00failed", "2020-01-01 02:00succeeded"])
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    page.locator(".schedule tbody a").last.click()
    expect(state(page)).to_have_text("succeeded")
    expect(page.locator(".tally .state")).to_have_text(["1 succeeded", "1 skipped"])
    expect(page.locator(".node.skipped")).to_contain_text("alarm")
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="Failed").click()
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    expect(page.locator(".runs tbody tr")).to_contain_text("DAY=2020-01-02")
    expect(page.locator(".runs tbody tr")).to_contain_text("at load")

    page.get_by_role("link", name="nightly").click()
    page.locator(".node.failed").click()
    expect(page.locator("h1")).to_contain_text("load")
    old = page.url
    button(page, "Retry").click()
    page.locator("#retries").click()
    expect(page.locator("#replaced-by")).to_be_visible()
    assert (page.url, button(page, "Retry").count()) == (old, 0)


def test_a_packed_task_offers_no_terminal(page, alice):
    job = alice.submit("sleep 999", image="none", matrix={"N": [1]}, pack=True)
    visit(page, f"/jobs/{job}?task=0")
    expect(state(page)).to_have_text("running")
    assert button(page, "Terminal").count() == 0


def test_with_the_controller_down_pages_show_the_last_that_is_known(page, alice):
    job = alice.submit("true", image="none", start_at="now+1h")
    for command in ("squeue", "scontrol", "sinfo", "sbatch", "scancel"):
        alice.wrap(
            command, f"echo '{command}: error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
        )
    for address in ("/", "/runs", f"/jobs/{job}"):
        visit(page, address)
        expect(page.locator("#stale")).to_contain_text("Unable to contact slurm controller")
    expect(state(page)).to_have_text("queued")
    assert [visit(page, address).status for address in ("/new", "/usage", "/schedules", "/queues")] == [200] * 4
    expect(page.get_by_text("Slurm did not say what is free").first).to_be_visible()


def test_a_lost_job_says_so_and_can_be_retried(page, alice):
    job = alice.submit("true", image="none", start_at="now+1h")
    faults.without_accounting(alice)
    alice.wrap("squeue", f'"$real" "$@" | grep -v {job}; true')
    visit(page, f"/jobs/{job}")
    expect(state(page)).to_have_text("lost")
    expect(page.locator("#message")).to_have_text(alice.status(job)["message"])
    expect(button(page, "Retry")).to_be_visible()
    page.get_by_role("link", name="Jobs", exact=True).click()
    page.get_by_role("link", name="Lost 1").click()
    expect(page.locator(f"#row-{job}")).to_contain_text("lost")


@pytest.mark.parametrize("site", [{"queues": {"batch": {"limits": {"gpu": 0}}, "billed": {}}}], ids=["no GPUs"])
def test_a_queue_that_allows_no_gpus_shows_none_as_free(page):
    visit(page, "/queues")
    expect(page.locator(".capacity")).to_contain_text(["CPUs", "GPUs"])
    expect(page.locator(".capacity").first).not_to_contain_text("GPUs")


def test_pale_text_is_dark_enough_for_the_light_theme(page, alice):
    job = alice.wait(alice.submit(r"printf '\033[38;2;250;250;250mpale\033[38;5;230m too\n'", image="none"))["id"]
    visit(page, f"/jobs/{job}/logs")
    expect(page.locator("log-view pre span")).to_have_count(2)
    colours = page.locator("log-view pre span").evaluate_all("all => all.map(each => getComputedStyle(each).color)")
    assert [colour.split()[0] for colour in colours] == ["oklch(0.5"] * 2
