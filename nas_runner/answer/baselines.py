"""Set a study's answer beside the guesses that need no model, on the rows that it was validated on."""

import math
from typing import cast

import numpy as np

from nas_runner.answer.ensemble import held_out_of, value_of
from nas_runner.answer.record import Answer
from nas_runner.api.results import Baseline, Metrics
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.nested import Array
from nas_runner.data.scoring.forecasts import losses_in_words, losses_of
from nas_runner.data.scoring.held_out import HeldOut, HeldOutForecast
from nas_runner.data.scoring.metrics import error_in, measure
from nas_runner.data.scoring.scores import beats, usual_guess, verdict
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.store.curves import curves_of
from nas_runner.store.study import StoredStudy

_NEAR = 3  # errors
_LOPSIDED = 0.8  # of the rows, in one class


def baseline_of(study: StoredStudy, answer: Answer) -> Baseline | None:
    """Give None unless the answer has one output, and a score on data that is at hand."""
    manifest = study.manifest
    target = manifest.targets if manifest else None
    if not (manifest and isinstance(target, Target) and target.has_one_answer and target.usual):
        return None
    held_out = held_out_of(study, answer)
    metric: str | None
    ours: float | None
    if held_out:
        metric, count = _metric_for(manifest, target, answer), manifest.folds or 1
        ours = _value(study, answer, held_out, metric)
    else:
        known, count = _own_metrics(study, answer), (manifest.folds or 1) if answer.saw_validation else 1
        metric = next((name for name in _names_for(manifest, target) if f"val_{name}" in known), None)
        ours = known.get(f"val_{metric}")
    if metric is None or ours is None or not math.isfinite(ours):
        return None
    folds = [_naive_in(study, fold, target) for fold in range(count)]
    if not all(folds):
        return None
    guesses = {name: HeldOut.joined([fold[name] for fold in folds]) for name in folds[0]}
    guesses = {name: manifest.problem.for_ensemble(own) if held_out else own for name, own in guesses.items()}
    values = {name: value_of(study, own, metric) for name, own in guesses.items()}
    name = min(values, key=lambda name: error_in(metric, values[name]))
    more = _losses(study, manifest, held_out, guesses[name])
    if not held_out and target.is_never_negative and target.decode(guesses[name].truth).min() < _NEAR * ours:
        more += " The exported model raises predictions below 0 to 0, so its own error may be a little lower."
    return {
        "name": name,
        "metric": metric,
        "value": values[name],
        "model_value": ours,
        "is_beaten": beats(metric, ours, values[name]),
        "verdict": verdict(metric, ours, values[name], name) + more,
    }


def _names_for(manifest: Manifest, target: Target) -> tuple[str, ...]:
    """List the scores that say most to a reader. Where one class is the rule, accuracy says little."""
    if target.classes:
        return ("balanced_accuracy", "auc") if _is_lopsided(manifest, target) else ("accuracy",)
    return "mase", "scaled_mae" if manifest.mixes_units else "mae"


def _is_lopsided(manifest: Manifest, target: Target) -> bool:
    return max(target.usual or [0]) > _LOPSIDED and "validation" not in manifest.histories


def _metric_for(manifest: Manifest, target: Target, answer: Answer) -> str:
    if target.classes:
        return "auc" if _is_lopsided(manifest, target) else "accuracy"
    return answer.metric if "validation" in manifest.histories else "mae"


def _value(study: StoredStudy, answer: Answer, held_out: HeldOut, metric: str) -> float:
    if held_out.has_classes:
        return measure(metric, held_out.truth, held_out.outputs, answer.threshold)
    return value_of(study, held_out, metric)


def _own_metrics(study: StoredStudy, answer: Answer) -> Metrics:
    """A trial's own are means over its folds, but its model is that of the first."""
    if not study.settings.folds or not answer.metrics or answer.retrained:
        return answer.metrics or {}
    best = curves_of(study, answer.trial).get(0, {}).get(study.trial_row(answer.trial).best_epoch or 0)
    return best.metrics if best else {}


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
    if not (manifest and isinstance(manifest.targets, Target) and isinstance(manifest.splits.get("validation"), Split)):
        return {}
    target, ends, history = (
        manifest.targets,
        manifest.rows_of(folder, "validation"),
        manifest.history_of(folder, "validation"),
    )
    y = np.load(folder / str(cast(Split[str], manifest.splits["validation"]).y), mmap_mode="r")
    if history is None and y[0].size > target.outputs:  # a label for each step or pixel
        return {}
    truth = manifest.truths_of(folder, "validation")[0]

    def in_units(values: Array) -> Array:
        return units.encode(values.reshape(truth.shape)).reshape(len(truth), -1)

    def held_out(outputs: Array) -> HeldOut:
        if target.classes:
            return HeldOut(np.asarray(target.strata(truth), int), outputs, np.ones(len(truth)))
        own = HeldOut(in_units(target.decode(truth)), in_units(outputs), np.ones(len(truth)))
        return manifest.judged(folder, own, units)

    if history is None or ends is None:
        return {usual_guess(units.labels, units.usual): held_out(np.tile(units.usual or [], (len(truth), 1)))}
    return {name: held_out(own) for name, own in manifest.problem.baselines(target, history, ends).items()}
