"""Score a study's winner on its test data, or on its validation data."""

import logging
from dataclasses import replace

import numpy as np

from nas_runner.data.manifest import Manifest
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.documents import Scores
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.inputs import find_space
from nas_runner.jobs.slots import side_slot
from nas_runner.models.importance import Shuffles
from nas_runner.models.jobs import outputs_of
from nas_runner.models.scores import has_one_label, score
from nas_runner.models.selection import Selection, select, select_trial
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
    order = study.ranked()
    try:
        return _score(study, select_trial(study, order[0]), "validation") if order else None
    except (UsageError, SearchError):
        return None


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
        raise UsageError("The model has several outputs.")
    target, paths = replace(manifest.targets, threshold=chosen.threshold), files.map(lambda name: folder / name)
    rows = np.load(folder / manifest.subsets[split]) if split in manifest.subsets else None
    y = np.load(str(paths.y))[slice(None) if rows is None else rows]
    shuffles = Shuffles.plan(manifest, len(y))
    x = shuffles.after_encoded(np.load(str(paths.x))) if shuffles else paths.x
    predictor = replace(chosen.predictor, space=find_space(study).source)
    outputs = outputs_of(predictor, x, rows, manifest.window, side_slot(study.settings))
    if target.scale:
        y, outputs = (values * target.scale + np.array(target.usual) for values in (y, outputs))
    truth = np.asarray(target.strata(y), int) if has_one_label(target, outputs) else y
    scores = score(target, truth, outputs[: len(y)])
    if shuffles:
        scores["importance"] = shuffles.importance(target, truth, outputs)
    return scores
