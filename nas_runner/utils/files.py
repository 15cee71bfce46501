"""File writes that a kill cannot leave half done."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_runner.errors import UsageError, causes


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
    """Write a file that the user has named, as `atomic_write` does. If that fails, the user can name another."""
    try:
        with atomic_write(path) as draft:
            yield draft
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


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
