"""Fit a forecast's quantiles to the errors of a study's models."""

from pathlib import Path
from typing import cast

import numpy as np

from nas_runner.answer.jobs import outputs_in_study
from nas_runner.answer.selection import Selection
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.problems.forecast.intervals import Errors, Intervals, spreads_of
from nas_runner.data.splits import Split, target_rows
from nas_runner.errors import UsageError
from nas_runner.store.study import StoredStudy


def intervals_of(study: StoredStudy, chosen: Selection) -> Intervals | None:
    """Work out the quantiles that a study asks for, from these models' errors on windows that it has at hand."""
    if not study.settings.quantiles:
        return None
    folder = study.folder.data
    manifest = Manifest.read(folder)
    if manifest is None:
        raise UsageError(f"The quantiles need the study's copy of its data in {folder}. Resume to load it again.")

    def errors_in(split: str) -> Errors:
        files, ends = cast(Split[str], manifest.splits[split]), np.load(folder / manifest.subsets[split])
        ends = np.unique(ends[np.linspace(0, len(ends) - 1, manifest.rows["validation"]).astype(int)])
        truth = np.load(folder / str(files.y))[target_rows(ends, manifest.steps_ahead)]
        outputs = outputs_in_study(study, chosen.predictor, folder / str(files.x), ends, manifest)[0]
        return Errors(truth - outputs.reshape(truth.shape), spreads_in(manifest, folder / str(files.x), ends))

    return Intervals.fit(errors_in("validation"), errors_in("train"), study.settings.quantiles)


def spreads_in(manifest: Manifest, x: Nested[Path], ends: Array | None) -> Array:
    assert ends is not None and manifest.forecast and manifest.window
    return spreads_of(np.load(str(x))[:, : len(manifest.forecast.targets)], ends, manifest.window)
