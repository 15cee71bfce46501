"""Optuna's tree-structured Parzen estimator."""

from optuna.samplers import BaseSampler, TPESampler

from nas_runner.tuning.samplers.kind import SamplerKind, StudyView
from nas_runner.tuning.samplers.no_repeats import is_used_up
from nas_runner.tuning.samplers.seeded import PerTrialSeededSampler


def _make(seed: int, view: StudyView) -> BaseSampler:
    return PerTrialSeededSampler(lambda own_seed: TPESampler(seed=own_seed), seed, view)


SAMPLER = SamplerKind(_make, is_used_up, needs_fresh_trials=False, is_steered=True, random_trials=10)
