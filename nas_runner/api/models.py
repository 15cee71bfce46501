"""From a study to a model, and from that to predictions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_runner import defaults
from nas_runner.api.common import PathLike, quiet_optuna, settings_among
from nas_runner.api.studies import show
from nas_runner.settings.checks import checked
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.views.live import live_view

if TYPE_CHECKING:
    import pandas as pd


def retrain(
    study: str,
    *,
    storage: str = defaults.STORAGE,
    top: int | None = None,
    seeds: int | None = None,
    trial: int | None = None,
    epochs: int | None = None,
    timeout: float | None = None,
    ensemble: int | None = None,
    all_data: bool | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Rerun the best trials over several seeds, and train the winner longer. Returns what `show` does."""
    given = checked(settings_among(locals()))
    from nas_runner.models import retrain, test_scores

    with Database(Location.parse(storage)) as database, quiet_optuna(), live_view(quiet=quiet):
        stored = database.get(study)
        with database.exclusive(study):
            retrain.retrain(stored, retrain.RetrainOptions(**given))
            test_scores.score_test_data(stored)
    return show(study, storage=storage)


def predict(model: PathLike, data: PathLike) -> "pd.DataFrame":
    """An exported model's `prediction` for each raw row of `data`, with each class's probability."""
    from nas_runner.models import predict

    with quiet_optuna(), live_view(quiet=False):
        return predict.predict(Path(model).expanduser(), Path(data).expanduser())


def evaluate(model: PathLike, data: PathLike) -> dict[str, Any]:
    """An exported model's scores on labelled `data`, beside those of a trivial guess."""
    from nas_runner.models import predict

    with quiet_optuna(), live_view(quiet=False):
        return predict.evaluate(Path(model).expanduser(), Path(data).expanduser())


def export(
    study: str, output: PathLike, *, storage: str = defaults.STORAGE, trial: int | None = None
) -> dict[str, Any]:
    """Write the retrained or the best model, or that of `trial`, with its preprocessing, to a `.keras` file."""
    from nas_runner.models.export import export_model

    with Database(Location.parse(storage)) as database, quiet_optuna():
        return export_model(database.get(study), Path(output).expanduser(), trial)
