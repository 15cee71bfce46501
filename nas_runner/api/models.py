"""Go from a study to a model, and from that to predictions."""

from pathlib import Path
from typing import TYPE_CHECKING

from nas_runner.api.common import PathLike, Several, opened, quiet_optuna
from nas_runner.defaults import STORAGE
from nas_runner.documents import Export, Scores, Study
from nas_runner.options.calls import overrides_among, public
from nas_runner.options.table import RetrainOptions

if TYPE_CHECKING:
    import pandas as pd


@public
def retrain(
    study: str,
    *,
    storage: str = STORAGE,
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
    """Rerun the best trials so that a lucky one does not win, and train the winner longer.

    Returns what `show` does.
    """
    overrides = overrides_among(locals())
    from nas_runner.health import known_health
    from nas_runner.models import retrain, test_scores
    from nas_runner.utils.stored import from_stored
    from nas_runner.views.live import live_view
    from nas_runner.views.summary import summarise

    with opened(storage, write=True) as database, live_view(quiet=quiet):
        stored = database.get(study)
        with database.exclusive(study):
            retrain.retrain(stored, from_stored(RetrainOptions, overrides))
            test_scores.score_test_data(stored)
        return summarise(stored, known_health(stored))


@public
def export(study: str, output: PathLike, *, storage: str = STORAGE, trial: int | None = None) -> Export:
    """Write the ensemble, the retrained or the best model, with its preprocessing, to a file that stock Keras loads."""
    from nas_runner.models.export import export_model

    with opened(storage) as database:
        return export_model(database.get(study), Path(output).expanduser(), trial)


@public
def predict(
    model: PathLike, data: PathLike, *, keep: Several[str] | None = None, backtest: bool = False
) -> "pd.DataFrame":
    """Give a prediction for each row of a file, with each class's probability, or forecast the rows that follow it."""
    from nas_runner.models import predict
    from nas_runner.views.live import live_view

    with quiet_optuna(), live_view(quiet=False):
        return predict.predict(Path(model).expanduser(), Path(data).expanduser(), [*(keep or [])], backtest=backtest)


@public
def evaluate(model: PathLike, data: PathLike) -> Scores:
    """Score a model on labelled data, beside a trivial baseline."""
    from nas_runner.models import predict
    from nas_runner.views.live import live_view

    with quiet_optuna(), live_view(quiet=False):
        return predict.evaluate(Path(model).expanduser(), Path(data).expanduser())
