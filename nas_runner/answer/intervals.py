"""Fit the quantiles that a study asks for to the errors of models that did not train on the validation rows."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from nas_runner.answer.current import before_retraining
from nas_runner.answer.ensemble import held_out_of
from nas_runner.answer.jobs import on_own_data
from nas_runner.answer.record import Answer
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.nested import Array
from nas_runner.data.problems.forecast.intervals import Errors, Intervals
from nas_runner.data.problems.forecast.problem import Forecasting
from nas_runner.data.scoring.intervals import RowIntervals, named_inputs
from nas_runner.data.scoring.labelled import Run
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.store.study import StoredStudy


def with_intervals(study: StoredStudy, answer: Answer, *, trust_code: bool = True) -> Answer:
    if answer.intervals or not study.settings.quantiles:
        return answer
    folder, quantiles = study.folder.data, study.settings.quantiles
    manifest = Manifest.read_whole(folder)
    if manifest is None:
        raise UsageError(f"The quantiles need the study's copy of its data in {folder}. Resume to load it again.")
    judged = before_retraining(study, answer) if answer.retrained and answer.saw_validation else answer.as_validated()
    judged = replace(judged, intervals=None)
    if manifest.problem.output_shape:
        _, run = on_own_data(study, _without_validation(judged), trust_code)
        return replace(answer, intervals=_of_a_forecast(manifest, folder, run, quantiles))
    target = cast(Target, manifest.targets)
    kept = study.folder.member(judged.trial).held_out
    if judged.saw_validation and not judged.held_out and kept in study.kept_members().get(judged.trial, []):
        judged = replace(judged, held_out={study.folder.name_of(kept): 1.0})  # one ridge, which fits all the rows
    if held_out := held_out_of(study, judged):
        truth, predicted, folds = target.decode(held_out.truth), target.decode(held_out.outputs), manifest.folds or 1
    else:
        _, run = on_own_data(study, _without_validation(judged), trust_code)
        x = cast(Split[str], manifest.splits["validation"]).map(lambda name: folder / name).x
        (predicted,), folds = run(x, manifest.rows_of(folder, "validation")), 1
        truth = target.decode(manifest.truths_of(folder, "validation")[0].reshape(predicted.shape))
    each = [_validation_inputs(partition_folder(folder, index)) for index in range(folds)]
    inputs = {name: np.concatenate([own[name] for own in each]) for name in each[0] if all(name in own for own in each)}
    predicted = np.maximum(predicted, 0) if target.is_never_negative else predicted
    return replace(answer, intervals=RowIntervals.fit(inputs, predicted, truth, quantiles))


def _without_validation(answer: Answer) -> Answer:
    """Errors on rows that a model has trained on would make its intervals too narrow."""
    if members := answer.without_validation():
        return members
    raise UsageError(
        f"Trial {answer.trial} has trained on all the rows, and its held-out errors were not kept, so it cannot give "
        "quantiles. Use the study's answer or another trial."
    )


def _validation_inputs(folder: Path) -> dict[str, Array]:
    """Give a fold's held-out inputs in their own units, since each fold scales them otherwise."""
    manifest = Manifest.read(folder)
    assert manifest is not None
    if not (inputs := named_inputs(manifest.recipe, manifest.input_shape)):
        return {}
    x = np.asarray(manifest.sample(folder, manifest.rows["validation"], "validation")[0])
    x = x.reshape(len(x), -1)
    return {name: x[:, own.place] * own.scale + own.mean for name, own in inputs.items()}


def _of_a_forecast(manifest: Manifest, folder: Path, run: Run, quantiles: tuple[float, ...]) -> Intervals:
    target, problem = manifest.targets, cast(Forecasting, manifest.problem)

    def errors_in(split: str) -> Errors:
        files, ends = manifest.splits[split], manifest.rows_of(folder, split)
        assert isinstance(target, Target) and isinstance(files, Split) and ends is not None
        ends = np.unique(ends[np.linspace(0, len(ends) - 1, manifest.rows["validation"]).astype(int)])
        x, truth = folder / str(files.x), np.load(folder / str(files.y))[problem.target_rows(ends)]
        values = np.load(x, mmap_mode="r")[:, : truth.shape[-1]]
        return problem.errors_in(values, ends, truth - target.encode(run(x, ends)[0]))

    training = None if problem.forecast.by_series else errors_in("train")
    return Intervals.fit(errors_in("validation"), training, quantiles)
