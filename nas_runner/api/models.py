"""Go from a study to a model, and from that to predictions."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nas_runner.api.common import DataLike, ModelLike, PathLike, Several, StudyLike, opened, quiet_optuna
from nas_runner.api.results import Export, Scores, Study
from nas_runner.compat.keras_here import keras_here
from nas_runner.errors import UsageError
from nas_runner.options.calls import overrides_among, public
from nas_runner.options.defaults import STORAGE
from nas_runner.utils.model_notes import trusted_code_of
from nas_runner.views.notebook import shown

if TYPE_CHECKING:
    import keras
    import pandas as pd

    from nas_runner.answer.model_runner import ModelRunner
    from nas_runner.api.loaded import LoadedModel
    from nas_runner.store.study import StoredStudy


@public
def retrain(
    study: StudyLike,
    *,
    storage: str = STORAGE,
    data: DataLike = None,
    top: int | None = None,
    seeds: int | None = None,
    trial: int | None = None,
    epochs: int | None = None,
    timeout: float | None = None,
    ensemble: int | None = None,
    all_data: bool | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> Study:
    """Train the study's answer again: for longer, or on later data.

    Returns what `show` does.
    """
    overrides = overrides_among(locals())
    from nas_runner.answer.retrain import retrain as retrain_study
    from nas_runner.answer.scoring import settle_answer
    from nas_runner.diagnosis.health import known_health
    from nas_runner.jobs.given import as_files
    from nas_runner.jobs.inputs import checked_files
    from nas_runner.views.live import live_view
    from nas_runner.views.study import print_study
    from nas_runner.views.summary import summarise

    with opened(storage, write=True) as database, live_view(quiet=quiet):
        stored = database.get(str(study))
        with database.exclusive(stored.name), as_files(overrides, stored.settings) as overrides:
            retrain_study(stored, checked_files(overrides))
            settle_answer(stored)
        return shown(summarise(stored, known_health(stored)), print_study)


@public
def export(
    study: StudyLike,
    output: PathLike,
    *,
    storage: str = STORAGE,
    trial: int | None = None,
    format: str | None = None,
    quantize: bool = False,
    backend: str | None = None,
) -> Export:
    """Write the study's answer to a file, and check that the file gives the same answers."""
    from nas_runner.answer.export.writing import export_model
    from nas_runner.views.live import live_view
    from nas_runner.views.models import print_export

    with opened(storage) as database, live_view(quiet=False):
        stored, path = database.get(str(study)), Path(output).expanduser()
        result = export_model(stored, path, trial, format, quantize=quantize, backend=backend)
    return shown(result, print_export)


@public
def best_model(study: StudyLike, *, storage: str = STORAGE, trial: int | None = None) -> "keras.Model":
    """Give the Keras model that `export` would write, with its preprocessing. This imports Keras."""
    with opened(storage) as database:
        backend = keras_here(database.get(str(study)).settings.backend)
    with tempfile.TemporaryDirectory() as scratch:
        export(study, path := Path(scratch, "model.keras"), storage=storage, trial=trial, backend=backend)
        from nas_runner.worker.loading import load_keras

        return load_keras(path, trusted_code_of(path, is_trusted=True), compile=True)


@public
def load(model: ModelLike, *, trust_code: bool = False, storage: str = STORAGE) -> "LoadedModel":
    """Load a model into this process once, so that each later prediction is quick.

    The result has the methods `predict` and `evaluate`, which take what the functions do, less the model.
    """
    from nas_runner.answer.in_process import opened_here
    from nas_runner.answer.model_runner import is_file_name
    from nas_runner.api.loaded import LoadedModel

    if is_file_name(name := str(model)):
        return LoadedModel(opened_here(Path(name).expanduser(), name, trust_code=trust_code))
    with _study_named(name, storage) as study:
        backend = keras_here(study.settings.backend)
    with tempfile.TemporaryDirectory() as scratch:
        export(name, path := Path(scratch, "model.keras"), storage=storage, backend=backend)
        return LoadedModel(opened_here(path, name, trust_code=True))


@public
def predict(
    model: ModelLike,
    data: DataLike,
    *,
    keep: Several[str] | None = None,
    backtest: bool = False,
    trust_code: bool = False,
    storage: str = STORAGE,
) -> "pd.DataFrame":
    """Give a prediction for each row of the data, with each class's probability, or forecast the rows that follow."""
    from nas_runner.answer import predict

    with _source(str(model), storage, trust_code) as source:
        return predict.predict(source, data, [*(keep or [])], backtest=backtest)


@public
def evaluate(model: ModelLike, data: DataLike, *, trust_code: bool = False, storage: str = STORAGE) -> Scores:
    """Score a model on labelled data, beside a trivial baseline."""
    from nas_runner.answer import predict
    from nas_runner.views.models import print_scores

    with _source(str(model), storage, trust_code) as source:
        return shown(predict.evaluate(source, data), print_scores)


@contextmanager
def _source(model: str, storage: str, trust_code: bool) -> Iterator["ModelRunner"]:
    from nas_runner.answer.in_process import needs_no_backend, opened_here
    from nas_runner.answer.model_runner import is_file_name
    from nas_runner.views.live import live_view

    path = Path(model).expanduser()
    with live_view(quiet=False):
        if needs_no_backend(path):
            yield opened_here(path, model, trust_code=False)
            return
        from nas_runner.answer.runners import of_file, of_study

        if is_file_name(model):
            with quiet_optuna():
                yield of_file(path, trust_code=trust_code)
            return
        with _study_named(model, storage) as study:
            yield of_study(study)


@contextmanager
def _study_named(model: str, storage: str) -> Iterator["StoredStudy"]:
    with ExitStack() as stack:
        try:
            study = stack.enter_context(opened(storage)).get(model)
        except UsageError as error:
            raise UsageError(f"{model} is neither a file that `export` wrote nor a study. {error}") from None
        yield study
