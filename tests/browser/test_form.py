import re

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import SITE, button, state, visit
from tests.cluster.test_accounting import account, set_budget  # noqa: F401

CATALOGUE = {"images": {"gone": "/no/such.sif", "toolbox": "busybox"}}


def field(page, label):
    return page.get_by_label(label, exact=True)


@pytest.mark.parametrize("site", [SITE | CATALOGUE], ids=["catalogue"])
def test_the_form_keeps_its_text_until_it_is_submitted(page, alice):
    visit(page, "/new")
    expect(page.get_by_role("button", name="toolbox")).to_contain_text("At most")
    typed = {"Name": "mine", "Image": "none", "Command": "echo precious", "Base folder": "/nowhere", "CPUs": "6"}
    for label, text in typed.items():
        field(page, label).fill(text)

    def is_all_there():
        for label, text in typed.items():
            expect(field(page, label)).to_have_value(text)

    button(page, "Submit job").click()
    expect(page.get_by_text("Nothing was submitted")).to_be_visible()
    expect(page.locator("#error-folder")).to_be_in_viewport()
    expect(page.locator("#error-resources-cpu")).to_contain_text("CPUs: ")
    page.reload()
    is_all_there()
    page.get_by_role("button", name="gone").click()
    expect(page.locator("#message")).to_contain_text("/no/such.sif")
    page.get_by_role("link", name="Back to the form").click()
    is_all_there()
    page.get_by_role("link", name="Queues").click()
    page.get_by_role("link", name="Use").last.click()
    expect(field(page, "Queue")).to_have_value("gpu")
    is_all_there()

    field(page, "Base folder").fill(str(alice.folder))
    field(page, "CPUs").fill("1")
    button(page, "Submit job").click()
    expect(state(page)).to_be_visible()
    page.get_by_role("link", name="New job").click()
    expect(page.locator("#preview")).to_contain_text("Choose an image")
    expect(field(page, "Command")).to_have_value("")


def fill(page, **texts):
    for label, text in texts.items():
        field(page, label.replace("_", " ")).fill(text)


def test_a_build_shows_from_its_first_moment_on_every_page_and_runs_once(page, alice):
    alice.wrap("apptainer", f'until [[ $* != *build* || -e {alice.folder}/go ]]; do sleep 0.2; done; exec $real "$@"')
    visit(page, "/new")
    page.get_by_text("Container", exact=True).click()
    fill(page, Name="broken", Image="busybox", Command="cat /made", Build="run: ['echo one; echo two; exit 7']")
    button(page, "Submit job").click()
    expect(state(page)).to_have_text("submitting")
    page.reload()
    expect(page.locator("#steps")).to_contain_text(re.compile("Pulling|Building"))
    page.get_by_role("link", name="Queues").click()
    expect(page.locator("#submissions")).to_contain_text("broken is being submitted")
    alice.write("go", "")
    expect(page.locator("#submissions")).to_contain_text("broken was not submitted")
    page.get_by_role("link", name="New job").click()
    fill(page, Name="another")
    page.get_by_role("link", name="broken").click()
    expect(page.locator("#error-build")).to_be_in_viewport()
    page.reload()
    expect(page.locator("#error-build")).to_be_in_viewport()
    assert re.search(r"one\n\s*two", page.locator("#error-build").inner_text())

    (alice.folder / "go").unlink()
    fill(page, Name="mended", Build=f"run: ['echo {alice.root.name} >/made']")
    button(page, "Submit job").click()
    expect(state(page)).to_have_text("submitting")
    alice.write("go", "")
    expect(state(page)).to_have_text("succeeded")
    expect(page.locator("#fact-Built")).to_contain_text(">/made")
    expect(page.locator("#submissions .notice")).to_have_count(0)
    page.get_by_role("link", name="New job").click()
    expect(field(page, "Name")).to_have_value("another")
    assert [job["name"] for job in alice.json("list")] == ["mended"]


def test_a_clone_keeps_its_parameters_and_says_when_edits_come_back(page, alice):
    alice.write("d/monday/file", "")
    fields = {"params": {"DAY": "monday", "RATE": 0.10, "DEEP": True}, "mounts": ["d/${{ DAY }}:/in"]}
    job = alice.wait(alice.submit("true", **fields))["id"]
    visit(page, f"/new?clone={job}")
    field(page, "Parameters").fill("DAY: tuesday")
    expect(page.locator("#error-params")).to_contain_text("Submit it again, with --param")
    button(page, "Submit job").click()
    expect(page.get_by_text("Nothing was submitted")).to_be_visible()
    visit(page, f"/new?clone={job}")
    expect(page.locator("#restored")).to_be_visible()
    expect(field(page, "Parameters")).to_have_value("DAY: tuesday")
    button(page, "Discard them").click()
    expect(field(page, "Parameters")).to_have_value(re.compile("DAY: monday"))
    page.reload()
    expect(field(page, "Parameters")).to_have_value(re.compile("DAY: monday"))
    expect(page.locator("#restored")).to_be_hidden()
    fill(page, Variables="DAY=tuesday")
    expect(page.locator("#error-environment")).to_contain_text("mounts")
    assert "mounts" in alice.gateway("clone", job, "--env", "DAY=tuesday", expect=2).stderr
    fill(page, Variables="RATE=0.2")
    button(page, "Submit job").click()
    expect(state(page)).to_have_text("succeeded")
    assert len(alice.json("list")) == 2


def test_the_last_choice_of_a_queue_or_a_shape_holds(page, alice):
    visit(page, "/new?queue=gpu")
    field(page, "Queue").select_option("cpu")
    fill(page, Image="none", Command="true", CPUs="3", Memory="2G")
    page.reload()
    expect(field(page, "Queue")).to_have_value("cpu")
    visit(page, "/new?queue=gpu&shape=gpu.1x")
    expect(page.locator("#sbatch")).to_contain_text("--cpus-per-task=2")
    page.get_by_role("radio", name="Custom").check()
    field(page, "Queue").select_option("cpu")
    fill(page, CPUs="3")
    expect(page.locator("#sbatch")).to_contain_text("--cpus-per-task=3")
    page.get_by_role("radio", name="gpu.1x").check()
    expect(page.locator("#sbatch")).to_contain_text("--cpus-per-task=2")
    expect(page.locator("#preview")).to_contain_text("Free in gpu")


def test_after_a_lost_answer_the_form_leads_to_the_job_that_went_through(page, alice):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    visit(page, "/new")
    fill(page, Name="once", Image="none", Command="echo first")
    page.route("**/new", lose_the_answer, times=1)
    button(page, "Submit job").click()
    expect(page.locator("#offline")).to_be_visible()
    page.reload()
    expect(page.locator("#restored")).to_be_visible()
    fill(page, Command="echo second")
    button(page, "Submit job").click()
    expect(page.locator("#went-through")).to_be_in_viewport()
    (first,) = alice.json("list")
    expect(page.locator("#went-through a")).to_have_text(first["id"])
    button(page, "Submit job").click()
    expect(state(page)).to_have_text("succeeded")
    assert alice.logs(alice.json("list")[0]["id"]) == "second\n"


def test_a_mistake_opens_its_section_and_stands_under_its_field(page, alice):
    visit(page, "/new")
    section = page.get_by_text("Registry, logs and alerts")
    section.click()
    fill(page, Name="a", sbatch_options="output: elsewhere")
    section.click()
    fill(page, Image="none", Command="true")
    expect(page.locator("#error-slurm")).to_be_visible()
    fill(page, sbatch_options="qos: gold")
    expect(page.locator("#error-slurm")).not_to_contain_text("output")
    button(page, "Submit job").click()
    expect(page.get_by_text("Nothing was submitted")).to_be_visible()
    expect(page.locator("#error-slurm")).to_contain_text("QOS")
    expect(page.locator("#error-project")).to_be_empty()


class TestWithABudget:
    @pytest.fixture
    def site(self, account):  # noqa: F811
        return {"queues": {"billed": {}}, "projects": {"lab": {"account": account}}}

    def test_a_refusal_stands_beside_its_field(self, page, alice, account):  # noqa: F811
        set_budget(alice, account, 100)
        visit(page, "/queues")
        expect(page.locator("#balances")).to_contain_text(f"Balance of {account}")
        visit(page, "/new")
        page.get_by_text("Scheduling").click()
        for label, text in {"Name": "a", "Image": "localhost:1/none", "Command": "true"}.items():
            field(page, label).fill(text)
        held = []
        page.route("**/new/preview", lambda route: held.append(route))
        with page.expect_request(lambda request: "timeout=1h" in (request.post_data or "")):
            field(page, "Time limit").fill("1h")
        button(page, "Submit job").click()
        expect(page.locator("#error-image")).to_contain_text("localhost:1/none")
        # A preview that was asked for earlier knows nothing of the refusal.
        with page.expect_request_finished(lambda request: request == held[-1].request):
            held[-1].continue_()
        page.unroute("**/new/preview")
        page.evaluate("new Promise(requestAnimationFrame)")
        assert "localhost:1/none" in page.locator("#error-image").inner_text()
        expect(page.locator("#error-image")).to_be_in_viewport()

        page.get_by_text("Scheduling").click()
        field(page, "Image").fill("none")
        field(page, "Project").fill("lab")
        expect(page.locator("#preview")).to_contain_text("Balance of")
        expect(page.locator("#error-resources-timeout")).to_be_empty()
        field(page, "Sweep").fill("A: [1, 2, 3]")
        expect(page.locator("#error-resources-timeout")).to_contain_text("more than your balance")
        button(page, "Submit job").click()
        expect(page.get_by_text("Nothing was submitted")).to_be_visible()
        expect(page.locator("#error-resources-timeout")).to_contain_text("has 100 left")
        assert alice.json("list") == []
