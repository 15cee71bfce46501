"""Set a study's winner beside the forecasts that need no model, on the rows that it was validated on."""

import numpy as np

from nas_runner.answer.ensemble import value_of
from nas_runner.api.results import Baseline, Ensemble, Metrics
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.nested import Array
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.scoring.metrics import error_in
from nas_runner.data.scoring.naive import beats, naive_forecasts, verdict
from nas_runner.data.targets import Target
from nas_runner.store.study import StoredStudy


def baseline_of(study: StoredStudy, ensemble: Ensemble | None, best_metrics: Metrics) -> Baseline | None:
    """Give None unless the study predicts later rows of a log, and its data is at hand."""
    manifest = study.manifest
    if not manifest or "validation" not in manifest.histories or not isinstance(manifest.targets, Target):
        return None
    metric = "accuracy" if manifest.targets.classes else "mae"
    ours = best_metrics.get(f"val_{metric}")
    if ensemble and not manifest.targets.classes:
        metric, ours = ensemble["metric"], ensemble["value"]
    folds = [_naive_in(study, fold) for fold in range(manifest.folds or 1)]
    if ours is None or not all(folds):
        return None
    values = {name: value_of(study, HeldOut.joined([fold[name] for fold in folds]), metric) for name in folds[0]}
    name = min(values, key=lambda name: error_in(metric, values[name]))
    return {
        "name": name,
        "metric": metric,
        "value": values[name],
        "is_beaten": beats(metric, ours, values[name]),
        "verdict": verdict(metric, ours, values[name], name),
    }


def _naive_in(study: StoredStudy, fold: int) -> dict[str, HeldOut]:
    folder = partition_folder(study.folder.data, fold)
    manifest = Manifest.read(folder)
    if not (manifest and manifest.recipe and isinstance(manifest.targets, Target)):
        return {}
    target, ends = manifest.targets, manifest.rows_of(folder, "validation")
    assert ends is not None
    truth, history = manifest.truth_of(folder, "validation"), np.load(folder / manifest.histories["validation"])

    def held_out(outputs: Array) -> HeldOut:
        if target.classes:
            return HeldOut(truth, outputs, np.ones(len(truth)))
        as_trained = target.encode(outputs.reshape(truth.shape)).reshape(len(truth), -1)
        return HeldOut(truth.reshape(len(truth), -1), as_trained, np.ones(len(truth)))

    return {name: held_out(own) for name, own in naive_forecasts(manifest.recipe.layout, target, history, ends).items()}
