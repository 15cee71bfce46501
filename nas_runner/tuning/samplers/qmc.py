"""Follow a quasi-random sequence, which covers a space more evenly than chance does."""

from optuna.samplers import BaseSampler, QMCSampler, RandomSampler

from nas_runner.tuning.samplers.kind import SamplerKind, StudyView
from nas_runner.tuning.samplers.seeded import PerTrialSeededSampler
from nas_runner.utils.seeds import derive_seed


def _make(seed: int, _: StudyView) -> BaseSampler:
    def for_one_draw(own_seed: int) -> BaseSampler:
        # One scrambling for the whole study; Optuna stores how far along the sequence it is.
        others = RandomSampler(own_seed)
        return QMCSampler(
            scramble=True, seed=derive_seed(seed), independent_sampler=others, warn_independent_sampling=False
        )

    return PerTrialSeededSampler(for_one_draw, seed)


SAMPLER = SamplerKind(_make)
