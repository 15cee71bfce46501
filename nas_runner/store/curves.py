"""Part a trial's epochs, which are numbered on through its folds, into a curve for each fold."""

from bisect import bisect_right
from itertools import groupby

from nas_runner.jobs.protocol import FOLD_STARTS, MAX_EPOCHS, TrainerKind
from nas_runner.store.rows import EpochRow
from nas_runner.store.study import StoredStudy

Curve = dict[int, EpochRow]  # by the fold's own number of the epoch, from 0


def curves_of(study: StoredStudy, trial: int) -> dict[int, Curve]:
    """Give each fold's curve by its number, or none if the folds cannot be told apart."""
    rows = study.rows(EpochRow, ["step_seconds"], trial=trial)
    starts = _fold_starts(study, trial, len(rows)) if rows else []
    by_fold = groupby(rows, lambda row: max(0, bisect_right(starts, row.epoch) - 1)) if starts else ()
    return {fold: {row.epoch - starts[fold]: row for row in own} for fold, own in by_fold}


def _fold_starts(study: StoredStudy, trial: int, epochs: int) -> list[int]:
    attributes, folds, row = study.attributes(trial), study.settings.folds or 1, study.trial_row(trial)
    if isinstance(starts := attributes.get(FOLD_STARTS), list):
        return starts
    is_recorded = row.ending and study.settings.data_format > 2
    if folds == 1 or is_recorded or TrainerKind.needs_one_epoch(row.trainer):
        return [0]
    # Earlier formats did not record them, and a running trial has yet to. Folds that ran their full length are plain.
    most = attributes.get(MAX_EPOCHS, study.epochs_by_run().get(row.run))
    return [*range(0, epochs, most)] if isinstance(most, int) and epochs == folds * most else []
