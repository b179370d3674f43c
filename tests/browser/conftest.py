"""Real Chromium against `gateway ui`, which runs as alice on the test cluster."""

import os

import pytest

from tests.cluster.conftest import alice, bob, laptop, new_user  # noqa: F401
from tests.cluster.harness import dashboard

CHROMIUM = "/src/cluster-test/inside/bin/chromium"
SITE = {
    "default_queue": "cpu",
    "queues": {
        "cpu": {"partition": "batch", "limits": {"cpu": 4}, "rates": {"cpu": 6}},
        "gpu": {"partition": "billed", "gpu_type": "a100"},
    },
    "shapes": {"gpu.1x": {"queue": "gpu", "cpu": 2, "memory": "1G", "gpu": 1}},
}


def state(page):
    return page.locator("h1 .state")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def token_of(page):
    return page.evaluate("localStorage.token")


def visit(page, address):
    """Loads a page in one step. Without the token, the page that signs in would come first."""
    return page.goto(f"{address}{'&' if '?' in address else '?'}token={token_of(page)}")


@pytest.fixture(scope="session")
def browser():
    if not os.environ.get("GATEWAY_TEST_IMAGE_BROWSER"):
        pytest.skip("needs the test cluster with its browser: run ./cluster-test/cluster test tests/browser")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def site():
    return SITE


@pytest.fixture
def page(browser, alice, site):  # noqa: F811
    alice.site(**site)
    with dashboard(alice) as address, browser.new_context(base_url=address.partition("/?")[0]) as context:
        context.set_default_timeout(60_000)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(address)
        yield page
        assert faults == []
