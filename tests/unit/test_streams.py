"""Ports and terminals of a job, with a shell script that stands in for srun."""

import asyncio
import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from gateway import InputError
from gateway.interactive import streams
from gateway.interactive.entrance import Entrance, execute
from gateway.util.sockets import admits, listen_on_loopback
from gateway.web.ports import relay


def entrance_to(script):
    return Entrance("a", ["/bin/sh", "-c", script], Path("job.sbatch"), {"PATH": "/usr/bin:/bin"})


def test_only_a_port_that_was_not_chosen_gives_way_to_another():
    with listen_on_loopback(0) as taken:
        port = taken.getsockname()[1]
        with listen_on_loopback(None, port) as other:
            assert other.getsockname()[1] != port
        with pytest.raises(InputError, match=f"Port {port} cannot be used"):
            listen_on_loopback(port)


def test_only_this_users_connection_is_admitted(monkeypatch):
    with listen_on_loopback(0) as listener, socket.create_connection(listener.getsockname()) as client:
        assert admits(client.getsockname(), listener.getsockname())
        monkeypatch.setattr(os, "getuid", lambda: -1)
        assert not admits(client.getsockname(), listener.getsockname())


def test_a_port_is_forwarded_until_the_job_ends(monkeypatch):
    ports, answers = [], []

    def ask_once(*_, **__):
        with socket.create_connection(("127.0.0.1", ports[0]), timeout=30) as client:
            client.sendall(b"ping\n")
            answers.append(client.recv(100))

    monkeypatch.setattr(streams, "refresh", ask_once)
    context = SimpleNamespace(load=lambda ids: [SimpleNamespace(has_ended=True)])
    entrance = entrance_to("echo prolog; echo connected; exec cat")
    streams.forward_port(context, lambda: entrance, 80, 0, ports.append)
    assert answers == [b"ping\n"]
    with pytest.raises(InputError, match="is not a port"):
        streams.forward_port(context, lambda: entrance, 65536, 0, ports.append)


def test_a_terminal_takes_its_size_and_keys_from_the_browser():
    entrance = entrance_to('read -r word; echo "$word" $(stty size)')

    async def session():
        typed, shown = asyncio.Queue(), asyncio.Queue()
        typed.put_nowait({"type": "websocket.receive", "text": '{"rows": 30, "columns": 100}'})
        typed.put_nowait({"type": "websocket.receive", "bytes": b"hello\n"})
        async with asyncio.timeout(30), streams.open_terminal(lambda: entrance, 24, 80) as terminal:
            await relay(SimpleNamespace(receive=typed.get, send_bytes=shown.put), terminal)
        return shown.get_nowait()

    assert asyncio.run(session()) == b"hello 30 100\n"


@pytest.mark.parametrize(("command", "words"), [("a | b", "/bin/sh,-c,a | b,"), (["a", "b c"], "a,b c,"), ("", ",")])
def test_only_a_command_given_as_text_goes_through_a_shell(monkeypatch, capfd, command, words):
    srun = entrance_to('shift 4; printf %s, "$@"; exit 3')
    monkeypatch.setattr("gateway.interactive.entrance.find_entrance", lambda *_: srun)
    assert execute(None, "a", 0, None, command) == 3
    assert capfd.readouterr().out == words
