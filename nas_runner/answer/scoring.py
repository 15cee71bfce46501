"""Score a study's winner on its test data or on its validation data."""

import logging
from dataclasses import replace

import numpy as np

from nas_runner.answer.jobs import outputs_in_study
from nas_runner.answer.quantiles import intervals_of, spreads_in
from nas_runner.answer.selection import Selection, select, select_trial
from nas_runner.api.results import Scores
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import leaves
from nas_runner.data.problems.forecast.scores import score_log
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.scoring.importance import Shuffles
from nas_runner.data.scoring.scores import has_one_label, score, score_encoded
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.protocol import RIDGE
from nas_runner.store.study import StoredStudy

_log = logging.getLogger("nas_runner")


def score_test_data(study: StoredStudy) -> None:
    """Score the winner alone, so that the test rows choose nothing. A failure here is only a warning."""
    try:
        _score_winner(study)
    except (UsageError, SearchError) as error:
        _log.warning(f"The test data is not scored. {error}")


def validation_scores(study: StoredStudy) -> Scores | None:
    """Score the best trial's model on the rows that it held out; None if its model or its data is not at hand."""
    order, manifest = study.ranked(), study.manifest
    try:
        if order and manifest and manifest.fold_order and study.trial_row(order[0]).trainer == RIDGE:
            return _left_out_scores(study, select_trial(study, order[0]), manifest)
        return _score(study, select_trial(study, order[0]), "validation") if order else None
    except (UsageError, SearchError):
        return None


def _left_out_scores(study: StoredStudy, chosen: Selection, manifest: Manifest) -> Scores | None:
    """A ridge head was fitted on all the rows, so only the predictions that it kept for an ensemble are fair."""
    path = study.folder.member(chosen.trial).held_out
    study.files.fetch(path)
    if not path.exists() or not isinstance(manifest.targets, Target):
        return None
    kept, target = HeldOut.read(path), replace(manifest.targets, threshold=chosen.threshold)
    return score(target, target.decode(kept.truth), target.decode(kept.outputs[:, -target.outputs :]))


def _score_winner(study: StoredStudy) -> None:
    best, manifest = next(iter(study.ranked()), None), study.manifest
    if best is None or not manifest or not isinstance(manifest.splits.get("test"), Split):
        return
    chosen = select(study)
    if scores := _score(study, chosen, "test"):
        study.set_result("test", {"best_trial": best, "trial": chosen.trial, "retrained": chosen.retrained, **scores})


def _score(study: StoredStudy, chosen: Selection, split: str) -> Scores | None:
    folder = study.folder.data
    manifest = Manifest.read(folder)
    files = manifest.splits.get(split) if manifest else None
    if not manifest or not isinstance(files, Split):
        return None
    if not isinstance(manifest.targets, Target):
        paths = files.map(lambda name: folder / name)
        rows = manifest.rows_of(folder, split)
        truths = [np.load(str(path))[slice(None) if rows is None else rows] for path in leaves(paths.y)]
        outputs_by_target = outputs_in_study(study, chosen.predictor, paths.x, rows, manifest)
        return score_encoded(manifest.targets, truths, outputs_by_target)
    target, path = replace(manifest.targets, threshold=chosen.threshold), files.map(lambda name: folder / name).x
    y, rows = manifest.truth_of(folder, split), manifest.rows_of(folder, split)
    shuffles = Shuffles.plan(manifest, len(y))
    x = shuffles.after_encoded(np.load(str(path))) if shuffles else path
    outputs = outputs_in_study(study, chosen.predictor, x, rows, manifest)[0]
    if manifest.forecast:
        outputs = outputs.reshape(y.shape)
    if intervals := intervals_of(study, chosen):
        lines = np.moveaxis(intervals.around(outputs, spreads_in(manifest, path, rows)), -1, 0)
        outputs = np.stack([*map(target.decode, lines)], axis=-1)
    else:
        outputs = target.decode(outputs)
    y = target.decode(y)
    truth = np.asarray(target.strata(y), int) if has_one_label(target, outputs) else y
    if manifest.recipe and split in manifest.histories and rows is not None:
        history = np.load(folder / manifest.histories[split])
        return score_log(manifest.recipe.layout, target, truth, outputs, history, rows)
    scores = score(target, truth, outputs[: len(y)])
    if shuffles:
        scores["importance"] = shuffles.importance(target, truth, outputs)
    return scores
