"""The pruners, by their names as flags."""

from itertools import accumulate

import numpy as np
import optuna
from optuna import pruners
from optuna.trial import FrozenTrial, TrialState

from nas_runner.jobs.protocol import FAMILY, MAX_EPOCHS, PARENT, Ending
from nas_runner.options import defaults
from nas_runner.options.settings.settings import Settings
from nas_runner.tuning.halving import FOR_AN_ENSEMBLE, Curve, Halving

_MOST_PEERS = 200  # the latest, so that a late trial is judged as quickly as an early one
_WORST = 1e300  # stands for a loss that is not finite


class HalvingPruner(pruners.BasePruner):
    """With `folds`, the runner has made the reports: each is a best value so far, and a step is an epoch.

    Otherwise an objective has made them, whose training is taken to be as long as its longest complete trial's.
    """

    def __init__(self, rule: Halving | None = None, folds: int | None = None, warmup: int = 0) -> None:
        self._rule, self._folds, self._warmup = rule or Halving(), folds, warmup
        self._finished: dict[int, tuple[int, Curve]] = {}

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if trial.last_step is None or trial.last_step < self._warmup:
            return False
        peers = [other for other in study.get_trials(False) if self._is_peer(other, trial)]
        lengths = [max(other.intermediate_values) + 1 for other in peers if other.state is TrialState.COMPLETE]
        steps = self._planned_steps(trial) or max(lengths, default=0)
        if not steps:
            return False
        sign = -1 if study.direction is optuna.study.StudyDirection.MAXIMIZE else 1
        curves = [self._curve(other, steps, sign) for other in peers[-_MOST_PEERS:]]
        return self._rule.should_stop(self._curve(trial, steps, sign), curves)

    def _is_peer(self, other: FrozenTrial, trial: FrozenTrial) -> bool:
        if other.number == trial.number or other.state is TrialState.FAIL or not other.intermediate_values:
            return False
        # Families learn at unlike speeds, and a continuation's curve begins where its parent's ends.
        is_alike = other.params.get(FAMILY) == trial.params.get(FAMILY) and PARENT not in other.user_attrs
        return is_alike or not self._folds

    def _planned_steps(self, trial: FrozenTrial) -> int:
        return int(trial.user_attrs.get(MAX_EPOCHS, 0) * self._folds) if self._folds else 0

    def _curve(self, trial: FrozenTrial, usual_steps: int, sign: int) -> Curve:
        steps = self._planned_steps(trial) or usual_steps
        if self._finished.get(trial.number, (0,))[0] == steps:
            return self._finished[trial.number][1]
        reports = sorted(trial.intermediate_values.items())
        losses = np.nan_to_num([sign * value for _, value in reports], nan=_WORST, posinf=_WORST, neginf=-_WORST)
        curve = Curve(
            [(step + 1) / steps for step, _ in reports],
            losses.tolist() if self._folds else list(accumulate(losses.tolist(), min)),
            trial.state is TrialState.COMPLETE and trial.user_attrs.get("ending") != Ending.TIME_UP,
        )
        if trial.state.is_finished():
            self._finished[trial.number] = steps, curve
        return curve


# These read only other trials' reports and the asking one's, and write nothing, so they can be asked from memory.
NEED_ONLY_REPORTS = (
    *(HalvingPruner, pruners.MedianPruner, pruners.PercentilePruner),
    *(pruners.ThresholdPruner, pruners.NopPruner),
)


def make_pruner(settings: Settings, *, is_objective: bool) -> pruners.BasePruner:
    warmup = settings.warmup_epochs
    if warmup is None:
        return pruners.NopPruner()
    if settings.pruner == defaults.PRUNER:
        folds = None if is_objective else settings.folds or 1
        return HalvingPruner(FOR_AN_ENSEMBLE if settings.ensemble else None, folds, warmup)
    first_rung = max(1, warmup)
    if settings.pruner == "successive-halving":
        return pruners.SuccessiveHalvingPruner(min_resource=first_rung, reduction_factor=3)
    if settings.pruner == "hyperband":
        return pruners.HyperbandPruner(min_resource=first_rung, max_resource=max(first_rung, settings.planned_epochs))
    if settings.pruner == defaults.FROM_SCRIPT:  # an objective with no study of its own, in a study that began so
        return pruners.MedianPruner()
    return pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=warmup, n_min_trials=3)
