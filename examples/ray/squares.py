"""Squares numbers on every node."""

import socket

import ray


@ray.remote(scheduling_strategy="SPREAD")
def square(number: int) -> tuple[int, str]:
    return number**2, socket.gethostname()


ray.init()
squares, hosts = zip(*ray.get([square.remote(number) for number in range(100)]), strict=True)
print(f"the sum is {sum(squares)}, from {len(set(hosts))} nodes")
