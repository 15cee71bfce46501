"""What a search under --timeout knows of its time: how much is left, and what each trial has cost."""

import statistics
import time
from dataclasses import dataclass

from nas_runner.jobs.protocol import TrainerKind
from nas_runner.options.settings.budget import Budget
from nas_runner.store.rows import TrialRow

_TRIALS_WANTED = 20  # a trial may always take this share of all the workers' time
_GROWTH = 2.5  # and this many times as long as the best trial
_MANY_TRIALS = 40
_TELLING_SHARE = 0.25  # of its epochs, before which a trial says little


@dataclass(frozen=True)
class _Cost:
    other_seconds: float
    epoch_seconds: float
    epochs: int


class TimeBudget:
    def __init__(self, deadline: float, budget: Budget) -> None:
        self._deadline, self._worker_seconds, self._folds = deadline, budget.seconds * budget.workers, budget.folds
        self._costs: dict[int, _Cost] = {}
        self._shortest_try: float | None = None
        self._full_epochs = 0

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.time()

    def note(self, row: TrialRow, *, in_this_run: bool = True) -> None:
        if not (row.ending and row.epochs and row.epoch_seconds and row.phase_seconds):
            return
        # Waiting for the import and filling the cache do not come again.
        again = [row.phase_seconds.get(phase, 0.0) for phase in ("build", "trace", "saving", "sampler", "telemetry")]
        cost = _Cost(sum(again), row.epoch_seconds, row.epochs)
        if TrainerKind.needs_one_epoch(row.trainer):  # so it takes no longer where other trials have more epochs
            cost = _Cost(sum(again) + row.epochs * row.epoch_seconds, 0.0, 0)
        self._costs[row.trial] = cost
        self._full_epochs = max(self._full_epochs, row.epochs)
        if in_this_run:
            share = (self._folds - 1 + _TELLING_SHARE) / self._folds  # a trial has no score without its last fold
            seconds = cost.other_seconds + max(1, share * self._full_epochs) * cost.epoch_seconds
            self._shortest_try = min(seconds, self._shortest_try or seconds)

    def costs(self) -> dict[int, float]:
        """Give the seconds that each trial took, or would have taken had it not been cut short."""
        return {n: cost.other_seconds + self._full_epochs * cost.epoch_seconds for n, cost in self._costs.items()}

    def allowance(self, best_seconds: float) -> float:
        """Give the most that the next trial should cost. It grows as costlier models prove better."""
        return min(self.seconds_left, max(self._worker_seconds / _TRIALS_WANTED, _GROWTH * best_seconds))

    def is_tight(self) -> bool:
        """Say whether so few trials fit that none should be spent on a random draw."""
        return _MANY_TRIALS * statistics.median(self.costs().values()) > self._worker_seconds

    def has_time_for_a_trial(self) -> bool:
        """Say whether even the cheapest could still train long enough to say something."""
        return self.seconds_left > (self._shortest_try or 0)
