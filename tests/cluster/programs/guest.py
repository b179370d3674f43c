"""guest.py dask|ray HEAD ADDRESS...: connects to a test job's cluster as another user would, without its secret.

Prints each place that lets it in, and then the node's command lines.
"""

import asyncio
import ssl
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

launcher, head, *addresses = sys.argv[1:]


async def try_dask(address):
    from distributed.comm import connect

    no_key = ssl.create_default_context()
    no_key.check_hostname, no_key.verify_mode = False, ssl.CERT_NONE
    for scheme, options in (("tcp", {}), ("tls", {"ssl_context": no_key})):
        with suppress(OSError):
            await asyncio.wait_for(connect(f"{scheme}://{address}", timeout=2, **options), 5)
            print(f"let in: {scheme}://{address}")


for address in addresses:
    for path in ("/metrics", "/health", "/json/identity.json", "/api/job_agent/jobs/none/logs"):
        with suppress(Exception), urllib.request.urlopen(f"http://{address}{path}", timeout=2):
            print(f"let in: http://{address}{path}")
    if launcher == "dask":
        asyncio.run(try_dask(address))
if launcher == "ray":
    client = "import ray._raylet, sys; ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_keys(b'', None)"
    for setting in ({"RAY_AUTH_MODE": "disabled"}, {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}):
        tried = subprocess.run([sys.executable, "-c", client, head], env=setting, capture_output=True, check=False)
        if b"AuthenticationError" not in tried.stderr:
            print(f"let in: {setting} {tried.stderr!r}")
for file in Path("/proc").glob("[0-9]*/cmdline"):
    with suppress(OSError):
        print(file.read_text().replace("\0", " "))
