"""Gather all that a study knows of one trial."""

from nas_runner.api.results import Trial
from nas_runner.store.curves import curves_of
from nas_runner.store.logs import log_tail
from nas_runner.store.rows import EpochRow
from nas_runner.store.study import StoredStudy


def details_of(study: StoredStudy, number: int) -> Trial:
    state, row = study.state_of(number), study.trial_row(number)
    values, lineage = study.optuna.values().get(number), study.lineage(number)
    is_ours = row.run is not None
    log = study.folder.log(number) if is_ours and study.folder.log(number).exists() else None
    curve = [{**own.metrics, "epoch": own.epoch, "seconds": own.seconds} for own in study.rows(EpochRow, trial=number)]
    folds = curves_of(study, number) if curve else {}
    if len(folds) > 1:
        places = ((fold, epoch) for fold, own in folds.items() for epoch in own)
        curve = [own | {"fold": fold, "fold_epoch": epoch} for own, (fold, epoch) in zip(curve, places, strict=True)]
    metric = study.settings.metric[0] if study.key else None
    reports = sorted(study.stored_trial(number).intermediate_values.items())
    return {
        "study": study.name,
        "trial": number,
        "ending": row.ending or state.name.lower(),
        "reason": row.reason,
        "metric": metric,
        "value": values[0] if values else None,
        "params": study.params(number),
        "seed": study.settings.seed_of(lineage[0]) if is_ours else None,
        "parent_trial": lineage[-2] if lineage[1:] else None,
        "parameters": row.parameters,
        "measures": row.measures,
        "metrics": row.metrics,
        "best_epoch": row.best_epoch,
        "curve": curve or [{"epoch": step, metric or "value": value} for step, value in reports],
        "trainer": row.trainer,
        "trainer_reason": row.trainer_reason,
        "phase_seconds": row.phase_seconds,
        "peak_memory_mb": row.peak_memory_mb,
        "traceback": row.traceback,
        "log": str(log) if log else None,
        "log_tail": log_tail(log) if log else row.log_tail,
        "debug": study.location.command("debug", study.name, "--trial", str(number)) if is_ours else None,
    }
