"""Squares numbers on every node."""

import socket

from dask.distributed import Client


def square(number: int) -> tuple[int, str]:
    return number**2, socket.gethostname()


with Client() as client:
    squares, hosts = zip(*client.gather(client.map(square, range(100))), strict=True)
print(f"the sum is {sum(squares)}, from {len(set(hosts))} nodes")
