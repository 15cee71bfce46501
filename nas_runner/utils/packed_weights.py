"""Store each large array of a study's archives once, since the folds and trials of one backbone all hold the same.

A packed archive lacks those bytes, and lists where they belong. They lie in the study's folder `weights`, each in a
file that is named for its hash.
"""

import hashlib
import io
import json
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_runner.errors import UsageError
from nas_runner.utils.files import atomic_write
from nas_runner.utils.model_notes import read_note

_INDEX, _REST = "packed.json", ".rest"  # an entry is renamed, so that no other reader takes it for whole
_SMALLEST_ARCHIVE, _SMALLEST_ARRAY = 2 * 10**6, 2**16  # bytes
_Index = dict[str, list[tuple[int, str]]]  # by entry, where each array goes in what is left, and its hash


def is_large(archive: Path) -> bool:
    return archive.stat().st_size >= _SMALLEST_ARCHIVE


def pack(archive: Path) -> None:
    """Pack a `.keras` file or a checkpoint that lies in one of a study's folders."""
    if not is_large(archive) or _index_of(archive):
        return
    index: _Index = {}
    with atomic_write(archive) as draft, zipfile.ZipFile(archive) as source, zipfile.ZipFile(draft, "w") as target:
        for name in source.namelist():
            content, rest, done = source.read(name), bytearray(), 0
            for start, size in _arrays_in(name, content):
                rest += content[done:start]
                index.setdefault(name, []).append((len(rest), _stored(content[start : start + size], archive)))
                done = start + size
            target.writestr(name + _REST if name in index else name, bytes(rest) + content[done:])
        target.writestr(_INDEX, json.dumps(index))


def unpack(archive: Path, whole: Path) -> None:
    index = _index_of(archive)
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(whole, "w") as target:
        for name in (name.removesuffix(_REST) for name in source.namelist() if name != _INDEX):
            rest, done = source.read(name + _REST if name in index else name), 0
            with target.open(name, "w", force_zip64=True) as entry:
                for place, digest in index.get(name, []):
                    entry.write(rest[done:place] + _fetched(digest, archive))
                    done = place
                entry.write(rest[done:])


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """Give the archive itself, or for a while a whole copy of it."""
    if not _index_of(archive):
        yield archive
        return
    with tempfile.TemporaryDirectory() as scratch:
        unpack(archive, whole := Path(scratch, archive.name))
        yield whole


def parts_of(archive: Path) -> set[Path]:
    return _parts_in(_index_of(archive), archive)


def remove_unused(folder: Path, archives: Iterable[Path]) -> None:
    """Remove nothing while an archive cannot be read, since any part may be one of its own."""
    unused = set(folder.glob("*"))
    for archive in archives if unused else ():
        try:
            with zipfile.ZipFile(archive) as source:
                index = json.loads(source.read(_INDEX)) if _INDEX in source.namelist() else {}
        except (OSError, zipfile.BadZipFile):
            return
        unused -= _parts_in(index, archive)
    for path in unused:
        path.unlink()


def _parts_in(index: _Index, archive: Path) -> set[Path]:
    return {_folder_of(archive) / digest for arrays in index.values() for _, digest in arrays}


def _index_of(archive: Path) -> _Index:
    return dict(json.loads(read_note(archive, _INDEX) or "{}"))


def _folder_of(archive: Path) -> Path:
    return archive.parents[1] / "weights"


def _arrays_in(name: str, content: bytes) -> list[tuple[int, int]]:
    """Give the start and the size of each large array's own bytes, in order."""
    found = []
    if name.endswith(".npy"):
        start = content.index(b"\n", 10) + 1  # which ends the header
        found.append((start, len(content) - start))
    elif name.endswith(".h5"):
        import h5py

        def note(_: str, part: object) -> None:
            if isinstance(part, h5py.Dataset) and (start := part.id.get_offset()):
                found.append((start, part.id.get_storage_size()))

        with h5py.File(io.BytesIO(content)) as file:
            file.visititems(note)
    return sorted(own for own in found if own[1] >= _SMALLEST_ARRAY)


def _stored(array: bytes, archive: Path) -> str:
    digest = hashlib.sha256(array).hexdigest()
    path = _folder_of(archive) / digest
    if not path.exists() or path.read_bytes() != array:  # which mends a damaged part
        with atomic_write(path) as draft:
            draft.write_bytes(array)
    return digest


def _fetched(digest: str, archive: Path) -> bytes:
    path = _folder_of(archive) / digest
    if path.is_file() and hashlib.sha256(array := path.read_bytes()).hexdigest() == digest:
        return array
    raise UsageError(f"{path} is gone or damaged, and {archive} needs it. Restore it, or use `nas-runner retrain`.")
