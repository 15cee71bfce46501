"""Pruners, and how long a trial is safe from them."""

import math

from optuna import pruners

from nas_runner.config.settings import Settings

# BatchNorm's moving statistics (momentum 0.99) are still mostly their initial values after a few
# dozen steps, so until then validation scores say little about a model.
_DEFAULT_WARMUP_STEPS = 150
# These read only complete trials and the asking one's reports, and write nothing, so they can be asked from memory.
NEED_ONLY_REPORTS = (pruners.MedianPruner, pruners.PercentilePruner, pruners.ThresholdPruner, pruners.NopPruner)


def warmup_epochs(settings: Settings) -> int | None:
    if settings.pruner == "none":
        return None
    return max(2, math.ceil(settings.planned_epochs / 4)) if settings.pruner_warmup is None else settings.pruner_warmup


def warmup_steps(settings: Settings) -> int:
    return _DEFAULT_WARMUP_STEPS if settings.pruner_warmup is None else 0


def make_pruner(settings: Settings) -> pruners.BasePruner:
    warmup = warmup_epochs(settings)
    if warmup is None:
        return pruners.NopPruner()
    if settings.pruner == "median":
        return pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=warmup, n_min_trials=3)
    first_rung = max(1, warmup)
    if settings.pruner == "successive-halving":
        return pruners.SuccessiveHalvingPruner(min_resource=first_rung, reduction_factor=3)
    return pruners.HyperbandPruner(min_resource=first_rung, max_resource=max(first_rung, settings.planned_epochs))
