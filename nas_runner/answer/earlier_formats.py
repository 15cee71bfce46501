"""Up to format 2, a study stored its ensemble, its retraining and its test scores apart. Make one answer of them."""

from dataclasses import replace
from typing import cast

from nas_runner.answer.choosing import of_trial
from nas_runner.answer.ensemble import of_ensemble
from nas_runner.answer.record import Answer, Member
from nas_runner.api.results import Ensemble, Retrained, Scores
from nas_runner.store.study import StoredStudy
from nas_runner.utils.stored import Document


def stored_answer(study: StoredStudy) -> Answer | None:
    if ensemble := study.result("ensemble"):
        answer = of_ensemble(study, cast(Ensemble, ensemble), {})
    elif not study.settings.ensemble and (order := study.ranked()):
        answer = retrained_answer(study) or of_trial(study, order[0])
    else:
        return None
    test = _for_best_trial(study, "test")
    is_its_own = test and (test.pop("trial"), test.pop("retrained")) == (answer.trial, bool(answer.retrained))
    return replace(answer, test=cast(Scores, test)) if is_its_own else answer


def retrained_answer(study: StoredStudy) -> Answer | None:
    retrained = cast(Retrained | None, _for_best_trial(study, "retrained"))
    if retrained is None:
        return None
    trial, best = retrained["trial"], of_trial(study, study.ranked()[0])
    files = (f"retrained/{number}.keras" for number in range(retrained["ensemble"]))
    members = [Member(trial, file, saw_validation=retrained["all_data"]) for file in files]
    threshold = of_trial(study, trial).threshold
    return Answer(members, best.chosen_from, best.choice, best.metric, threshold=threshold, retrained=retrained)


def _for_best_trial(study: StoredStudy, name: str) -> Document | None:
    document = study.result(name)
    return document if document and [document.pop("best_trial")] == study.ranked()[:1] else None
