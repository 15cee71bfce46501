"""Tell the user what was made of the data."""

import numpy as np

from nas_runner.data.dataset import Dataset
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Nested, named_leaves
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.data.transforms.texts import Tokens, Words
from nas_runner.options.table import DataOptions
from nas_runner.utils.words import counted, first_few

_CLASSES_SHOWN = 12
_TINY_VALIDATION_ROWS = 50


def summarise(manifest: Manifest) -> str:
    """Say in one sentence what was understood."""
    unit = f"{manifest.problem.unit}s"
    sizes = [
        f"{manifest.rows[name]:,} {name} {unit}" if name in manifest.rows else f"{name} from {source}()"
        for name, source in manifest.splits.items()
    ]
    targets = named_leaves(manifest.targets, "y")
    tasks = [(f"{name} " if len(targets) > 1 else "") + _task_words(target) for name, target in targets.items()]
    if shape := manifest.problem.output_shape:
        tasks = [f"a forecast of {counted(shape[0], 'step')} of {counted(shape[1], 'target')}"]
    fold = " in the first fold" if manifest.folds else ""
    return f"{', '.join(sizes)}{fold}; the model's input is {manifest.input_shape}; {'; '.join(tasks)}."


def class_counts(dataset: Dataset, target: Nested[Target]) -> list[str]:
    train = dataset.splits["train"]
    if not (isinstance(train, Split) and isinstance(target, Target) and target.classes):
        return []
    strata = target.strata(target.encode(np.asarray(train.y)[dataset.usable.get("train", slice(None))]))
    counts = [] if strata is None else np.bincount(strata.astype(int), minlength=len(target.classes)).tolist()
    words = [f"{label} has {count:,}" for label, count in zip(target.classes, counts, strict=False)]
    return [f"Rows of each class: {first_few(words, _CLASSES_SHOWN)}."] if words else []


def remarks_on(manifest: Manifest, options: DataOptions, scale: str, *, is_held_out: bool) -> list[str]:
    remarks, recipe = [], manifest.recipe
    is_only_text = recipe and recipe.features and all(isinstance(each, Words) for each in recipe.features)
    if recipe and recipe.changes_inputs and scale in ("all", "inputs") and not is_only_text:
        is_image = recipe.scaling and recipe.scaling.scale == [255]
        how = "divided by 255" if is_image else "scaled by the statistics of the training rows"
        remarks.append(f"Inputs are {how}. The exported model does that itself.")
    for each in recipe.features if recipe else ():
        if isinstance(each, Words):
            characters = f" and {each.most_characters} characters" if isinstance(each, Tokens) else ""
            remarks.append(f"Of each text in '{each.column}', the first {each.most_words} words{characters} are read.")
    if options.forecasts_by_series:
        remarks.append("Each window is put on its own scale, so that small series count as much as large ones.")
    elif manifest.target_scale:
        remarks.append("The target is standardised, so the loss is not in its units; mae and mse are.")
    elif isinstance(manifest.targets, Target) and manifest.targets.scale:
        errors = "The loss and the scaled_ errors" if manifest.mixes_units else "The search's errors"
        remarks.append(f"Each target is standardised, so that all count alike. {errors} are in those units.")
    rows = manifest.rows.get("validation", 0) * (options.folds or 1)
    if 0 < rows < _TINY_VALIDATION_ROWS:
        cure = "Take the scores as rough." if options.ensemble else "`retrain` can compare the best trials again."
        if is_held_out and not options.folds:
            cure += " A new study with --folds 5 validates on more rows."
        remarks.append(f"Warning: {counted(rows, 'validation row')} cannot tell good trials from lucky ones. {cure}")
    return remarks


def _task_words(target: Target) -> str:
    if target.classes is None:
        return f"{target.task}, {counted(target.outputs, 'output')}"
    words = f"{target.task}, classes {', '.join(map(str, target.classes[:_CLASSES_SHOWN]))}"
    if len(target.classes) > _CLASSES_SHOWN:
        words += ", …"
    if target.classes != tuple(range(len(target.classes))):
        words += " (numbered from 0 in this order)"
    return words
