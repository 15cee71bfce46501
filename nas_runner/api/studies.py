"""Look at stored studies, and clear them away."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_runner import defaults
from nas_runner.api.common import PathLike, quiet_optuna, shown
from nas_runner.errors import UsageError, list_choices
from nas_runner.health import known_health, slow_host_trials
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.summary import overview
from nas_runner.views.live import live_view

if TYPE_CHECKING:
    import pandas as pd


def report(study: str, output: PathLike, *, storage: str = defaults.STORAGE) -> dict[str, Any]:
    """Write the study as one HTML page that needs no network."""
    from nas_runner.views.report import write_report

    if (path := Path(output).expanduser()).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"The report's file name must end in .html, but is {output}.")
    with Database(Location.parse(storage)) as database, quiet_optuna():
        write_report(stored := database.get(study), shown(stored, known_health(stored, hurried=False)), path)
    return {"study": study, "path": str(path)}


def list_studies(*, storage: str = defaults.STORAGE) -> list[dict[str, Any]]:
    """Each study's name, counts of trials and best value."""
    location = Location.parse(storage)
    if location.is_default and location.file and not location.file.exists():
        return []
    with Database(location) as database:
        return [overview(database.get(name)) for name in database.names()]


def show(study: str, *, storage: str = defaults.STORAGE) -> dict[str, Any]:
    """A study's best trials, failures, health, settings and use of time."""
    with Database(Location.parse(storage)) as database:
        return shown(stored := database.get(study), known_health(stored))


def timings(study: str, *, storage: str = defaults.STORAGE, by: str = "epoch") -> "pd.DataFrame":
    """A row an epoch, with its seconds beside its metrics; or a row a trial, a run of steps or a reading."""
    from nas_runner.store import frames

    readers = {
        "epoch": frames.epoch_frame,
        "trial": frames.trial_frame,
        "step": frames.step_frame,
        "reading": frames.reading_frame,
    }
    if by not in readers:
        raise UsageError(f"--by '{by}' is unknown. {list_choices(by, readers, 'Choices')}")
    with Database(Location.parse(storage)) as database:
        frame = readers[by](stored := database.get(study))
        return frame.assign(slow_host=frame.trial.isin(slow_host_trials(known_health(stored))))


def cache(action: str = "list", study: str | None = None, *, storage: str = defaults.STORAGE) -> list[dict[str, Any]]:
    """List, clear or refresh the data that a study, or every study, has cached. Returns what is then there."""
    from nas_runner.jobs import caches

    changes = {"list": None, "clear": caches.clear, "refresh": caches.refresh}
    if action not in changes:
        raise UsageError(f"'{action}' is not something to do with a cache. {list_choices(action, changes, 'Actions')}")
    with Database(Location.parse(storage)) as database, quiet_optuna(), live_view(quiet=True):
        studies = [stored for stored in map(database.get, [study] if study else database.names()) if stored.key]
        for stored in studies if (change := changes[action]) else []:
            with database.exclusive(stored.name):
                change(stored)  # type: ignore[misc]
        return [entry for stored in studies for entry in caches.list_cached(stored)]


def delete(study: str, *, storage: str = defaults.STORAGE) -> dict[str, Any]:
    """Remove a study's trials, timings, logs, models and copy of the data."""
    with Database(Location.parse(storage)) as database, database.exclusive(study):
        if not database.delete(study):
            database.get(study)  # for its message
    return {"study": study}


def dashboard(
    *,
    storage: str = defaults.STORAGE,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> None:
    """Serve optuna-dashboard until interrupted. Prints its URL."""
    from nas_runner.views.dashboard import serve

    serve(Location.parse(storage), host, port, print)
