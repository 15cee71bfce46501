"""Tell whether the files behind a study's data have changed."""

import hashlib
from pathlib import Path
from typing import TypedDict


class Fingerprint(TypedDict):
    stamp: str  # of names, sizes and times: quick, but a copy changes it
    content: str


def fingerprint(path: Path) -> Fingerprint:
    return {"stamp": _stamp(path), "content": _content(path)}


def has_changed(path: Path, known: Fingerprint) -> bool:
    return _stamp(path) != known["stamp"] and _content(path) != known["content"]


def _files(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def _stamp(path: Path) -> str:
    stats = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in _files(path)]
    return hashlib.sha256(repr(stats).encode()).hexdigest()


def _content(path: Path) -> str:
    digest = hashlib.sha256()
    for file in _files(path):
        with file.open("rb") as content:
            digest.update(bytes(file.relative_to(path)) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()
