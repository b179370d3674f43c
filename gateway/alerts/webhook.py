"""Posts JSON to a URL that is a secret, so that no message may quote it, nor any exception's text."""

import json
import os
import queue
import socket
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException, InvalidURL

TIMEOUT_SECONDS = 5.0
_NOT_A_URL = "the secret does not hold an http or https URL"


def post(url: str, body: Mapping[str, object]) -> str | None:
    """Returns why it failed, if so. A thread bounds the whole call, which a socket's timeout would not."""
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=lambda: answers.put(_post(url.strip(), body)), daemon=True).start()
    try:
        return answers.get(timeout=TIMEOUT_SECONDS)
    except queue.Empty:
        return "the receiver did not answer in time"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and the alert would pass for delivered."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(url: str, body: Mapping[str, object]) -> str | None:
    if not url.lower().startswith(("http://", "https://")):
        return _NOT_A_URL
    headers = {"Content-Type": "application/json", "User-Agent": "slurm-gateway"}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=2 * TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        error.close()
        return f"the receiver answered HTTP {error.code}"
    except (ValueError, InvalidURL):
        return _NOT_A_URL
    except (OSError, HTTPException) as error:
        return _cause(getattr(error, "reason", error))
    return None


def _cause(error: object) -> str:
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed, or the receiver's certificate is not trusted"
    if isinstance(error, socket.gaierror):
        return "the receiver's name was not found"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the receiver gave no usable answer"
