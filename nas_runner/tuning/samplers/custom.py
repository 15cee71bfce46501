"""A user's own sampler, from a script or from `nas_runner.optimize`."""

from optuna.samplers import BaseSampler, TPESampler

from nas_runner.tuning.samplers.kind import SamplerKind, StudyView
from nas_runner.tuning.samplers.seeded import PerTrialSeededSampler


def custom_kind(sampler: BaseSampler) -> SamplerKind:
    def make(seed: int, view: StudyView) -> BaseSampler:
        # It keeps its own random state. TPE is wrapped only so that it sees failed trials.
        return PerTrialSeededSampler(lambda _: sampler, seed, view) if type(sampler) is TPESampler else sampler

    return SamplerKind(make)
