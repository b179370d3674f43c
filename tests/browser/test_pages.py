import pytest
from playwright.sync_api import expect

from tests.browser.conftest import SITE, button, token_of, visit

LONG = "a-very-long-word" * 4
TRIAL = """
echo "{\\"loss\\": $((9 - N)), \\"step\\": 1}" >> $GATEWAY_JOB_METRICS
echo $N | tee /cache/$N.txt > $GATEWAY_JOB_OUTPUT_DIR/model.pt
[ $N != 2 ] || [ -e mended ]
"""
# In the form that its manual gives for csv,noheader,nounits. A GPU in MIG mode has no figure for its use.
NVIDIA_SMI = "#!/bin/sh\nprintf '%s\\n' '0, 97, 71680' '1, [N/A], 13'\n"


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def test_a_pipeline_is_retried_and_its_results_files_and_usage_are_read(page, alice):
    trials = {"image": "busybox", "command": TRIAL, "volumes": {"cache": "/cache"}, "environment": {"WIDE": LONG}}
    jobs = [
        {"name": "prepare", "command": "true"},
        {"name": LONG[:60], "matrix": {"N": [1, 2, 3]}, "depends_on": "prepare", **trials},
        {"name": "report", "command": "true", "depends_on": LONG[:60]},
        {"name": "alarm", "command": "true", "depends_on": [{"job": "prepare", "when": "unsuccessful"}]},
    ]
    file = alice.write("p.yaml", {"name": "Größe", "defaults": {"image": "none", "project": LONG[:60]}, "jobs": jobs})
    alice.gateway("submit", file, "--wait", expect=1)
    page.get_by_role("link", name="Runs").click()
    page.get_by_label("Search runs").fill("GRÖSSE")
    page.wait_for_url("**search=*")
    page.get_by_role("link", name="Größe").click()
    button(page, "Retry").click()
    expect(page.locator("#answer")).to_be_visible()
    page.locator(".node.failed").click()
    expect(page.locator("#message")).to_contain_text("1 of 3 tasks")
    page.locator("#run").click()
    expect(page.locator("#graph")).to_be_visible()
    alice.write("mended", "")
    button(page, "Retry").click()
    expect(page.locator("#answer")).to_be_visible()
    expect(page.locator(".node.succeeded")).to_have_count(3)
    expect(page.locator("#graph")).to_contain_text("3 of 3 done")
    assert page.locator(".graph path").count() == 3
    run = page.url
    assert (
        "nothing to retry"
        in page.request.post(f"{run}/retry", headers={"authorization": f"Bearer {token_of(page)}"}).text()
    )

    page.locator(".node", has_text="3 of 3").click()
    page.get_by_role("link", name="Results").click()
    sweep = page.url.removesuffix("/results")
    page.locator("#results").get_by_role("link", name="loss").click()
    expect(page.locator("#results tbody td:first-child")).to_have_text(["2", "1", "0"])
    assert page.get_by_role("img", name="loss").first.locator(".dot").count() == 3
    page.get_by_role("link", name="Outputs").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="model.pt").last.click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("model.task-2.pt", "3\n")
    page.get_by_role("link", name="Files").first.click()
    page.get_by_role("link", name="cache").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="2.txt").click()
    assert download.value.path().read_text() == "2\n"

    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name=LONG[:60]).click()
    expect(page.locator("thead th").first).to_have_text("Day")
    page.get_by_label("From").fill("2001-01-01")
    page.get_by_label("To", exact=True).fill("2001-12-31")
    button(page, "Show").click()
    expect(page.get_by_text("Nothing has run")).to_be_visible()

    page.set_viewport_size({"width": 360, "height": 740})
    pages = [
        "/",
        "/runs",
        "/schedules",
        "/files",
        "/files/volumes/cache",
        "/queues",
        "/usage",
        f"/usage?project={LONG[:60]}",
        "/new",
    ]
    pages += [
        run,
        sweep,
        f"{sweep}?task=1",
        f"{sweep}/logs",
        f"{sweep}/results",
        sweep.replace("/jobs/", "/files/outputs/"),
    ]
    assert [address for address in pages if not visit(page, address).ok or overflows(page)] == []


@pytest.fixture
def site(alice):
    return SITE | {"apptainer": {"setup": f"PATH={alice.bin}:$PATH"}}


def test_a_running_job_shows_its_progress_and_its_gpus(page, alice):
    alice.write(alice.bin / "nvidia-smi", NVIDIA_SMI, 0o755)
    command = """echo '{"progress": 0.25, "loss": 2}' >> $GATEWAY_JOB_METRICS; sleep 999"""
    visit(page, f"/jobs/{alice.submit(command, image='none', queue='gpu', resources={'gpu': 2})}")
    expect(page.locator("#progress")).to_contain_text("25%")
    expect(page.locator("figure", has_text="GPU")).to_contain_text(["GPU 0mean 97%, peak 70G"])
