"""Keep what pipelines and frozen fronts have produced, for all trials of a study. A folder holds each entry."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np

from nas_runner.utils.files import atomic_write, remove
from nas_runner.utils.stored import from_stored, to_stored

FROZEN_FRONT = "a frozen front"
_DESCRIPTION = "entry.json"


@dataclass(frozen=True)
class Entry:
    label: str  # the function that asked for it, or `FROZEN_FRONT`
    rows: int
    layout: object  # the element's structure with a file name for each tensor; None if saved by `Dataset.save`
    batch_size: int | None  # if the pipeline gave batches, which are stored as rows
    shuffled: bool


@dataclass(frozen=True)
class PipelineCache:
    folder: Path
    code: str  # a digest of the code that loads the data
    whole_splits: bool  # --cache

    def has(self, key: str) -> bool:
        return (self._path(key) / _DESCRIPTION).exists()

    def get(self, key: str, fill: Callable[[Path], Entry]) -> tuple[Path, Entry]:
        """Give an entry, and fill it first if need be. Another worker waits meanwhile, and a kill leaves no half."""
        path = self._path(key)
        if not self.has(key):
            with filelock.FileLock(self.folder / ".locks" / path.name):
                if not self.has(key):
                    with atomic_write(path) as draft:
                        draft.mkdir()
                        (draft / _DESCRIPTION).write_text(json.dumps(to_stored(fill(draft))))
        return path, _read(path)

    def drop_stale(self) -> None:
        """Remove the entries that other code made, and those that are damaged."""
        for path in self.folder.glob("*"):
            if not path.name.startswith(self.code[:12]) or not _is_whole(path):
                remove(path)

    def _path(self, key: str) -> Path:
        return self.folder / f"{self.code[:12]}-{key}"


def entries_in(folder: Path) -> list[tuple[Path, Entry]]:
    return [(file.parent, _read(file.parent)) for file in sorted(folder.glob(f"[!.]*/{_DESCRIPTION}"))]


def _is_whole(path: Path) -> bool:
    try:
        layout = _read(path).layout
        for name in re.findall(r'"([^"]+\.npy)"', json.dumps(layout)):
            np.load(path / name, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


def _read(path: Path) -> Entry:
    return from_stored(Entry, json.loads((path / _DESCRIPTION).read_text()))
