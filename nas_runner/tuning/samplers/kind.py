"""What the supervisor needs to know of a sampler."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from nas_runner.options.table import SAMPLERS

StudyView = Callable[[optuna.Study], optuna.Study]  # shows a study with its failed trials as the worst ones


@dataclass(frozen=True)
class SamplerKind:
    make: Callable[[int, StudyView], BaseSampler]  # from the study's seed
    is_exhausted: Callable[[Sequence[FrozenTrial]], bool] | None = None  # whether nothing is left to try
    needs_fresh_trials: bool = True  # False if it does no harm to see running trials a moment late
    one_at_a_time: bool = False  # a trial must have drawn all its parameters before the next one starts
    is_steered: bool = False  # away from repeats, and toward cheap models under a time limit
    random_trials: int = 0  # that it draws before it begins to learn


def sampler_kind(name: str) -> SamplerKind:
    """Find a sampler by its name. TPE stands in for a user's own, where a study is resumed without that."""
    file = name.replace("-", "_") if name in SAMPLERS else "tpe"
    kind: SamplerKind = importlib.import_module(f"{__package__}.{file}").SAMPLER
    return kind
