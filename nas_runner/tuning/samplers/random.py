"""Draw each parameter at random."""

from optuna.samplers import RandomSampler

from nas_runner.tuning.samplers.kind import SamplerKind
from nas_runner.tuning.samplers.seeded import PerTrialSeededSampler

SAMPLER = SamplerKind(lambda seed, _: PerTrialSeededSampler(RandomSampler, seed), needs_fresh_trials=False)
