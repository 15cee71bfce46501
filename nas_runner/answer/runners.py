"""Give the model behind `predict` and `evaluate`. One that needs a backend runs in a job, and not in the caller."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from nas_runner.answer.current import require_answer
from nas_runner.answer.export.card import read_card
from nas_runner.answer.files import predictor_for
from nas_runner.answer.intervals import with_intervals
from nas_runner.answer.jobs import outputs_of
from nas_runner.answer.model_runner import ModelRunner, require_loadable
from nas_runner.answer.record import Answer
from nas_runner.data.problems import problem_of
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import Predictor, WeightedModel
from nas_runner.options.backends import holds_text, installed_backend
from nas_runner.store.study import StoredStudy
from nas_runner.utils.model_notes import trusted_code_of


def of_file(model: Path, *, trust_code: bool) -> ModelRunner:
    card, code = read_card(model), trusted_code_of(model.absolute(), trust_code)
    predictor = Predictor([WeightedModel(model.absolute())], code=code, is_exported=True)
    backend = installed_backend(card.backend)
    require_loadable(card, backend, str(model))
    return _runner(str(model), replace(predictor, data=card.manifest, takes_encoded=card.takes_encoded), backend)


def of_study(study: StoredStudy) -> ModelRunner:
    return of_answer(study, with_intervals(study, require_answer(study)))


def of_answer(study: StoredStudy, answer: Answer) -> ModelRunner:
    predictor = predictor_for(study, answer)
    data, backend = predictor.data, installed_backend(study.settings.backend)
    takes_encoded = bool(data and data.takes_text and not holds_text(backend))
    return _runner(study.name, replace(predictor, takes_encoded=takes_encoded), backend)


def _runner(name: str, predictor: Predictor, backend: str) -> ModelRunner:
    recipe = predictor.data.recipe if predictor.data else None
    run = partial(outputs_of, predictor, problem_of(recipe.layout if recipe else None), Slot(), backend)
    return ModelRunner(name, predictor.data, run, predictor.takes_encoded)
