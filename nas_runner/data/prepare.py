"""From data to the cache: check, number the classes, hold out validation rows, scale, write."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.data.container import Data
from nas_runner.data.dataset import DataOptions, FileData
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.partitions import Partition, partitions
from nas_runner.data.splits import Array, Split, check_alike, checked_split, leaves, map_leaves, named_leaves
from nas_runner.data.targets import Target, infer_target
from nas_runner.data.transforms.recipe import fit_recipe
from nas_runner.errors import UsageError
from nas_runner.utils.files import atomic_write

_CLASSES_SHOWN = 12
_TINY_VALIDATION_ROWS = 50
_HOW = {"time": "the latest rows", "group": "whole groups"}


@dataclass(frozen=True)
class Stream:
    """A split that each trial gets by calling a function of the space, and a look at its start."""

    function: str
    input_shape: Any
    first_targets: Any


def prepare(
    data: Data | FileData, folder: Path, options: DataOptions, notes: list[str], float_type: str = "float32"
) -> Manifest:
    """A file's data is scaled, and its labels numbered from 0. That of `load_data` stays as it is, if it can."""
    file = data if isinstance(data, FileData) else None
    splits = _checked_splits(data)
    usable = (
        {name: samples.usable for name, samples in file.splits.items() if samples.usable is not None} if file else {}
    )
    if missing := [source for source in data.sources if not Path(source).exists()]:
        raise UsageError(f"Data(sources=…) lists {missing[0]}, which does not exist. Give a list of files or folders.")
    train = splits["train"]
    targets = _targets(train, usable.get("train"), options.task or data.task, renumber=bool(file))
    parts = _partitions(splits, usable.get("train"), targets, file, options, notes)
    with atomic_write(folder) as draft:
        for index, part in reversed(list(enumerate(parts))):
            (target := partition_folder(draft, index)).mkdir(parents=True, exist_ok=True)
            wanted = {name: split for name, split in splits.items() if name != "test" or index == 0}
            manifest = _fit(train, part, targets, file, options)
            _write(manifest, target, wanted, part, usable, float_type)
            if index == 0:
                manifest.sources += [str(Path(source).absolute()) for source in data.sources]
                manifest.notes, manifest.partitions = [*notes, *_remarks(manifest, options)], len(parts)
            manifest.write(target)
    return manifest


def summarise(manifest: Manifest) -> str:
    """What was understood, in one sentence."""
    unit = "windows" if manifest.window else "rows"
    sizes = [
        f"{manifest.rows[name]:,} {name} {unit}" if name in manifest.rows else f"{name} from {source}()"
        for name, source in manifest.splits.items()
    ]
    targets = named_leaves(manifest.targets, "y")
    tasks = [(f"{name} " if len(targets) > 1 else "") + _task_words(target) for name, target in targets.items()]
    return f"{', '.join(sizes)}; input {manifest.input_shape}; {'; '.join(tasks)}."


def _checked_splits(data: Data | FileData) -> dict[str, Split | Stream]:
    given: dict[str, Any]
    if isinstance(data, FileData):
        given = {name: (samples.x, samples.y) for name, samples in data.splits.items()}
    else:
        given = {"train": data.train, "validation": data.validation, "test": data.test}
    splits = {
        name: split if isinstance(split := given[name], Stream) else checked_split(split, name)
        for name in ("train", "validation", "test")
        if given.get(name) is not None or name == "train"
    }
    for name, split in splits.items():
        if isinstance(splits["train"], Split) and isinstance(split, Split):
            check_alike(splits["train"], split, name)
    return splits


def _targets(train: Split | Stream, rows: Array | None, task: str | None, *, renumber: bool) -> Any:
    def infer(y: Any) -> Target:
        target = infer_target(
            y if rows is None else y[rows], task, renumber=renumber, whole_set=isinstance(train, Split)
        )
        if isinstance(train, Stream) and target.renumbered:
            raise UsageError(
                f"{train.function}() gives labels such as {y.flat[0]!r}. Map them to 0, 1, 2… in the pipeline, "
                "or pass --task regression."
            )
        return target

    return map_leaves(infer, train.first_targets if isinstance(train, Stream) else train.y)


def _partitions(
    splits: dict[str, Split | Stream],
    usable: Array | None,
    targets: Any,
    file: FileData | None,
    options: DataOptions,
    notes: list[str],
) -> list[Partition | None]:
    train, how = splits["train"], options.how_to_split
    if isinstance(train, Stream) or "validation" in splits:
        if options.folds:
            raise UsageError(
                "--folds splits the training arrays itself, so it cannot go with validation data or a pipeline."
            )
        return [None]
    rows = np.arange(train.rows) if usable is None else usable
    by_output = leaves(map_leaves(lambda target, y: target.strata(target.encode(y[rows])), targets, train.y))
    strata = next((strata for strata in by_output if strata is not None), None)
    groups = file.splits["train"].groups if file else None
    words = _HOW.get(how) or ("at random" if strata is None else "class by class")
    if options.folds:
        notes.append(f"Each trial is scored on {options.folds} folds ({words}).")
    else:
        notes.append(f"No validation data was given, so {options.validation_split:.0%} is held out ({words}).")
    return [*partitions(rows, strata, None if groups is None else groups[rows], options)]


def _fit(
    train: Split | Stream, part: Partition | None, targets: Any, file: FileData | None, options: DataOptions
) -> Manifest:
    if isinstance(train, Stream):
        return Manifest(train.input_shape, targets)
    usable = file.splits["train"].usable if file else None
    rows = part.train if part else np.arange(train.rows) if usable is None else usable
    fitted = map_leaves(lambda target, y: target.fitted(y[rows], scale=bool(file) and options.scale), targets, train.y)
    if file is None:
        return Manifest(map_leaves(lambda x: x.shape[1:] or (1,), train.x), fitted)
    recipe, window = fit_recipe(file.layout, train.x, rows, scale=options.scale), file.layout.window
    shape = recipe.encode(map_leaves(lambda x: x[:1], train.x)).shape[1:] or (1,)
    return Manifest((window, *shape) if window else shape, fitted, recipe=recipe)


def _write(
    manifest: Manifest,
    folder: Path,
    splits: dict[str, Split | Stream],
    part: Partition | None,
    usable: dict[str, Array],
    float_type: str,
) -> None:
    for name, split in splits.items():
        if isinstance(split, Stream):
            manifest.splits[name] = split.function
            continue
        x = manifest.recipe.encode(split.x) if manifest.recipe else split.x
        split = split._replace(x=x, y=map_leaves(Target.encode, manifest.targets, split.y))
        if name == "train" and part:
            manifest.add_held_out(folder, split, *part, float_type)
        else:
            manifest.add_arrays(folder, name, split, None, float_type)
            if name in usable:
                manifest.add_subset(folder, name, usable[name])


def _remarks(manifest: Manifest, options: DataOptions) -> list[str]:
    remarks, recipe = [], manifest.recipe
    if recipe and recipe.changes_inputs:
        how = "divided by 255" if recipe.scale == [255] else "scaled as the training rows call for"
        remarks.append(f"Inputs are {how}; the exported model does that itself.")
    if any(target.scale for target in leaves(manifest.targets)):
        remarks.append("The target is standardised, so the loss is not in its units; mae and mse are.")
    if 0 < (rows := manifest.rows.get("validation", 0) * (options.folds or 1)) < _TINY_VALIDATION_ROWS:
        remarks.append(
            f"Warning: {rows} validation rows are too few to tell good trials from lucky ones. "
            "Use --folds 5, or settle the winner with `nas-runner retrain`."
        )
    return remarks


def _task_words(target: Target) -> str:
    if target.classes is None:
        return f"{target.task}, {target.outputs} output{'s' * (target.outputs > 1)}"
    shown = ", ".join(map(str, target.classes[:_CLASSES_SHOWN])) + ", …" * (len(target.classes) > _CLASSES_SHOWN)
    moved = target.classes != tuple(range(len(target.classes)))
    return f"{target.task}, classes {shown}" + " (numbered from 0 in this order)" * moved
