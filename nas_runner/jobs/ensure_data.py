"""Load a study's data once, and on later runs make sure that it has not changed."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from nas_runner.data.manifest import Manifest
from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.data.prepare import prepare, summarise
from nas_runner.data.readers.registry import read_file, read_like, read_sample_data
from nas_runner.errors import UsageError
from nas_runner.isolation.base import Isolation, Job
from nas_runner.jobs.runner import FixedParamsResponder, require_result, run_alone
from nas_runner.jobs.watch import RunningJob
from nas_runner.protocol import DataTask, Ending
from nas_runner.settings.origin import Origin
from nas_runner.settings.settings import FILES, Settings
from nas_runner.spaces.file import SpaceFile
from nas_runner.store.folder import StudyFolder
from nas_runner.utils.files import remove

_log = logging.getLogger("nas_runner")


class Stages(Protocol):
    """Is told where a profiled load stands."""

    def mark(self, name: str) -> None: ...

    def observe(self, message: object, watch: RunningJob) -> None: ...


class DataChanged(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The data is not what the study began with: {cause}. New trials could not be compared with "
            "the old ones. Restore it, or start another study with --study NAME."
        )


def ensure_data(
    settings: Settings,
    space: SpaceFile,
    origin: Origin,
    folder: StudyFolder,
    isolation: Isolation,
    *,
    refresh: bool = False,
) -> float:
    """Leaves the data in `folder.data`, and its fingerprints in `origin`. Returns the seconds that loading took."""
    if not needs_loading(settings, space):
        return 0.0
    loader_digest = None if settings.data else space.loader_digest()
    changed = origin.changed_sources()
    if changed and not settings.data:
        raise DataChanged(f"{changed[0]} has changed")
    if refresh:
        remove(folder.cache)
    pipeline_cache(settings, space, folder).drop_stale()
    files = [path for name in FILES if (path := getattr(settings, name))]
    other_file = any(path not in origin.sources for path in files)
    cached = Manifest.read(folder.data) if origin.data_digest and not refresh else None
    if cached and not (changed or other_file) and (space.is_bundled or loader_digest == origin.loader_digest):
        return 0.0

    # Beside the cache, which must outlive a refusal.
    fresh = folder.data.with_name(".draft-new-data")
    manifest, seconds = load(settings, space, fresh, folder, isolation)
    if origin.data_digest not in (None, manifest.digest):
        remove(fresh)
        raise DataChanged(
            f"{settings.data} holds other data" if settings.data else "load_data() now returns other data"
        )
    remove(folder.data)
    fresh.rename(folder.data)
    for note in manifest.notes:
        _log.log(logging.WARNING if note.startswith("Warning: ") else logging.INFO, note.removeprefix("Warning: "))
    _log.info(f"Data: {summarise(manifest)}")
    origin.record_sources([*manifest.sources, *files])
    origin.loader_digest, origin.data_digest = loader_digest, manifest.digest
    return seconds


def needs_loading(settings: Settings, space: SpaceFile) -> bool:
    """A script may bring its own data."""
    own = space.source.is_objective or (space.source.kind == "tuner" and not space.may_define("load_data"))
    return bool(settings.data) or not own


def pipeline_cache(settings: Settings, space: SpaceFile, folder: StudyFolder) -> PipelineCache:
    return PipelineCache(folder.cache, space.loader_digest(), settings.cache)


def load(
    settings: Settings,
    space: SpaceFile,
    target: Path,
    folder: StudyFolder,
    isolation: Isolation,
    waterfall: Stages | None = None,
) -> tuple[Manifest, float]:
    began = time.perf_counter()
    mark = waterfall.mark if waterfall else lambda _: None
    if settings.data or space.is_bundled:
        notes: list[str] = []
        mark("load_data")
        options = replace(settings.data_options, scale=not space.scales_its_inputs)
        data = read_file(Path(settings.data), options, notes) if settings.data else read_sample_data(notes)
        for name, path in (("validation", settings.validation_data), ("test", settings.test_data)):
            if path:
                data.splits[name] = read_like(Path(path), data.layout, notes, labelled=True)
        mark("conversion")
        return prepare(data, target, options, notes), time.perf_counter() - began
    mark("process start")
    task = DataTask(
        space.source, target, settings.data_options, pipeline_cache(settings, space, folder), bool(waterfall)
    )
    job = Job(task, folder.log("data"), folder.stack("data"))
    result = run_alone(
        "load_data()", job, isolation, FixedParamsResponder({}, settings.seed), waterfall.observe if waterfall else None
    )[-1]
    if result.ending is Ending.ERROR:  # the user's own code is the input at fault
        raise UsageError(f"load_data() failed:\n{result.traceback}")
    require_result("load_data()", result, job)
    manifest = Manifest.read(target)
    assert manifest is not None
    return manifest, result.seconds["data"]
