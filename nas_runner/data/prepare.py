"""From a `Data` to the cache: check, number the classes, hold out validation rows, write."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.data.cache import Manifest
from nas_runner.data.container import Data
from nas_runner.data.splits import (
    Split,
    check_alike,
    checked_split,
    hold_out,
    leaves,
    map_leaves,
    named_leaves,
)
from nas_runner.data.targets import Target, infer_target
from nas_runner.errors import UsageError
from nas_runner.files import published

_CLASSES_SHOWN = 12


@dataclass(frozen=True)
class DataOptions:
    seed: int
    validation_split: float
    task: str | None


@dataclass(frozen=True)
class Stream:
    """A split that each trial gets by calling a function of the space, and a look at its start."""

    function: str
    input_shape: Any
    first_targets: Any


def prepare(
    data: Data,
    folder: Path,
    options: DataOptions,
    *,
    renumber: bool,
    notes: list[str],
    float_type: str = "float32",
) -> Manifest:
    given = {"train": data.train, "validation": data.validation, "test": data.test}
    splits = {
        name: split if isinstance(split, Stream) else checked_split(split, name)
        for name, split in given.items()
        if split is not None or name == "train"
    }
    manifest = _describe(splits["train"], options.task or data.task, renumber)
    if missing := [source for source in data.sources if not Path(source).exists()]:
        raise UsageError(f"Data(sources=…) lists {missing[0]}, which does not exist. Give a list of files or folders.")
    manifest.sources = [str(Path(source).absolute()) for source in data.sources]
    manifest.notes = list(notes)
    with published(folder) as draft:
        draft.mkdir()
        for name, split in splits.items():
            if isinstance(split, Stream):
                manifest.splits[name] = split.function
                continue
            if isinstance(splits["train"], Split):
                check_alike(splits["train"], split, name)
            split = split._replace(y=map_leaves(Target.encode, manifest.targets, split.y))
            if name == "train" and "validation" not in splits:
                manifest.add_held_out(draft, split, *_hold_out(split, manifest, options), float_type)
            else:
                manifest.add_arrays(draft, name, split, None, float_type)
        manifest.write(draft)
    return manifest


def summarise(manifest: Manifest) -> str:
    """What was understood, in one sentence."""
    sizes = [
        f"{manifest.rows[name]:,} {name} rows" if name in manifest.rows else f"{name} from {source}()"
        for name, source in manifest.splits.items()
    ]
    targets = named_leaves(manifest.targets, "y")
    tasks = [(f"{name} " if len(targets) > 1 else "") + _task_words(target) for name, target in targets.items()]
    return f"{', '.join(sizes)}; input {manifest.input_shape}; {'; '.join(tasks)}."


def _describe(train: Split | Stream, task: str | None, renumber: bool) -> Manifest:
    def infer(y: Any) -> Target:
        target = infer_target(y, task, renumber=renumber, whole_set=isinstance(train, Split))
        if isinstance(train, Stream) and target.renumbered:
            raise UsageError(
                f"{train.function}() gives labels such as {y.flat[0]!r}. Map them to 0, 1, 2… in the pipeline, "
                "or pass --task regression."
            )
        return target

    if isinstance(train, Stream):
        return Manifest(train.input_shape, map_leaves(infer, train.first_targets))
    return Manifest(map_leaves(lambda x: x.shape[1:] or (1,), train.x), map_leaves(infer, train.y))


def _hold_out(split: Split, manifest: Manifest, options: DataOptions) -> tuple[Any, Any]:
    by_output = leaves(map_leaves(Target.strata, manifest.targets, split.y))
    strata = next((np.asarray(strata) for strata in by_output if strata is not None), None)
    how = "at random" if strata is None else "class by class"
    manifest.notes.append(f"No validation data was given, so {options.validation_split:.0%} is held out, {how}.")
    return hold_out(split.rows, strata, options.validation_split, options.seed)


def _task_words(target: Target) -> str:
    if target.classes is None:
        return f"{target.task}, {target.outputs} output{'s' * (target.outputs > 1)}"
    shown = ", ".join(map(str, target.classes[:_CLASSES_SHOWN])) + ", …" * (len(target.classes) > _CLASSES_SHOWN)
    moved = target.classes != tuple(range(len(target.classes)))
    return f"{target.task}, classes {shown}" + " (numbered from 0 in this order)" * moved
