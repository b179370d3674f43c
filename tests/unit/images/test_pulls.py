"""Against a local server that hands out tokens, as the big registries do."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gateway.errors import InputError
from gateway.images.pulls import manifest_digest
from gateway.spec.image import Source

DIGEST = "sha256:" + "ab" * 32


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        good = self.headers["Authorization"] == f"Basic {base64.b64encode(b'ana:right').decode()}"
        self.send_response(200 if good and self.path == "/token?scope=pull" else 401)
        self.end_headers()
        self.wfile.write(b'{"token": "granted"}' if good else b"")

    def do_HEAD(self):
        if self.headers["Authorization"] == "Bearer granted":
            self.send_response(200 if self.path == "/v2/app/manifests/1" else 404)
            self.send_header("Docker-Content-Digest", DIGEST)
        else:
            self.send_response(401)
            self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token",scope="pull"')
        self.end_headers()


@pytest.fixture
def ask(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        yield lambda name, login: manifest_digest(Source(f"docker://{host}/{name}", True, "lab"), login)
        server.shutdown()


def test_digest(ask):
    assert ask("app:1", "ana:right") == DIGEST


def test_without_a_password_apptainer_decides(ask):
    assert ask("app:1", None) is None


@pytest.mark.parametrize(
    ("name", "login", "message"),
    [("app:1", "ana:wrong", "refused the user name or password"), ("app:2", "ana:right", "does not exist")],
)
def test_refusals(ask, name, login, message):
    with pytest.raises(InputError, match=message):
        ask(name, login)
