"""Runs the installed `gateway` in a fork of a process that has done the imports, which are most of a command's time.

The file is both ends: a test imports it, and each user's server is this file run as a script.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache


@cache
def _server_of(account):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        subprocess.Popen(
            [sys.executable, "-I", __file__],
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
            cwd="/",
            env={"PYDANTIC_DISABLE_PLUGINS": "__all__"},
            stdin=theirs,
        )
    return ours


def run(account, arguments, cwd, environment, stdin="", seconds=280):
    words = ["gateway", *map(str, arguments)]
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
        streams = [stack.enter_context(tempfile.TemporaryFile("a+")) for _ in range(3)]
        streams[0].write(stdin)
        streams[0].seek(0)
        request = json.dumps([words, str(cwd), environment]).encode()
        socket.send_fds(_server_of(account), [request], [each.fileno() for each in (theirs, *streams)])
        ours.settimeout(seconds)
        pid = int(ours.recv(16))
        try:
            status = int(ours.recv(16))
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        for stream in streams:
            stream.seek(0)
        return subprocess.CompletedProcess(words, status, streams[1].read(), streams[2].read())


def _import_the_gateway():
    import gc
    import importlib
    import pkgutil

    import gateway

    for module in pkgutil.walk_packages(gateway.__path__, "gateway."):
        if not any(part in module.name for part in ("__main__", ".web", "pyslurm")):
            importlib.import_module(module.name)
    for model in ("JobSpec", "JobSettings"):
        getattr(sys.modules["gateway.spec.job"], model).model_rebuild()
    sys.modules["sqlalchemy.orm"].configure_mappers()
    gc.freeze()


def _await_request():
    """Returns in a new process for each request. The server ends with the tests."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, files, _, _ = socket.recv_fds(requests, 200_000, 4)
        if not request:
            sys.exit()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.close()
            return json.loads(request), files
        for file in files:
            os.close(file)


def _serve():
    _import_the_gateway()
    (sys.argv, cwd, environment), (answer, *streams) = _await_request()
    if pid := os.fork():
        os.write(answer, b"%d" % pid)
        os.write(answer, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(answer)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.update(environment)
    sys.modules["gateway.cli"].main()


if __name__ == "__main__":
    _serve()
