"""Look at stored studies, and clear them away."""

from pathlib import Path
from typing import TYPE_CHECKING, overload

from nas_runner.api.common import PathLike, Several, StudyLike, opened
from nas_runner.api.results import CacheEntry, ListedStudy, Study, Trial
from nas_runner.errors import UsageError
from nas_runner.options.calls import public
from nas_runner.options.defaults import STORAGE
from nas_runner.views.notebook import shown

if TYPE_CHECKING:
    import pandas as pd


@public
def list_studies(*, storage: str = STORAGE) -> list[ListedStudy]:
    """List the studies, each with its counts of trials and its best value."""
    from nas_runner.store.location import Location
    from nas_runner.views.study import print_list
    from nas_runner.views.summary import overview

    location = Location.parse(storage)
    if location.is_default and location.file and not location.file.exists():
        return []
    with opened(storage) as database:
        return shown([overview(database.get(name)) for name in database.names()], print_list)


@overload
def show(study: StudyLike, *, storage: str = STORAGE) -> Study: ...
@overload
def show(study: StudyLike, *, trial: int, storage: str = STORAGE) -> Trial: ...
@public
def show(study: StudyLike, *, trial: int | None = None, storage: str = STORAGE) -> Study | Trial:
    """Show a study's best trials, what it has learned and its failures, or all about one trial."""
    from nas_runner.diagnosis.health import known_health
    from nas_runner.views.study import print_study
    from nas_runner.views.summary import summarise
    from nas_runner.views.trial import print_trial
    from nas_runner.views.trial_details import details_of

    with opened(storage) as database:
        stored = database.get(str(study))
        if trial is not None:
            return shown(details_of(stored, trial), print_trial)
        return shown(summarise(stored, known_health(stored)), print_study)


@public
def trials(study: Several[StudyLike], *, storage: str = STORAGE) -> "pd.DataFrame":
    """Give each trial's parameters beside its scores, for one study or for several."""
    from nas_runner.views.trial_table import trial_table

    if not study:
        raise UsageError("Name at least one study.")
    with opened(storage) as database:
        return trial_table([database.get(str(name)) for name in study])


@public
def timings(study: StudyLike, *, storage: str = STORAGE, by: str = "epoch") -> "pd.DataFrame":
    """Give each epoch's seconds beside its metrics, or a row for each trial, run of steps or reading."""
    from nas_runner.diagnosis.health import known_health, slow_host_trials
    from nas_runner.store.frames import FRAMES

    with opened(storage) as database:
        stored = database.get(str(study))
        frame = FRAMES[by](stored)
        return frame.assign(slow_host=frame.trial.isin(slow_host_trials(known_health(stored))))


@public
def report(study: StudyLike, output: PathLike, *, trust_code: bool = False, storage: str = STORAGE) -> dict[str, str]:
    """Write the study as one HTML page that needs no network."""
    from nas_runner.diagnosis.health import known_health
    from nas_runner.views.report import write_report
    from nas_runner.views.summary import summarise

    path = Path(output).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"The report's file name must end in .html, but is {output}.")
    with opened(storage) as database:
        stored = database.get(str(study))
        summary = summarise(stored, known_health(stored, hurried=False))
        write_report(stored, summary, path, trust_code=trust_code)
    return {"study": str(study), "path": str(path)}


@public
def dashboard(*, storage: str = STORAGE, host: str = "127.0.0.1", port: int = 8080) -> None:
    """Serve the studies in optuna-dashboard, until interrupted."""
    from nas_runner.views.dashboard import serve

    serve(storage, host, port, print)


@public
def cache(action: str = "list", study: str | None = None, *, storage: str = STORAGE) -> list[CacheEntry]:
    """List, clear or refresh the data that studies have cached.

    Returns what is cached afterwards.
    """
    from nas_runner.jobs import caches
    from nas_runner.views.live import live_view

    change = {"clear": caches.clear, "refresh": caches.refresh}.get(action)
    with opened(storage, write=action == "refresh") as database, live_view(quiet=True):
        names = [study] if study else database.names()
        studies = [stored for stored in map(database.get, names) if stored.key]
        if change:
            for stored in studies:
                with database.exclusive(stored.name):
                    change(stored)
        return [entry for stored in studies for entry in caches.list_cached(stored)]


@public
def delete(study: StudyLike, *, storage: str = STORAGE) -> dict[str, str]:
    """Remove a study with its trials, timings, logs, models and copy of the data."""
    with opened(storage) as database, database.exclusive(str(study)):
        if not database.delete(str(study)):
            database.get(str(study))  # for its message
    return {"study": str(study)}
