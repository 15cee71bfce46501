"""The model behind `predict` and `evaluate`: an exported file, or a study's answer."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nas_runner.answer.current import require_answer
from nas_runner.answer.export.card import Card, read_card
from nas_runner.answer.files import predictor_for
from nas_runner.answer.jobs import outputs_of
from nas_runner.answer.record import Answer
from nas_runner.answer.scoring import Run, with_intervals
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.problems import problem_of
from nas_runner.errors import UsageError
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import Predictor, WeightedModel
from nas_runner.options.backends import holds_text, installed_backend
from nas_runner.options.formats import FORMATS, KERAS
from nas_runner.store.study import StoredStudy
from nas_runner.utils.model_notes import code_file_of


@dataclass(frozen=True)
class ModelRunner:
    name: str
    manifest: Manifest | None  # None if a script loaded its data itself
    outputs_for: Run
    takes_encoded: bool = False

    def run(self, x: Nested[Array], rows: Array | None) -> list[Array]:
        """Give each output, for some rows of raw inputs or for all."""
        recipe = self.manifest.recipe if self.manifest and self.takes_encoded else None
        outputs = self.outputs_for(recipe.encode_inputs(x) if recipe else x, rows)
        return self.manifest.as_probabilities(outputs) if self.manifest else outputs


def is_file_name(model: str) -> bool:
    """Tell a model's file from a study's name."""
    path = Path(model).expanduser()
    return path.is_file() or path.suffix in (own.suffix for own in FORMATS)


def of_file(model: Path, *, trust_code: bool) -> ModelRunner:
    if model.suffix in (own.suffix for own in FORMATS if own is not KERAS):
        raise UsageError(
            f"{model} is for another runtime. Give a .keras file that `export` wrote, or the study's name."
        )
    card, code = read_card(model), code_file_of(model.absolute())
    predictor = Predictor(
        [WeightedModel(model.absolute())], code=code if trust_code and code.exists() else None, is_exported=True
    )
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


def require_loadable(card: Card, backend: str, name: str) -> None:
    if card.manifest and card.manifest.takes_text and not card.takes_encoded and not holds_text(backend):
        raise UsageError(
            f"{name} looks up text, which only TensorFlow can do. Use that, or export it with --backend {backend}."
        )


def _runner(name: str, predictor: Predictor, backend: str) -> ModelRunner:
    recipe = predictor.data.recipe if predictor.data else None
    run = partial(outputs_of, predictor, problem_of(recipe.layout if recipe else None), Slot(), backend)
    return ModelRunner(name, predictor.data, run, predictor.takes_encoded)
