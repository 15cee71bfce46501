"""Choose an answer from a search's trials: an ensemble, or the best trial's model. This reads files, and runs none."""

from collections.abc import Container

from nas_runner.answer.ensemble import blend, saw_validation
from nas_runner.answer.record import Answer, Member
from nas_runner.data.scoring.metrics import TUNED
from nas_runner.errors import UsageError
from nas_runner.store.study import StoredStudy


def candidates_of(study: StoredStudy) -> list[int]:
    """List the trials that the answer is chosen from, the best first."""
    return _with_predictions(study) or study.ranked()[:1]


def choose(study: StoredStudy, leave_out: Container[int] = ()) -> Answer | None:
    ensemble = blend(study, {n: study.folder.member(n) for n in _with_predictions(study) if n not in leave_out})
    order = [number for number in study.ranked() if number not in leave_out]
    return ensemble or (of_trial(study, order[0]) if order else None)


def of_trial(study: StoredStudy, trial: int) -> Answer:
    """Make an answer of one trial's model, which is that of its first fold."""
    row, values, settings = study.trial_row(trial), study.optuna.values(), study.settings
    if trial not in values:
        cause = f"since it is not a complete trial of '{study.name}'"
        raise UsageError(f"Trial {trial} has no saved model, {cause}.{other_models(study)}")
    is_tuned = any(name.removeprefix("val_") in TUNED for name in settings.metric)
    member = Member(trial, study.folder.name_of(study.folder.model(trial)), 1.0, saw_validation(study, row, 0))
    return Answer(
        [member],
        chosen_from=[trial],
        choice=f"trial {trial}",
        metric=settings.metric[0],
        value=values[trial][0],
        metrics=row.metrics,
        threshold=(row.metrics or {}).get("threshold") if is_tuned else None,
    )


def other_models(study: StoredStudy, but: int | None = None) -> str:
    """Word the end of a message about a model that is missing."""
    saved = study.kept_models() - {but}
    kept = ", ".join(str(number) for number in study.ranked() if number in saved)
    return f" You can choose a trial that has one with --trial: {kept}." if kept else ""


def _with_predictions(study: StoredStudy) -> list[int]:
    kept = study.kept_members() if study.settings.ensemble else {}
    whole = {number for number, paths in kept.items() if study.folder.member(number).held_out in paths}
    whole -= study.superseded() if whole else set()
    return [number for number in study.ranked() if number in whole]
