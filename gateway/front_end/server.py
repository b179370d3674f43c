"""`gateway serve`, the far end: answers the calls that come over ssh, one after another."""

import base64
import json
import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any

from gateway import __version__
from gateway.errors import GatewayError, log
from gateway.front_end.gateway import FrontEndGateway
from gateway.remote.projects import note_code, updated_copy
from gateway.remote.wire import MARK, PROTOCOL, Message, Piece, as_line, error_as_message, read_message
from gateway.util.files import plain_storage_errors

# A connection may die unnoticed, and the next try waits for the folder that this one holds.
_SILENCE_IN_AN_UPLOAD = 45

Methods = Mapping[str, Callable[..., Any]]


class Server(logging.Handler):
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], more_methods: Methods) -> None:
        super().__init__()
        self._incoming, self._outgoing, self._more_methods = incoming, outgoing, more_methods
        self._messages: queue.Queue[Message | None] = queue.Queue(maxsize=16)
        self._call: Message = {}
        self._hung_up = threading.Event()
        self._sending = threading.RLock()
        self._gateway: FrontEndGateway | None = None

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._send({"protocol": PROTOCOL, "version": __version__})
        try:
            while call := self._messages.get():
                if "call" in call:  # Not the rest of an upload that has failed.
                    self._send(self._answer(call))
        except KeyboardInterrupt:
            self._send({"interrupted": bool(self._call)})

    def emit(self, record: logging.LogRecord) -> None:
        self._send({"log": record.getMessage(), "level": record.levelno})

    def _listen(self) -> None:
        """A call that changes something goes on to its end when the connection drops, and one that watches does not."""
        with suppress(OSError, ValueError):
            while message := read_message(self._incoming):
                if "interrupt" in message:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                else:
                    self._messages.put(message)
        self._hung_up.set()
        if self._call.get("watches"):
            os.kill(os.getpid(), signal.SIGTERM)
        self._messages.put(None)

    def _send(self, message: Message) -> None:
        with self._sending:
            try:
                self._outgoing.write(as_line(message))
                self._outgoing.flush()
            except OSError:
                self._hung_up.set()

    def _answer(self, call: Message) -> Message:
        self._call, base = call, None
        if call.get("watches") and self._hung_up.is_set():
            sys.exit()
        try:
            with plain_storage_errors(), ExitStack() as held:
                self._gateway = FrontEndGateway.for_caller(call["known_as"], call.get("defaults"), self._gateway)
                arguments = call["arguments"] | {name: partial(self._call_back, name, []) for name in call["callbacks"]}
                if "stamps" in call:
                    copy = updated_copy(self._gateway.projects_dir, call["origin"], call["stamps"], self._fetch)
                    arguments["base"] = base = held.enter_context(copy)
                    note_code(base, call["code"], call["described"])
                method = self._more_methods.get(call["call"]) or getattr(self._gateway, call["call"])
                result = method(**arguments)
                if not isinstance(result, Iterator):
                    return {"result": result}
                for item in result:
                    self._send({"item": item})
                    if self._hung_up.is_set():
                        break
                return {"end": True}
        except GatewayError as error:
            return error_as_message(error) | {"base": base}
        except Exception as error:  # The caller would take a crash for a dropped connection, and try for ever.
            return error_as_message(GatewayError(f"The gateway on the cluster has failed with {error!r}. Report it."))
        finally:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                self._call = {}

    def _call_back(self, name: str, last: list[Any], value: Any) -> None:
        if last != [value]:
            last[:] = [value]
            self._send({"callback": name, "value": value})

    def _fetch(self, names: list[str]) -> Iterator[Piece]:
        if not names:
            return
        self._send({"needs": names})
        with suppress(queue.Empty):
            while message := self._messages.get(timeout=_SILENCE_IN_AN_UPLOAD):
                if message["piece"] is None:
                    return
                yield message["piece"]
        sys.exit()


def receive_command(coded: str) -> list[str]:
    """Returns the words of a command that has come over ssh, and marks where its output starts."""
    for descriptor in (1, 2):
        if not os.isatty(descriptor):
            os.write(descriptor, MARK + b"\n")
    return list(json.loads(base64.b16decode(coded)))


def serve(more_methods: Methods) -> None:
    """Takes the standard streams for itself, so that no program that it starts can read or write them."""
    with suppress(OSError), open(os.dup(1), "wb") as outgoing, open(os.devnull, "r+b") as nothing:
        server = Server(open(os.dup(0), "rb"), outgoing, more_methods)  # noqa: SIM115 - A thread reads it to the end.
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)
        log.handlers, log.propagate = [server], False
        log.setLevel(logging.INFO)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        server.run()
