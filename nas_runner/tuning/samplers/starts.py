"""Begin with configurations that have worked: a space's portfolio, or the best of another study."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from nas_runner.api import results as documents
from nas_runner.tuning.samplers.ranges import nearest_allowed
from nas_runner.tuning.samplers.wrapper import Space, Wrapper, is_enqueued


class Starts(Wrapper):
    """Gives the trials from number `first` on one configuration each. Enqueued trials keep their own.

    The space may have changed since: a number is moved into its range, and whatever else does not fit is sampled.
    """

    def __init__(self, inner: BaseSampler, starts: Sequence[documents.Params], first: int) -> None:
        super().__init__(inner, 0)
        self._starts, self._first = starts, first
        self._plain_from: int | None = None  # a trial that is known to come after them all

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Space:
        return {} if self._start_for(study, trial) else super().infer_relative_search_space(study, trial)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        start = self._start_for(study, trial)
        # A family's own name for it, where a space was searched alone and is now one of a list.
        name = param_name if param_name in start else param_name.partition(".")[2]
        value, wanted = start.get(name), param_distribution
        if isinstance(wanted, CategoricalDistribution) and name in start and value in wanted.choices:
            return value
        if isinstance(wanted, IntDistribution | FloatDistribution) and isinstance(value, int | float):
            return nearest_allowed(value, wanted)
        return super().sample_independent(study, trial, param_name, param_distribution)

    def _start_for(self, study: optuna.Study, trial: FrozenTrial) -> documents.Params:
        if not self._first <= trial.number < (self._plain_from or trial.number + 1) or is_enqueued(trial):
            return {}
        place = sum(
            self._first <= other.number < trial.number and not is_enqueued(other) for other in study.get_trials(False)
        )
        if place < len(self._starts):
            return self._starts[place]
        self._plain_from = trial.number
        return {}
