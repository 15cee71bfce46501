"""Score a study's winner on its test data."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from nas_runner.data.manifest import Manifest
from nas_runner.data.splits import map_leaves
from nas_runner.data.targets import Target
from nas_runner.errors import SearchError, UsageError
from nas_runner.models.export import find_winner
from nas_runner.models.jobs import outputs_of
from nas_runner.models.scores import has_one_label, score
from nas_runner.settings.inputs import find_space
from nas_runner.store.study import StoredStudy

_log = logging.getLogger("nas_runner")


def score_test_data(study: StoredStudy) -> None:
    """For the winner alone, so that the test rows choose nothing. A failure costs the search's result nothing."""
    try:
        _score_winner(study)
    except (UsageError, SearchError) as error:
        _log.warning(f"The test data is not scored. {error}")


def _score_winner(study: StoredStudy) -> None:
    manifest, best = Manifest.read(study.folder.data), next(iter(study.ranked()), None)
    if not manifest or not isinstance(layout := manifest.splits.get("test"), list) or best is None:
        return
    if not isinstance(target := manifest.targets, Target):
        raise UsageError("The model has several outputs.")
    winner, folder = find_winner(study), study.folder.data
    rows = folder / manifest.subsets["test"] if "test" in manifest.subsets else None
    x, y = map_leaves(lambda name: folder / name, layout[0]), np.load(folder / layout[1])
    with tempfile.TemporaryDirectory() as scratch:
        outputs = outputs_of(winner.models, find_space(study).source, x, rows, manifest.window, Path(scratch))
    y = y[np.load(rows)] if rows else y
    if target.scale:
        y, outputs = (values * target.scale + np.array(target.usual) for values in (y, outputs))
    truth = np.asarray(target.strata(y), int) if has_one_label(target, outputs) else y
    about = {"best_trial": best, "trial": winner.trial, "retrained": winner.retrained}
    study.set_result("test", about | score(target, truth, outputs))
