"""A study as the plain document that `show --json` prints."""

from collections import Counter
from typing import Any

from nas_runner.data.manifest import Manifest
from nas_runner.protocol import PHASES
from nas_runner.store import tables
from nas_runner.store.ranking import pareto_front, ranked
from nas_runner.store.study import Row, StoredStudy

_TOP = 5
_TPE_BEGINS = 10  # Optuna's default: so many trials are drawn at random first
_TRIAL_FIELDS = (
    *("ending", "reason", "trainer", "trainer_reason", "parameters", "measures"),
    *("epochs", "best_epoch", "epoch_seconds", "metrics"),
)
_FAILURE_FIELDS = ("ending", "reason", "phase", "traceback", "log_tail")


def manifest_of(study: StoredStudy) -> Manifest | None:
    """As the database has it, so it outlives the cache and is the same on every host."""
    document = study.result("data")
    return Manifest.from_dict(document) if document else None


def current_result(study: StoredStudy, name: str, best: int | None) -> Row | None:
    """What was worked out for the study's winner, unless a better trial has come since."""
    document = study.result(name)
    return document if document and document.pop("best_trial") == best else None


def overview(study: StoredStudy) -> dict[str, Any]:
    states, values = {state.name: count for state, count in study.optuna.state_counts().items()}, study.optuna.values()
    best = next(iter(ranked(values, study.directions)), None)
    infeasible = study.count(tables.trials, ending="infeasible")
    names = study.settings.get("metric") or [None] * len(study.directions)
    return {
        "study": study.name,
        "space": study.settings.get("space"),
        "metric": names[0],
        "direction": study.directions[0],
        "objectives": [{"metric": name, "direction": way} for name, way in zip(names, study.directions, strict=True)],
        "trials": {
            "total": study.settings.get("trials"),
            "finished": states["COMPLETE"] + states["PRUNED"] + states["FAIL"],
            "complete": states["COMPLETE"],
            "pruned": max(0, states["PRUNED"] - infeasible),  # Optuna has no state for those
            "infeasible": infeasible,
            "failed": states["FAIL"],
            "running": states["RUNNING"],
            "waiting": states["WAITING"],
        },
        "best": None if best is None else {"trial": best, "value": values[best][0]},
    }


def summarise(study: StoredStudy) -> dict[str, Any]:
    document, values, kept = overview(study), study.optuna.values(), study.kept_models()
    rows = {row["trial"]: row for row in study.rows(tables.trials, leave_out=("architecture", "pipeline"))}

    def describe(number: int, names: tuple[str, ...]) -> Row:
        row = rows.get(number, {})
        params = row["params"] if row.get("ending") and row["params"] is not None else study.params(number)
        return {"trial": number, "params": params} | {name: row.get(name) for name in names}

    def scored(number: int) -> Row:
        scores = {"value": values[number][0], "values": values[number], "model_kept": number in kept}
        return describe(number, _TRIAL_FIELDS) | scores

    order = ranked(values, study.directions)
    best = order[0] if order else None
    trainers = Counter((row["trainer"], row["trainer_reason"]) for row in rows.values() if row["trainer"])
    manifest, runs = manifest_of(study), study.rows(tables.runs, leave_out=("study", "seconds", "lease_until"))
    return document | {
        "storage": str(study.location),
        "folder": str(study.folder.path) if study.key else None,
        "settings": _as_flags(study.settings),
        "classes": manifest and manifest.classes,
        "best": None if best is None else scored(best),
        "top": [scored(number) for number in order[:_TOP]],
        "pareto_front": [scored(number) for number in pareto_front(values, study.directions) if study.directions[1:]],
        "retrained": current_result(study, "retrained", best),
        "test": current_result(study, "test", best),
        "warnings": _warnings(study, document["trials"]["finished"], [values[number] for number in order]),
        "failures": [
            describe(row["number"], _FAILURE_FIELDS) for row in study.optuna.outcomes() if row["state"] == "FAIL"
        ],
        "trainers": [
            {"trainer": name, "trainer_reason": why, "trials": count} for (name, why), count in trainers.most_common()
        ],
        "phase_seconds": {p: sum((row["phase_seconds"] or {}).get(p, 0.0) for row in rows.values()) for p in PHASES},
        "runs": [row | {"settings": _as_flags(row["settings"])} for row in runs],
    }


def _as_flags(settings: Row) -> Row:
    return {name: value for name, value in settings.items() if name != "default_epochs"}


def _warnings(study: StoredStudy, finished: int, values: list[list[float]]) -> list[str]:
    warnings = []
    if (tied := sum(own == values[0] for own in values)) > 1:
        warnings.append(
            f"{tied} trials tie for the best score, so the winner among them is arbitrary. "
            "`nas-runner retrain` tells them apart; so does a finer --metric, such as val_loss."
        )
    if study.settings.get("sampler") == "tpe" and 0 < finished <= _TPE_BEGINS:
        warnings.append(
            f"TPE draws its first {_TPE_BEGINS} trials at random, so it has not begun: give it more --trials."
        )
    return warnings
