"""A command on a pseudo-terminal, as a person at a keyboard would run it."""

import fcntl
import os
import re
import select
import struct
import termios
import time


class Terminal:
    def __init__(self, user, *arguments):
        self._master, slave = os.openpty()
        self.resize(24, 80)
        self._seen = ""
        self.process = user.start(
            *("setsid", "--ctty", *arguments), stdin=slave, stdout=slave, stderr=slave, env={"TERM": "xterm"}
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._master)
        self.process.wait(60)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + 90
        while not (match := re.search(pattern, self._seen)):
            assert select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0], self._seen
            self._seen += os.read(self._master, 4096).decode(errors="replace")
        self._seen = self._seen[match.end() :]
        return match
