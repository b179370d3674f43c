"""Calls a method of the gateway on a cluster, and calls it again when the connection drops."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from gateway.errors import ClusterUnreachableError, GatewayError, InputError, Problem, log
from gateway.remote.ssh import Channel, Connection, DidNotStartError, LoginRefusedError
from gateway.remote.wire import Message, error_in, pieces_of
from gateway.site.clusters import SshCluster

PATIENCE = 60
"""A call that does not watch tries to get through again for this many seconds."""
_LONGEST_PAUSE = 15


@dataclass
class Call:
    method: str
    arguments: dict[str, Any]
    """They are read anew for each try, so that the caller can say where to go on."""
    callbacks: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    watches: bool = False
    """It changes nothing, and may last for ever. It ends with its connection, and never stops trying."""
    extras: Message = field(default_factory=dict)
    base: Path | None = None
    """The far end may ask for files from this folder."""
    before_try: Callable[[], None] = lambda: None


class InterruptedThere(KeyboardInterrupt):
    """The far end has heard of Ctrl-C in time, and cancelled what it had submitted."""


class ChannelPool:
    """Keeps the channels to one cluster. Each call takes an idle one, so threads and nested calls do not wait."""

    def __init__(self, cluster: SshCluster) -> None:
        self.name, self.connection = cluster.name, Connection(cluster)
        self._idle: list[Channel] = []
        self._has_answered = False

    def warm_up(self) -> None:
        """If a connection is open already, the far end starts while this one does."""
        with suppress(GatewayError, OSError):
            if not self._idle and self.connection.is_open():
                self._idle.append(Channel(self.connection))

    def greeting(self) -> Message:
        channel = self._take()
        self._idle.append(channel)
        return channel.greeting

    def ask(self, call: Call) -> Any:
        *_, result = self.stream(call)
        return result

    def stream(self, call: Call) -> Iterator[Any]:
        """Yields the items of a method that yields, or else its one result."""
        down_since, pause = None, 0.1
        while True:
            try:
                call.before_try()
                channel = self._take()
                if call.watches:
                    down_since, pause = None, 0.1
                yield from self._exchange(channel, call)
                return
            except LoginRefusedError:
                raise
            except ClusterUnreachableError:
                if down_since is None and self._has_answered:
                    log.info("The connection to %s has dropped. Trying again.", self.name)
                down_since = down_since or time.monotonic()
                patience = math.inf if call.watches else PATIENCE
                if not self._has_answered or time.monotonic() - down_since > patience:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _take(self) -> Channel:
        try:
            channel = self._idle.pop()
        except IndexError:
            self.connection.open()
            channel = Channel(self.connection)
        try:
            channel.greet()
        except BaseException as error:
            channel.close()
            if not (isinstance(error, DidNotStartError) and self.connection.logs_in):
                raise
            self.connection.logs_in = False
            return self._take()
        self._has_answered = True
        return channel

    def _exchange(self, channel: Channel, call: Call) -> Iterator[Any]:
        about = {"callbacks": list(call.callbacks), "watches": call.watches, "known_as": self.name}
        try:
            channel.send({"call": call.method, "arguments": call.arguments, **about, **call.extras})
            while not (message := _next_answer(channel, call)).keys() & {"result", "end", "error"}:
                yield message["item"]
        except KeyboardInterrupt:
            heard = not call.watches and _interrupt(channel, call)
            channel.close()
            raise InterruptedThere if heard else KeyboardInterrupt from None
        except BaseException:
            channel.close()
            raise
        self._idle.append(channel)
        if "error" in message:
            raise _as_local(error_in(message), message.get("base"), call.base)
        if "result" in message:
            yield message["result"]


@cache
def channels_to(cluster: SshCluster) -> ChannelPool:
    return ChannelPool(cluster)


def _next_answer(channel: Channel, call: Call) -> Message:
    """Handles the log lines, callbacks and requests for files that come before it."""
    while True:
        message = channel.receive()
        if "log" in message:
            log.log(message["level"], "%s", message["log"])
        elif "callback" in message:
            call.callbacks[message["callback"]](message["value"])
        elif "needs" in message and call.base:
            for name in message["needs"]:
                if name in call.extras["stamps"]:
                    for piece in pieces_of(name, call.base / name):
                        channel.send({"piece": piece})
            channel.send({"piece": None})
        else:
            return message


def _interrupt(channel: Channel, call: Call) -> bool:
    with suppress(GatewayError, ValueError):
        channel.send({"interrupt": True})
        return "interrupted" in _next_answer(channel, replace(call, base=None))
    return False


def _as_local(error: GatewayError, copy: str | None, base: Path | None) -> GatewayError:
    """An error in a file of the base folder names the file that the user edits."""
    if not (isinstance(error, InputError) and copy and base):
        return error
    problems: list[Problem | str] = [
        replace(each, place=each.place.replace(copy, str(base)), message=each.message.replace(copy, str(base)))
        for each in error.problems
    ]
    if any(copy in each.message for each in error.problems):
        problems.append("Only the base folder travels. Any other path has to exist on the cluster.")
    return type(error)(*problems)
