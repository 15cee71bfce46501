"""Load a study's data once, and on later runs make sure that it has not changed."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from nas_runner.data.dataset import Dataset
from nas_runner.data.encoders import vocabulary_of
from nas_runner.data.manifest import Manifest, map_arrays
from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.data.pixels import decoding_into
from nas_runner.data.prepare import prepare
from nas_runner.data.remarks import summarise
from nas_runner.data.sources import from_options
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.jobs.isolation.base import Isolation, Job
from nas_runner.jobs.protocol import DataTask, Ending
from nas_runner.jobs.runner import PendingJob, RunJob, runner_in
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.scaling import scale_for_models
from nas_runner.jobs.slots import side_slot
from nas_runner.options.backends import require_text
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.utils.files import remove
from nas_runner.utils.words import log_notes

_IMBALANCE = 5  # times as many rows in the commonest class as in the rarest
_log = logging.getLogger("nas_runner")


class Stages(Protocol):
    """Follows the stages of a load that is profiled."""

    def mark(self, name: str) -> None: ...

    def observe(self, message: object, running: RunningJob) -> None: ...


class DataChanged(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The data is not what the study began with: {cause}. New trials could not be compared with "
            "the old ones. Restore it, or start another study with --study NAME. To fit the study's answer to the new "
            "data with no search, use `nas-runner retrain STUDY --data FILE`."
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
    """Leave the data in `folder.data` and its fingerprints in `origin`, and return the seconds that loading took."""
    if not needs_loading(settings, space):
        return 0.0
    loader_digest = None if settings.data else space.loader_digest()
    changed = origin.changed_sources()
    stored = Manifest.read(folder.data) if changed else None
    # Arrays can be loaded again and compared, but what a pipeline gives cannot.
    if changed and not settings.data and not (stored and all(isinstance(own, Split) for own in stored.splits.values())):
        raise DataChanged(f"{changed[0]} has changed")
    if refresh:
        remove(folder.cache)
    pipeline_cache(settings, space, folder).drop_stale()
    files = settings.files.values()
    other_file = any(path not in origin.sources for path in files)
    cached = Manifest.read_whole(folder.data) if origin.data_digest and not refresh else None
    if cached and not (changed or other_file) and (space.is_bundled or loader_digest == origin.loader_digest):
        return 0.0

    # Load into a draft, so that the study's copy survives if the new data is refused.
    fresh = folder.data.with_name(".draft-new-data")
    manifest, seconds = load(settings, space, origin, fresh, folder, runner_in(isolation))
    if manifest is None:
        return 0.0
    if origin.data_digest not in (None, manifest.digest):
        remove(fresh)
        cause = f"{changed[0]} has changed" if changed else "load_data() now returns other data"
        raise DataChanged(f"{settings.data} holds other data" if settings.data else cause)
    remove(folder.data)
    fresh.rename(folder.data)
    train = manifest.splits.get("train")
    if isinstance(train, Split) and any(array.dtype.kind in "US" for array in map_arrays(folder.data, train).leaves):
        require_text(settings.backend, "The data holds")
    log_notes(manifest.notes)
    _log.info(f"Data: {summarise(manifest)}")
    _warn_of_imbalance(manifest, settings)
    origin.record_sources([*manifest.sources, *files])
    origin.loader_digest, origin.data_digest = loader_digest, manifest.digest
    return seconds


def _warn_of_imbalance(manifest: Manifest, settings: Settings) -> None:
    target = manifest.targets
    is_handled = settings.class_weight or settings.weight or settings.metric[0] not in ("val_loss", "val_accuracy")
    if is_handled or not (isinstance(target, Target) and target.classes and target.usual):
        return
    shares = {label: share for label, share in zip(target.classes, target.usual, strict=False) if share}
    rarest = min(shares, key=shares.__getitem__)
    if shares[rarest] * _IMBALANCE < max(shares.values()):
        _log.warning(
            f"The classes are imbalanced: only {shares[rarest]:.1%} of the rows are '{rarest}', so a model that seldom "
            "picks it can score well. If it matters, start a study with --metric val_f1, "
            "--metric val_balanced_accuracy or --class-weight balanced."
        )


def needs_loading(settings: Settings, space: SpaceFile) -> bool:
    """Say whether the runner may have to load the data, which a script may do for itself."""
    brings_its_own = space.kind.is_objective or (space.kind.is_script and not space.may_define("load_data"))
    return bool(settings.data) or not brings_its_own


def pipeline_cache(settings: Settings, space: SpaceFile, folder: StudyFolder) -> PipelineCache:
    return PipelineCache(folder.cache, space.loader_digest(), settings.cache)


def preparing(dataset: Dataset, folder: Path, settings: Settings, space: SpaceFile) -> Callable[..., Manifest]:
    """Give `prepare`, set to write a dataset as the space wants it."""
    traits = space.traits
    vocabulary = vocabulary_of(settings.encoder, settings.pretrained) if settings.encoder else None
    return partial(
        prepare, dataset, folder, settings, embeds=traits.embeds, tokens=traits.tokens, vocabulary=vocabulary
    )


def load(
    settings: Settings,
    space: SpaceFile,
    origin: Origin,
    target: Path,
    folder: StudyFolder,
    run: RunJob,
    waterfall: Stages | None = None,
) -> tuple[Manifest | None, float]:
    """Read the files here, or run `load_data` in a worker. Write the arrays to `target`, and time that.

    There is no manifest if a script turns out to bring its own data.
    """
    began = time.perf_counter()
    mark = waterfall.mark if waterfall else lambda _: None
    if settings.data or space.is_bundled:
        notes: list[str] = []
        mark("load_data")
        with decoding_into(target.parent):
            dataset = from_options(settings, notes)
        if space.is_bundled and dataset.layout is None:
            raise UsageError(
                f"{space.name} has one input and one output, but the data has several. Give a space of your own."
            )
        mark("conversion")
        scale = origin.scale or settings.scale or space.traits.scale  # a study keeps the scaling that it began with
        write = preparing(dataset, target, settings, space)
        manifest = write([*notes], scale=scale or "all")
        seconds, decisions = time.perf_counter() - began, list[str]()
        origin.scale = scale or scale_for_models(space, manifest, target, folder, run, settings.pretrained, decisions)
        if scale is None and origin.scale != "all":
            manifest = write(notes, scale=origin.scale)
        manifest.notes += decisions
        return manifest, seconds
    mark("process start")
    task = DataTask(space.source, target, settings, pipeline_cache(settings, space, folder), bool(waterfall))
    job = Job(task, folder.log("data"), folder.stack("data"), side_slot(settings))
    loading = PendingJob("load_data()", job, seed=settings.seed)
    result = run(loading, waterfall.observe if waterfall else None).result
    if result.ending is Ending.ERROR:  # the user's own code is the input at fault
        raise UsageError(f"load_data() failed:\n{result.traceback}")
    loading.require_result()
    return Manifest.read(target), result.seconds.get("data", 0.0)
