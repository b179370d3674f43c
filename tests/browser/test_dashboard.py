import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import SITE, button, state, visit
from tests.cluster.faults import Calls
from tests.cluster.harness import dashboard, eventually

MARKUP = "<img src=x onerror=alert(1)>"
ECHO_SERVER = """
import base64, hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        key = self.headers["Sec-WebSocket-Key"]
        self.send_response(101 if key else 200)
        if not key:
            body = f"{self.path}\\n{self.headers}".encode()
            self.send_header("Content-Length", len(body))
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            return self.wfile.write(body)
        digest = hashlib.sha1((key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode()).digest()
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.end_headers()
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data.upper())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8201), Handler)
open("up", "w").write("up")
server.serve_forever()
"""
TALK = """() => new Promise(done => {
    const socket = window.socket = new WebSocket(`ws://${location.host}/talk`);
    socket.onopen = () => socket.send("hello");
    socket.onmessage = event => done(event.data);
    socket.onerror = () => done("error");
})"""


def test_a_job_goes_from_the_form_to_its_logs_outputs_and_a_clone(page, alice):
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert "token" not in page.url
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_label("Image", exact=True).fill("busybox")
    page.get_by_label("Command").fill('until [ -e go ]; do sleep 0.2; done\necho "$A" | tee $GATEWAY_JOB_OUTPUT_DIR/a')
    page.get_by_label("Variables").fill(f"A={MARKUP}")
    page.get_by_label("Time limit", exact=True).fill("30m")
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_text("Nothing has run")).to_be_visible()
    page.go_back()
    expect(page.locator("#yaml")).to_contain_text("timeout: 30m")
    page.get_by_label("CPUs", exact=True).fill("6")
    expect(page.locator("#error-resources-cpu")).to_contain_text('more than queue "cpu" allows')
    button(page, "Submit job").click()
    expect(page.get_by_text("Nothing was submitted")).to_be_visible()
    expect(page.get_by_label("CPUs", exact=True)).to_be_focused()
    page.get_by_label("CPUs", exact=True).fill("2")
    expect(page.locator("#preview")).to_contain_text("6 tokens at most")
    expect(page.locator("#yaml")).to_contain_text("cpu: 2")
    expect(page.locator("#sbatch")).to_contain_text("#SBATCH --cpus-per-task=2")
    button(page, "Submit job").click()

    expect(state(page)).to_have_text("running")
    expect(page.locator("h1")).to_contain_text(MARKUP)
    alice.write("go", "")
    expect(state(page)).to_have_text("succeeded")
    with page.expect_download() as download:
        page.get_by_role("link", name="a", exact=True).click()
    assert download.value.path().read_text() == f"{MARKUP}\n"
    page.get_by_role("link", name="Logs").click()
    expect(page.get_by_label("Log", exact=True)).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Clone").click()
    expect(page.get_by_label("Time limit", exact=True)).to_have_value("30m")
    page.get_by_label("Variables").fill("A=again")
    page.get_by_role("radio", name="gpu.1x").check()
    expect(page.locator("#preview")).to_contain_text("Free in gpu")
    button(page, "Submit job").click()
    expect(state(page)).to_have_text("succeeded")
    second, first = alice.json("list")
    assert (alice.logs(second["id"]), second["queue"], first["queue"]) == ("again\n", "gpu", "cpu")


@pytest.mark.parametrize("site", [SITE | {"images": {"toolbox": "busybox"}}], ids=["catalogue"])
def test_terminals_of_a_quick_deploy_live_on_while_minimised_until_it_is_cancelled(page, alice):
    visit(page, "/new")
    page.get_by_role("button", name="toolbox").click()
    screen = page.get_by_role("tabpanel")
    for word in ("first", "second"):
        button(page, "Terminal").click()
        expect(screen).to_contain_text(re.compile(r"[$#>]\s"))
        page.keyboard.type(f"WORD={word}; echo $GATEWAY_JOB_NAME-$((6 * 7))\n")
        expect(screen).to_contain_text("toolbox-42")
    button(page, "Minimise").click()
    page.get_by_role("link", name="Queues").click()
    expect(page.get_by_text("a100 GPUs").first).to_be_visible()
    page.go_back()
    page.get_by_role("tab", name="1: toolbox").click()
    page.keyboard.type("echo is-$WORD; size=$(stty size); echo re''ady; ")
    page.keyboard.type("""while [ "$(stty size)" = "$size" ]; do sleep 0.2; done; echo re''sized\n""")
    expect(screen).to_contain_text("is-first")
    expect(screen).to_contain_text("ready")
    page.set_viewport_size({"width": 1000, "height": 900})
    expect(screen).to_contain_text("resized")
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.get_by_role("tab", name="1: toolbox")).to_be_in_viewport(ratio=0.9)
    page.keyboard.press("Control+`")
    expect(page.get_by_role("tab", name="1: toolbox")).to_be_focused()
    button(page, "Cancel").click()
    expect(state(page)).to_have_text("cancelled")
    expect(screen).to_contain_text("The shell has ended")


def test_a_port_is_private_then_public_then_closed(page, alice, browser):
    job = alice.submit(["python3", "-c", ECHO_SERVER], image="none", ports=[8201, 8202])
    alice.until_file("up")
    visit(page, f"/jobs/{job}")
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Open port 8201").click()
    app = popup.value
    expect(app.locator("body")).to_contain_text("localhost:8201")
    assert not re.search("gateway|token", app.url + app.inner_text("body"))
    assert app.evaluate(TALK) == "HELLO"
    origin = page.url.partition("/jobs")[0]
    forged = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => 0)"
    app.evaluate(forged, f"{origin}/api/v1/jobs/{job}/cancel")
    assert alice.status(job)["state"] == "running"

    with browser.new_context() as context:
        guest = context.new_page()
        assert guest.goto(app.url).status == 401
        page.locator("#port-8201-public").click()
        link = page.locator(".link").inner_text()
        assert (guest.goto(link).status, guest.evaluate(TALK)) == (200, "HELLO")
        app.goto(link)  # The owner tries it too.
        page.locator("#port-8201-private").click()
        guest.wait_for_function("socket.readyState === WebSocket.CLOSED")
        assert (guest.reload().status, app.reload().status) == (401, 200)
        page.locator("#port-8201-public").click()
        expect(page.locator(".link")).not_to_have_text(link)
        newer = page.locator(".link").inner_text()
        elsewhere = (link, newer.replace("-8201", "-8202"), f"{origin}/?token={newer.partition('=')[2]}")
        assert [guest.goto(address).status for address in elsewhere] == [401] * 3

    page.locator("#port-8201-closed").click()
    expect(page.locator("#port-8201-closed")).to_have_attribute("aria-pressed", "true")
    assert app.reload().status == 403
    app.goto(f"{origin}/jobs/{job}/ports/8202")
    expect(app.locator("body")).to_contain_text("Nothing listens on port 8202")
    with dashboard(alice) as restarted:
        page.goto(restarted.replace("/?", f"/jobs/{job}?"))
        expect(page.locator("#port-8201-closed")).to_have_attribute("aria-pressed", "true")


def test_a_task_shows_its_own_state_and_is_cancelled_alone(page, alice):
    command = r"""[ "$X" = bad ] || sleep 999; printf '\033[31mred\033[0m\n'; exit 3"""
    job = alice.submit(command, image="none", matrix={"X": ["bad", "a", "b"]})
    alice.until(job, tasks={"running": 2, "failed": 1})
    visit(page, f"/jobs/{job}")
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#tasks tbody tr")).to_have_count(1)
    page.locator("#task-0").click()
    expect(page.locator("#last-lines pre")).to_have_text("red")
    expect(state(page)).to_have_text("failed")
    expect(page.locator("main")).to_contain_text("X=bad")
    assert button(page, "Terminal").count() == 0
    assert visit(page, f"/jobs/{job}?task=3").status == 404
    visit(page, f"/jobs/{job}/logs?task=1")
    button(page, "Cancel task").click()
    expect(state(page)).to_have_text("cancelled")
    assert alice.status(job)["tasks"] == {"running": 1, "failed": 1, "cancelled": 1}
    expect(page.locator("#answer")).to_be_visible()


def test_runs_and_filters_by_keyboard_with_many_tabs_sharing_one_refresh(page, alice):
    jobs = [
        {"name": "sweep", "command": "exit $X", "matrix": {"X": [0, 0, 1]}},
        {"name": "later", "command": "true", "start_at": "now+1h"},
        {"name": "report", "command": "true", "depends_on": "later"},
    ]
    alice.gateway("submit", alice.write("p.yaml", {"defaults": {"image": "none"}, "jobs": jobs}))
    expect(page.locator(".jobs tbody tr").last).to_contain_text("2 succeeded, 1 failed")
    page.keyboard.press("/")
    page.keyboard.type("repo")
    expect(page.locator(".jobs .name")).to_have_text(["report"])
    while page.evaluate("document.activeElement.className") != "name":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.locator("#run").press("Enter")
    expect(page.locator(".node b")).to_have_text(["sweep", "later", "report"])
    assert page.locator(".graph path").count() == 1

    calls, began = Calls(alice), page.evaluate("Date.now()")
    ask = "(_, n) => fetch(`${n % 2 ? '/' : '/api/v1/jobs'}?token=${localStorage.token}`).then(answer => answer.ok)"
    assert page.evaluate(f"Promise.all([...Array(40)].map({ask}))") == [True] * 40
    assert calls.take().get("squeue", 0) <= 2 + (page.evaluate("Date.now()") - began) / 5000
    button(page, "Cancel run").click()
    expect(page.locator(".tally")).to_contain_text("2 cancelled")


def test_a_live_update_does_not_discard_a_slow_search(page, alice):
    for name in ("alpha", "beta"):
        alice.submit("true", name=name, image="none", start_at="now+1h")
    expect(page.locator(".jobs .name")).to_have_count(2)
    held = []
    page.route("**/*search=alpha*", lambda route: held.append(route), times=1)
    page.get_by_label("Search jobs").fill("alpha")
    while not held:
        page.wait_for_event("requestfinished")
    page.wait_for_event("requestfinished", lambda request: "/submissions" not in request.url)
    held[0].continue_()
    expect(page.locator(".jobs .name")).to_have_text(["alpha"])


def test_an_update_keeps_a_selection_and_a_sideways_scroll(page, alice):
    job = alice.submit("true", image="none", start_at="now+1h", matrix={name: ["wide" * 9] for name in "ABCDEFGH"})
    visit(page, f"/jobs/{job}")
    table = page.locator("#tasks .scroll")
    table.evaluate("table => table.scrollLeft = 150")
    page.locator("#fact-User").dblclick(position={"x": 8, "y": 8})
    alice.gateway("cancel", job)
    expect(state(page)).to_have_text("cancelled")
    assert (page.evaluate("`${getSelection()}`"), table.evaluate("table => table.scrollLeft")) == ("alice", 150)

    job = alice.submit("sleep 999", image="none", ports=[8203])
    visit(page, f"/jobs/{job}")
    expect(state(page)).to_have_text("running")
    page.locator("#fact-Command").dblclick(position={"x": 8, "y": 8})
    alice.gateway("cancel", job)
    expect(state(page)).to_have_text("cancelled")
    assert page.evaluate("`${getSelection()}`") == "sleep"


def test_the_dashboard_works_through_an_ssh_tunnel(browser, laptop, alice):
    job = alice.submit("echo through; sleep 999", image="none")
    # The browser is on login, so its way goes to the laptop first, and from there back through sshd.
    with dashboard(alice) as address, browser.new_context() as context:
        port = urlsplit(address).port
        tunnel = ("ssh", "-N", "-o", "ExitOnForwardFailure=yes", "-L", f"18470:127.0.0.1:{port}")
        with laptop.start(*tunnel, "-R", "18471:127.0.0.1:18470", "-S", "none", laptop.host) as ssh:
            try:
                near = address.replace(f":{port}/", f":18471/jobs/{job}/logs")
                eventually(lambda: not alice.run("curl", "--fail", near, expect=None).returncode, "the tunnel")
                page = context.new_page()
                page.goto(near)
                expect(page.get_by_label("Log", exact=True)).to_have_text("through")
                button(page, "Terminal").click()
                expect(page.get_by_role("tabpanel")).to_contain_text(re.compile(r"[$#>]\s"))
            finally:
                ssh.terminate()
        expect(page.locator("#offline")).to_contain_text("ssh tunnel")
