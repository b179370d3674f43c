"""Reads a word from another process's memory, as py-spy, UCX and CUDA IPC do. With no argument, it offers one too."""

import ctypes
import os
import sys
import time
from pathlib import Path


def read(rank):
    while not (offer := Path(f"/tmp/offer.{rank}")).exists():
        time.sleep(0.05)
    pid, address = offer.read_text().split()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(int(address))
        print(memory.read(6).decode(), flush=True)


if sys.argv[1:]:
    read(sys.argv[1])
else:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    word = ctypes.create_string_buffer(b"rank %d" % rank)
    Path(f"/tmp/new.{rank}").write_text(f"{os.getpid()} {ctypes.addressof(word)}")
    Path(f"/tmp/new.{rank}").rename(f"/tmp/offer.{rank}")
    read((rank + 1) % ranks)
    while not Path("go").exists():
        time.sleep(0.05)
