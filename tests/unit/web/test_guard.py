"""Every route and socket needs the token, the right Host and the right Origin."""

import re

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from gateway import Gateway
from gateway.web import api, guard, new_job, pages
from gateway.web.app import create_app
from gateway.web.guard import MAX_BODY

TOKEN = "the-token"
BEARER = {"authorization": f"Bearer {TOKEN}"}
ADDRESS = "127.0.0.1:8470"
TERMINAL = f"ws://{ADDRESS}/api/v1/jobs/1/terminal"
ROUTES = [
    *(
        (method, re.sub(r"\{.*?\}", "1", route.path))
        for module in (api, pages, new_job)
        for route in module.router.routes
        for method in getattr(route, "methods", ())
    ),
    ("GET", "/api/v1/openapi.json"),
    ("GET", "/static/missing.css"),
    ("GET", "/static/%2e%2e/guard.py"),
    ("POST", "/ticket"),
]


@pytest.fixture
def client():
    return TestClient(create_app(TOKEN), base_url=f"http://{ADDRESS}")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"authorization": "Bearer another"}, 401),
        ({"authorization": "Bearer "}, 401),
        ({"cookie": f"slurm_gateway_8470={TOKEN}"}, 401),
        ({"accept": "text/html"}, 401),
        (BEARER | {"host": "example.test:8470"}, 403),
        (BEARER | {"host": "127.0.0.1.example.test"}, 403),
        (BEARER | {"origin": "http://example.test"}, 403),
        (BEARER | {"origin": "http://127.0.0.1:8471"}, 403),
        (BEARER | {"origin": "http://k3f9x2qd-8888.localhost:8470"}, 403),
        (BEARER | {"origin": "null"}, 403),
        (BEARER | {"origin": "null", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "k3f9x2qd-8888.localhost:8470", "origin": "null", "sec-fetch-site": "cross-site"}, 403),
        ({"host": "k3f9x2qd-8888.localhost:8470", "origin": "null", "sec-fetch-site": "same-origin"}, 401),
        (BEARER | {"host": "k3f9x2qd-8888.localhost:8470"}, 401),
    ],
)
def test_every_route_and_socket_refuses(client, headers, status):
    assert len(ROUTES) > 30
    assert {client.request(method, path, headers=headers).status_code for method, path in ROUTES} == {status}
    with pytest.raises(WebSocketDisconnect), client.websocket_connect(TERMINAL, headers=dict(headers)):
        pass


def test_the_token_opens_routes_and_sockets(client):
    assert client.get("/api/v1/schema", headers=BEARER).json() == Gateway.schema()
    with client.websocket_connect(TERMINAL, headers=dict(BEARER)) as socket:
        assert b"No job has the id" in socket.receive_bytes()


def test_the_address_opens_one_request_and_sets_no_cookie(client):
    first = client.get(f"/api/v1/schema?token={TOKEN}")
    assert (first.status_code, first.headers.get("set-cookie")) == (200, None)
    assert "default-src 'self'" in first.headers["content-security-policy"]
    assert client.get("/api/v1/schema").status_code == 401


def test_a_ticket_opens_one_get_request_and_expires(client, monkeypatch):
    def ticket():
        return client.post("/ticket", headers=BEARER).text

    once = f"/api/v1/schema?ticket={ticket()}"
    assert [client.get(once).status_code for _ in range(2)] == [200, 401]
    assert {client.post(f"{path}?ticket={ticket()}").status_code for path in ("/ticket", "/api/v1/jobs")} == {401}
    with pytest.raises(WebSocketDisconnect), client.websocket_connect(f"{TERMINAL}?ticket={ticket()}"):
        pass
    monkeypatch.setattr(guard, "TICKET_SECONDS", -1)
    assert client.get(f"/api/v1/schema?ticket={ticket()}").status_code == 401


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_16_mb_is_refused(client, chunked):
    def post(size):
        return client.post(
            "/api/v1/jobs/x/cancel", headers=BEARER, content=iter([bytes(size)]) if chunked else bytes(size)
        )

    assert (post(MAX_BODY).status_code, post(MAX_BODY + 1).status_code) == (404, 413)


def test_pages_load_nothing_from_elsewhere(client):
    page = client.get("/jobs/none", headers=BEARER)
    assets = re.findall(r'<(?:script|link|img)[^>]* (?:src|href)="([^"]+)"', page.text)
    assert len(assets) > 5
    assert all(each.startswith("/static/") and client.get(each).is_success for each in assets)
