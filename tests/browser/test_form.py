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
    expect(page.locator("#deploy-refusal")).to_contain_text("gone was not started")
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


class TestWithABudget:
    @pytest.fixture
    def site(self, account):  # noqa: F811
        return {"queues": {"billed": {}}, "projects": {"lab": {"account": account}}}

    def test_a_refusal_stands_beside_its_field(self, page, alice, account):  # noqa: F811
        set_budget(alice, account, 100)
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
