"""Squares numbers on every node."""

import socket

import ray


@ray.remote
def square(number: int) -> tuple[int, str]:
    return number**2, socket.gethostname()


ray.init()
# Left alone, one node would finish such short tasks before another had begun.
nodes = [{f"node:{node['NodeManagerAddress']}": 0.01} for node in ray.nodes()]
calls = [square.options(resources=nodes[number % len(nodes)]).remote(number) for number in range(100)]
squares, hosts = zip(*ray.get(calls), strict=True)
print(f"the sum is {sum(squares)}, from {len(set(hosts))} nodes")
