"""The browser keeps the dashboard's token, and gives nothing to other servers on the same computer."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import button, state, token_of


@pytest.fixture
def neighbour():
    """Another server on loopback. Its `requests` are the headers that it has been sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_new_tabs_terminals_and_downloads_work_while_another_server_gets_no_cookie(page, alice, browser, neighbour):
    job = alice.submit("echo served | tee index.html; httpd -f -p 8211", ports=[8211])
    alice.until_file("index.html")
    tab, token = page.context.new_page(), token_of(page)
    tab.goto(f"{page.url}jobs/{job}?token=wrong", wait_until="commit")
    expect(state(tab)).to_have_text("running")
    expect(tab).to_have_url(f"{page.url}jobs/{job}")
    with tab.expect_popup() as popup:
        tab.get_by_role("link", name="Open port 8211").click()
    expect(popup.value.locator("body")).to_have_text("served")

    button(tab, "Terminal").click()
    expect(tab.get_by_role("tabpanel")).to_contain_text(re.compile(r"[$#>]\s"))
    tab.get_by_role("link", name="Logs").click()
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == "served\n"
    assert token not in download.value.url
    expect(tab.get_by_role("tab")).to_have_count(1)

    port_host = urlsplit(popup.value.url).hostname
    assert [cookie["domain"] for cookie in page.context.cookies()] == [port_host]
    hosts = ("127.0.0.1", "localhost", f"{job.rpartition('-')[2]}-8211.localhost")
    for host in hosts:
        tab.goto(f"http://{host}:{neighbour.server_port}/")
        assert tab.evaluate("localStorage.length") == 0
    assert {headers["host"].partition(":")[0] for headers in neighbour.requests} == set(hosts)
    assert [headers for headers in neighbour.requests if "cookie" in headers or token in str(headers)] == []

    with browser.new_context() as context:
        stranger = context.new_page()
        assert stranger.goto(page.url).status == 401
        expect(stranger.get_by_role("alert")).to_contain_text("This needs the token")
