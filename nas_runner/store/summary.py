"""A study as the plain document that `show --json` prints."""

from collections import Counter
from typing import Any

from optuna.study import StudyDirection

from nas_runner.data.cache import Manifest
from nas_runner.protocol import PHASES
from nas_runner.store import tables
from nas_runner.store.study import Row, StoredStudy

_TOP = 5
_TRIAL_FIELDS = (
    "ending",
    "reason",
    "trainer",
    "trainer_reason",
    "parameters",
    "epochs",
    "best_epoch",
    "epoch_seconds",
    "metrics",
)
_FAILURE_FIELDS = ("ending", "reason", "phase", "traceback", "log_tail")


def ranked_outcomes(study: StoredStudy, outcomes: list[Row]) -> list[Row]:
    """The complete trials, best first."""
    sign = -1 if _direction(study) == "maximize" else 1
    complete = (row for row in outcomes if row["state"] == "COMPLETE" and row["value"] is not None)
    return sorted(complete, key=lambda row: (sign * row["value"], row["number"]))


def overview(study: StoredStudy) -> dict[str, Any]:
    outcomes = study.outcomes()
    states = Counter(row["state"] for row in outcomes)
    best = next(iter(ranked_outcomes(study, outcomes)), None)
    return {
        "study": study.name,
        "space": study.settings.get("space"),
        "metric": study.settings.get("metric"),
        "direction": _direction(study),
        "trials": {
            "total": study.settings.get("trials"),
            "finished": states["COMPLETE"] + states["PRUNED"] + states["FAIL"],
            "complete": states["COMPLETE"],
            "pruned": states["PRUNED"],
            "failed": states["FAIL"],
            "running": states["RUNNING"],
            "waiting": states["WAITING"],
        },
        "best": best and {"trial": best["number"], "value": best["value"]},
    }


def summarise(study: StoredStudy) -> dict[str, Any]:
    outcomes = study.outcomes()
    rows = {row["trial"]: row for row in study.rows(tables.trials)}
    kept = study.folder.kept_models() if study.key else set()

    def describe(outcome: Row, names: tuple[str, ...]) -> Row:
        row = rows.get(outcome["number"], {})
        params = study.storage.get_trial_params(outcome["trial_id"])
        return {"trial": outcome["number"], "params": params} | {name: row.get(name) for name in names}

    top = [
        describe(outcome, _TRIAL_FIELDS) | {"value": outcome["value"], "model_kept": outcome["number"] in kept}
        for outcome in ranked_outcomes(study, outcomes)[:_TOP]
    ]
    trainers = Counter((row["trainer"], row["trainer_reason"]) for row in rows.values() if row["trainer"])
    manifest = Manifest.read(study.folder.data) if study.key else None
    return overview(study) | {
        "storage": str(study.location),
        "folder": str(study.folder.path) if study.key else None,
        "settings": study.settings,
        "classes": manifest and manifest.spec.classes,
        "best": top[0] if top else None,
        "top": top,
        "failures": [describe(outcome, _FAILURE_FIELDS) for outcome in outcomes if outcome["state"] == "FAIL"],
        "trainers": [
            {"trainer": name, "reason": why, "trials": count} for (name, why), count in trainers.most_common()
        ],
        "phase_seconds": {p: sum((row["phase_seconds"] or {}).get(p, 0.0) for row in rows.values()) for p in PHASES},
        "runs": [{name: value for name, value in row.items() if name != "study"} for row in study.rows(tables.runs)],
    }


def _direction(study: StoredStudy) -> str:
    return (
        "maximize" if study.storage.get_study_directions(study.study_id)[0] == StudyDirection.MAXIMIZE else "minimize"
    )
