"""Keeps one Dask client at work, while others exit with answers still on their way to them."""

import subprocess
import sys

from distributed import Client

VANISH = """import distributed, os
futures = distributed.Client().map(abs, range(2000))
distributed.wait(futures[:20])
os._exit(0)"""

with Client() as client:
    workers = client.nthreads()
    for number in range(10):
        subprocess.run([sys.executable, "-c", VANISH], check=True)
        client.submit(str, number).result()
    if client.nthreads() == workers:
        print("the same workers remain")
