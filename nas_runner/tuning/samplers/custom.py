"""A user's own sampler, from a script or from `nas_runner.optimize`."""

from functools import partial

from optuna.samplers import BaseSampler, GridSampler, TPESampler

from nas_runner.compat.optuna_studies import is_grid_used_up
from nas_runner.tuning.samplers.kind import SamplerKind, StudyView
from nas_runner.tuning.samplers.seeded import PerTrialSeededSampler


def custom_kind(sampler: BaseSampler) -> SamplerKind:
    def make(seed: int, view: StudyView) -> BaseSampler:
        # It keeps its own random state. TPE is wrapped only so that it sees failed trials.
        return PerTrialSeededSampler(lambda _: sampler, seed, view) if type(sampler) is TPESampler else sampler

    return SamplerKind(make, partial(is_grid_used_up, sampler) if isinstance(sampler, GridSampler) else None)
