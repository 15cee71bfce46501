"""File writes that a kill cannot leave half done."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_runner.errors import UsageError, causes

FROM_PYTHON = "<python>"  # the folder of files that stand for a caller's objects


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give a draft path to write a file or folder at, and move it to `path` once it is whole."""
    draft = path.with_name(f".draft-{path.name}")  # Keras insists on the suffix
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        if draft.is_dir():
            remove(path)
        else:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        remove(draft)


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Write a file that the user has named. A link is followed, a pipe is written to, and a file keeps its mode."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            with tempfile.TemporaryDirectory() as scratch:
                yield (draft := Path(scratch, path.name))
                _write_through(path, draft.read_bytes())
            return
        with atomic_write(path.resolve()) as draft:
            if path.is_file():
                draft.touch(0o600)
            yield draft
            if path.is_file():
                shutil.copymode(path, draft)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a folder for the files that stand in for what a Python caller gives.

    An error then names a file alone, since its path would mean nothing.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, FROM_PYTHON)
        try:
            yield folder
        except UsageError as error:
            message = str(error)
            for inner in folder.glob("*"):
                message = message.replace(f"{inner}/", "")
            error.args = (message,)
            raise


def _write_through(path: Path, content: bytes) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)  # or a pipe that no one reads would hang for ever
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        raise UsageError(f"{path} is a pipe that no program reads. Start its reader first, or name a file.") from None
    os.set_blocking(descriptor, True)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def files_in(path: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """List a folder's files in order, or give a file itself. Links are followed, unless they lead in a circle."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    if (real := path.resolve()) in above:
        return []
    return [file for entry in sorted(path.iterdir()) for file in files_in(entry, above | {real})]


def changed_files(paths: Iterable[Path], seen: dict[Path, int]) -> Iterator[Path]:
    """Yield the files that were written since `seen` last noted them."""
    for path in paths:
        try:
            stamp = path.stat().st_mtime_ns
        except FileNotFoundError:
            continue
        if seen.get(path) != stamp:
            seen[path] = stamp
            yield path


def is_disk_full(error: BaseException | None) -> bool:
    return any(
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        or any(words in str(cause) for words in ("disk is full", "No space left on device", "File too large"))
        for cause in causes(error)
    )
