"""Find a study's answer: the stored one, or a new choice if trials have come or gone since, as after a kill."""

from dataclasses import replace

from nas_runner.answer import earlier_formats
from nas_runner.answer.choosing import candidates_of, choose, of_trial
from nas_runner.answer.record import Answer
from nas_runner.data.scoring.metrics import error_in
from nas_runner.errors import UsageError
from nas_runner.store.study import StoredStudy
from nas_runner.utils.stored import to_stored

_RESULT = "answer"


def answer_of(study: StoredStudy) -> Answer | None:
    """Give None if no trial of ours is complete."""
    if study.key is None:
        return None
    stored, candidates = stored_answer(study), candidates_of(study)
    # The trials know only the study's own data, so none of them replaces a model of later data.
    if stored and (stored.chosen_from == candidates or stored.later_data):
        return stored
    chosen = choose(study)
    if stored and chosen and stored.choice == chosen.choice:  # the new trials have changed nothing
        return replace(stored, chosen_from=candidates, ensemble=(stored if stored.retrained else chosen).ensemble)
    return replace(stored, chosen_from=candidates) if stored and chosen and _stays_better(stored, chosen) else chosen


def newer_choice(study: StoredStudy, answer: Answer) -> Answer | None:
    """Give what the search would choose now, if its later trials have changed that."""
    chosen = None if answer.chosen_from == candidates_of(study) else choose(study)
    return chosen if chosen and chosen.choice != answer.choice else None


def _stays_better(stored: Answer, chosen: Answer) -> bool:
    """Whether a retrained ensemble beats the one that later trials give, on the same held-out rows."""
    if not (stored.retrained and stored.ensemble and stored.value is not None and chosen.value is not None):
        return False
    return error_in(stored.metric, stored.value) < error_in(chosen.metric, chosen.value)


def require_answer(study: StoredStudy, trial: int | None = None) -> Answer:
    """Give the answer, or one trial's model. Beside an ensemble, or in place of a lost one, that may be retrained."""
    answer = answer_of(study)
    if answer is None:
        raise UsageError(f"The study '{study.name}' has no finished model to export. See {study.command('show')}.")
    if trial is None:
        return answer
    retrained = answer if answer.retrained else earlier_formats.retrained_answer(study)
    is_of_this_trial = retrained and not retrained.ensemble and retrained.trial == trial
    if retrained and is_of_this_trial and (study.settings.ensemble or trial not in study.kept_models()):
        return retrained
    return of_trial(study, trial)


def before_retraining(study: StoredStudy, answer: Answer) -> Answer:
    """Give the search's own models that are most like those of a retrained answer."""
    if not answer.ensemble and answer.trial in study.kept_models():
        return of_trial(study, answer.trial)
    return choose(study) or answer


def stored_answer(study: StoredStudy) -> Answer | None:
    document = study.result(_RESULT)
    return Answer.from_stored(document) if document else earlier_formats.stored_answer(study)


def store_answer(study: StoredStudy, answer: Answer) -> None:
    study.set_result(_RESULT, to_stored(answer))
