"""Score a study's winner on its test data."""

import logging
from dataclasses import replace

import numpy as np

from nas_runner.data.manifest import Manifest
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.inputs import find_space
from nas_runner.jobs.slots import side_slot
from nas_runner.models.jobs import outputs_of
from nas_runner.models.scores import has_one_label, score
from nas_runner.models.selection import select
from nas_runner.store.study import StoredStudy

_log = logging.getLogger("nas_runner")


def score_test_data(study: StoredStudy) -> None:
    """Score the winner alone, so that the test rows choose nothing. A failure here is only a warning."""
    try:
        _score_winner(study)
    except (UsageError, SearchError) as error:
        _log.warning(f"The test data is not scored. {error}")


def _score_winner(study: StoredStudy) -> None:
    folder, best = study.folder.data, next(iter(study.ranked()), None)
    manifest = Manifest.read(folder)
    files = manifest.splits.get("test") if manifest else None
    if not manifest or not isinstance(files, Split) or best is None:
        return
    target = manifest.targets
    if not isinstance(target, Target):
        raise UsageError("The model has several outputs.")
    chosen, paths = select(study), files.map(lambda name: folder / name)
    rows = folder / manifest.subsets["test"] if "test" in manifest.subsets else None
    predictor = replace(chosen.predictor, space=find_space(study).source)
    outputs = outputs_of(predictor, paths.x, rows, manifest.window, side_slot(study.settings))
    y = np.load(str(paths.y))
    y = y[np.load(rows)] if rows else y
    if target.scale:
        y, outputs = (values * target.scale + np.array(target.usual) for values in (y, outputs))
    truth = np.asarray(target.strata(y), int) if has_one_label(target, outputs) else y
    about = {"best_trial": best, "trial": chosen.trial, "retrained": chosen.retrained}
    study.set_result("test", {**about, **score(target, truth, outputs)})
