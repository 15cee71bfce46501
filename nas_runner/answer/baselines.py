"""Set a study's answer beside the forecasts that need no model, on the rows that it was validated on."""

import numpy as np

from nas_runner.answer.ensemble import held_out_of, value_of
from nas_runner.answer.record import Answer
from nas_runner.api.results import Baseline
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.nested import Array
from nas_runner.data.scoring.forecasts import losses_in_words, losses_of
from nas_runner.data.scoring.held_out import HeldOut, HeldOutForecast
from nas_runner.data.scoring.metrics import error_in
from nas_runner.data.scoring.scores import beats, verdict
from nas_runner.data.targets import Target
from nas_runner.store.study import StoredStudy


def baseline_of(study: StoredStudy, answer: Answer) -> Baseline | None:
    """Give None unless the study predicts later rows of a log, and the answer has a score on data that is at hand."""
    manifest = study.manifest
    if not manifest or "validation" not in manifest.histories or not isinstance(manifest.targets, Target):
        return None
    known = answer.metrics or {}
    names = ("accuracy",) if manifest.targets.classes else ("mase", "mae")
    metric = next(
        (name for name in names if f"val_{name}" in known), "scaled_mae" if manifest.mixes_units else names[-1]
    )
    ours, held_out = known.get(f"val_{metric}"), held_out_of(study, answer)
    if held_out:
        metric = metric if manifest.targets.classes else answer.metric
        ours = value_of(study, held_out, metric)
    folds = [_naive_in(study, fold, manifest.targets) for fold in range(manifest.folds or 1)]
    if ours is None or not all(folds):
        return None
    guesses = {name: HeldOut.joined([fold[name] for fold in folds]) for name in folds[0]}
    guesses = {name: manifest.problem.for_ensemble(own) if held_out else own for name, own in guesses.items()}
    values = {name: value_of(study, own, metric) for name, own in guesses.items()}
    name = min(values, key=lambda name: error_in(metric, values[name]))
    return {
        "name": name,
        "metric": metric,
        "value": values[name],
        "is_beaten": beats(metric, ours, values[name]),
        "verdict": verdict(metric, ours, values[name], name) + _losses(study, manifest, held_out, guesses[name]),
    }


def _losses(study: StoredStudy, manifest: Manifest, ours: HeldOut | None, theirs: HeldOut) -> str:
    history, forecast = manifest.history_of(study.folder.data, "validation"), manifest.problem.layout.forecast
    if not (isinstance(ours, HeldOutForecast) and isinstance(theirs, HeldOutForecast) and history and forecast):
        return ""
    errors, guessed = (np.subtract(*own.in_own_units()) for own in (ours, theirs))
    return losses_in_words(losses_of(errors, guessed, ours.series, history.names, forecast.targets))


def _naive_in(study: StoredStudy, fold: int, units: Target) -> dict[str, HeldOut]:
    """Give the guesses for one fold in the `units` of the first, since each fold has its own scale."""
    folder = partition_folder(study.folder.data, fold)
    manifest = Manifest.read(folder)
    if not (manifest and manifest.recipe and isinstance(manifest.targets, Target)):
        return {}
    target, ends = manifest.targets, manifest.rows_of(folder, "validation")
    assert ends is not None
    truth, history = manifest.truths_of(folder, "validation")[0], manifest.history_of(folder, "validation")
    assert history

    def in_units(values: Array) -> Array:
        return units.encode(values.reshape(truth.shape)).reshape(len(truth), -1)

    def held_out(outputs: Array) -> HeldOut:
        if target.classes:
            return HeldOut(truth, outputs, np.ones(len(truth)))
        own = HeldOut(in_units(target.decode(truth)), in_units(outputs), np.ones(len(truth)))
        return manifest.judged(folder, own, units)

    return {name: held_out(own) for name, own in manifest.problem.baselines(target, history, ends).items()}
