"""Lay a model's predictions out as a table, with a row for each of the file's."""

from typing import Any

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Samples
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.scoring.metrics import chosen_classes, class_probabilities
from nas_runner.data.scoring.scores import has_one_label, output_names
from nas_runner.data.targets import Target


def row_frame(
    targets: Nested[Target] | None, samples: Samples, outputs: list[Array], kept: dict[str, "pd.Series[Any]"]
) -> pd.DataFrame:
    """`targets` is None if a script loaded the data itself."""
    each: list[Target | None] = [*leaves(targets)] or [None] * len(outputs)
    frames = [_of_one_output(target, own) for target, own in zip(each, outputs, strict=False)]
    frame = frames[0]
    if len(frames) > 1:
        names = output_names(targets or outputs)
        frame = pd.concat([own.add_prefix(f"{name}_") for name, own in zip(names, frames, strict=True)], axis=1)
    if samples.order is not None:
        rows = samples.order if samples.usable is None else samples.order[samples.usable]
        if not np.array_equal(rows, np.arange(len(rows))):
            frame.index = pd.Index(rows)
        frame = with_all_rows(frame, max(samples.files or samples.order) + 1)
    if samples.files:
        frame["file"] = pd.Series(
            {row: bytes(file).decode(errors="backslashreplace") for row, file in samples.files.items()}
        )
    for place, (name, cells) in enumerate(kept.items()):
        frame.insert(place, f"{name}_kept" if name in frame else name, cells)
    return frame


def with_all_rows(frame: pd.DataFrame, count: int) -> pd.DataFrame:
    """Add an empty row for each that has no prediction. Whole numbers and flags keep their type."""
    if frame.index.equals(pd.RangeIndex(count)):
        return frame
    if len(frame) < count:
        nullable = {"b": "boolean", "i": "Int64"}
        frame = frame.astype({name: nullable[own.kind] for name, own in frame.dtypes.items() if own.kind in nullable})
    return frame.reindex(range(count))


def _of_one_output(target: Target | None, outputs: Array) -> pd.DataFrame:
    flat = outputs.reshape(len(outputs), -1)
    if target is None and flat.shape[1] > 1 and flat.min() >= 0 and np.allclose(flat.sum(axis=1), 1, atol=1e-3):
        target = Target("multiclass", flat.shape[1], "", tuple(range(flat.shape[1])))
    if target is None or not has_one_label(target, outputs):
        suffixes = ["", *(f"_q{quantile:g}" for quantile in (target.quantiles if target else ()))]
        names = ["prediction", *(f"prediction_{i}" for i in range(1, flat.shape[1] // len(suffixes)))]
        return pd.DataFrame(flat, columns=[name + suffix for name in names for suffix in suffixes])
    probabilities = class_probabilities(flat)
    probabilities = np.where(probabilities < 1.00001, probabilities.clip(max=1), probabilities)  # a mean may round up
    columns = {f"probability_{label}": own for label, own in zip(target.classes or (), probabilities.T, strict=True)}
    return pd.DataFrame(
        {"prediction": np.array(target.labels)[chosen_classes(probabilities, target.threshold)]} | columns
    )
