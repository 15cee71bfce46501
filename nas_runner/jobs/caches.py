"""List, clear and refresh what a study has cached."""

from pathlib import Path

from nas_runner.api.results import CacheEntry
from nas_runner.data.manifest import Manifest
from nas_runner.data.pipeline_cache import FROZEN_FRONT, entries_in
from nas_runner.jobs import inputs
from nas_runner.jobs.ensure_data import ensure_data
from nas_runner.jobs.runner import own_isolation
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import remove


def list_cached(stored: StoredStudy) -> list[CacheEntry]:
    manifest = Manifest.read(stored.folder.data)
    found = [(stored.folder.data, "arrays", sum(manifest.rows.values()))] if manifest and manifest.rows else []
    for path, entry in entries_in(stored.folder.cache):
        found.append((path, entry.label if entry.label == FROZEN_FRONT else f"{entry.label}()", entry.rows))
    return [
        {"study": stored.name, "holds": what, "rows": rows, "size_mb": _size(path) / 1e6, "path": str(path)}
        for path, what, rows in found
    ]


def clear(stored: StoredStudy) -> None:
    for path in (stored.folder.data, stored.folder.cache):
        remove(path)


def refresh(stored: StoredStudy) -> None:
    """Load the data again. Arrays that have changed are refused, as on resume, and the old ones are kept."""
    settings, space, origin = inputs.stored_inputs(stored)
    folder = stored.folder
    folder.create()
    with own_isolation(space.program(settings.backend, Path(origin.directory), folder.log("template"))) as isolation:
        ensure_data(settings, space, origin, folder, isolation, refresh=True)
    stored.update(settings, origin)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
