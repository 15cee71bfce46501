"""Optuna's pruners, by their names as flags."""

from optuna import pruners

from nas_runner.options.settings.settings import Settings

# These read only complete trials and the asking one's reports, and write nothing, so they can be asked from memory.
NEED_ONLY_REPORTS = (pruners.MedianPruner, pruners.PercentilePruner, pruners.ThresholdPruner, pruners.NopPruner)


def make_pruner(settings: Settings) -> pruners.BasePruner:
    warmup = settings.warmup_epochs
    if warmup is None:
        return pruners.NopPruner()
    first_rung = max(1, warmup)
    if settings.pruner == "successive-halving":
        return pruners.SuccessiveHalvingPruner(min_resource=first_rung, reduction_factor=3)
    if settings.pruner == "hyperband":
        return pruners.HyperbandPruner(min_resource=first_rung, max_resource=max(first_rung, settings.planned_epochs))
    return pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=warmup, n_min_trials=3)
