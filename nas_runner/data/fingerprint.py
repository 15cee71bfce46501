"""Tell whether the files behind a study's data have changed."""

import hashlib
import os
from pathlib import Path
from typing import TypedDict

from nas_runner.utils.files import files_in

# Of a larger file, evenly spaced blocks are read.
_MOST_BYTES_READ_WHOLE = 8 * 10**9
_BLOCKS, _BLOCK_BYTES = 4096, 2**16


class Fingerprint(TypedDict):
    stamp: str  # of names, sizes and times: quick, but a copy changes it
    content: str


def fingerprint(path: Path) -> Fingerprint:
    return {"stamp": _stamp(path), "content": content_digest(path)}


def has_changed(path: Path, known: Fingerprint) -> bool:
    return _stamp(path) != known["stamp"] and content_digest(path) != known["content"]


def _stamp(path: Path) -> str:
    found = {str(file): file.stat() for file in files_in(path)}
    stats = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found.items()]
    return hashlib.sha256(repr(stats).encode()).hexdigest()


def content_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in files_in(path):
        digest.update(bytes(file.relative_to(path)) + _file_digest(file))
    return digest.hexdigest()


def _file_digest(file: Path) -> bytes:
    size = file.stat().st_size
    with file.open("rb") as content:
        if size <= _MOST_BYTES_READ_WHOLE:
            return hashlib.file_digest(content, "sha256").digest()
        digest = hashlib.sha256(b"%d" % size)
        for block in range(_BLOCKS):
            digest.update(os.pread(content.fileno(), _BLOCK_BYTES, block * (size - _BLOCK_BYTES) // (_BLOCKS - 1)))
        return digest.digest()
