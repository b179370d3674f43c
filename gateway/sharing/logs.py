"""Takes the control characters out of another user's log, by which it could take over the reader's terminal."""

import codecs
import re
from collections import defaultdict

from gateway.reporting.logs import Pieces
from gateway.store.folders import LogFile

_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def without_controls(text: str) -> str:
    return _CONTROLS.sub("", text)


def as_text(pieces: Pieces) -> Pieces:
    decoder = codecs.getincrementaldecoder("utf-8")
    decoders: dict[LogFile, codecs.IncrementalDecoder] = defaultdict(lambda: decoder("replace"))
    return ((file, without_controls(decoders[file].decode(chunk)).encode()) for file, chunk in pieces)
