import base64
import http.server
import os
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.cluster.harness import Laptop, User


@pytest.fixture(autouse=True)
def _inside_the_cluster():
    if not os.environ.get("GATEWAY_TEST_CLUSTER"):
        pytest.skip("needs the test cluster: run ./cluster-test/cluster test")


@pytest.fixture
def new_user(request):
    users = []

    def make(*arguments, **options):
        users.append(user := User(*arguments, **options))
        user.warm = True
        user.gets_busybox = not request.node.get_closest_marker("pulls")
        return user

    yield make
    for user in users:
        user.cancel_everything()


@pytest.fixture
def alice(new_user):
    return new_user("alice")


@pytest.fixture
def bob(new_user):
    return new_user("bob")


@pytest.fixture
def laptop(alice):
    alice.keep_images()
    yield (made := Laptop(alice))
    made.cut()


@pytest.fixture
def memory_limits():
    if Path("/etc/cluster/cgroups").read_text().strip() == "none":
        pytest.skip("this machine gives the cluster no memory cgroup, so limits are not enforced")


@pytest.fixture
def mirror():
    """The cluster's index behind a password, with the files that a test adds. `asked` has each path."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, body = 200, server.files.get(self.path)
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'ana:canary7').decode()}":
                status, body = 401, b""
            elif body is None:
                try:
                    with urllib.request.urlopen(f"http://packages.test{self.path}") as response:
                        body = response.read()
                except urllib.error.HTTPError as error:
                    status, body = error.code, b""
            self.send_response(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Cache-Control", "max-age=3600")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://ana:canary7@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
