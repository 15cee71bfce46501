"""The commands, as functions. Each returns what its command prints with `--json`; `timings` a DataFrame."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_runner import defaults
from nas_runner.errors import UsageError, list_choices
from nas_runner.search import launch
from nas_runner.search.settings import checked
from nas_runner.store.database import Database
from nas_runner.store.export import export_model
from nas_runner.store.location import Location
from nas_runner.store.summary import overview, summarise
from nas_runner.views.live import LiveView
from nas_runner.views.words import command

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
_LONGEST_NAME = 200


def search(
    space: PathLike,
    *,
    study: str | None = None,
    storage: str = defaults.STORAGE,
    data: PathLike | None = None,
    task: str | None = None,
    validation_split: float | None = None,
    cache: bool | None = None,
    trials: int | None = None,
    epochs: int | None = None,
    metric: str | None = None,
    direction: str | None = None,
    workers: int | None = None,
    isolation: str | None = None,
    sampler: str | None = None,
    pruner: str | None = None,
    pruner_warmup: int | None = None,
    patience: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    keep: int | None = None,
    on_slow_host: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Start a study of `space`, a Python file or a bundled space's name, or go on with it if it exists.

    The options are those of `nas-runner search`. Returns what `show` does.
    """
    options = _settings_among(locals())
    name = _study_name(space, study)
    if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise UsageError(f"--study must be 1 to {_LONGEST_NAME} printable characters, but is {name!r}.")
    return _run(launch.start_search, name, storage, options, quiet)


def resume(
    study: str,
    *,
    storage: str = defaults.STORAGE,
    trials: int | None = None,
    workers: int | None = None,
    isolation: str | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    keep: int | None = None,
    on_slow_host: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Go on with a study under its stored settings; `trials` is the new total. Returns what `show` does."""
    return _run(launch.resume_search, study, storage, _settings_among(locals()), quiet)


def list_studies(*, storage: str = defaults.STORAGE) -> list[dict[str, Any]]:
    """Each study's name, counts of trials and best value."""
    location = Location.parse(storage)
    if location.is_default and location.file and not location.file.exists():
        return []
    with Database(location) as database:
        return [overview(database.get(name)) for name in database.names()]


def show(study: str, *, storage: str = defaults.STORAGE) -> dict[str, Any]:
    """A study's best trials, failures, health, settings and use of time."""
    from nas_runner.health import health_of, slow_host_trials

    with Database(Location.parse(storage)) as database:
        health = health_of(stored := database.get(study))
        return summarise(stored) | {"health": health, "slow_host_trials": slow_host_trials(health)}


def timings(study: str, *, storage: str = defaults.STORAGE, by: str = "epoch") -> "pd.DataFrame":
    """A row an epoch, with its seconds beside its metrics; or a row a trial, a run of steps or a reading."""
    from nas_runner.health import health_of, slow_host_trials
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
        return frame.assign(slow_host=frame.trial.isin(slow_host_trials(health_of(stored))))


def diagnose(
    study: str | None = None,
    *,
    storage: str = defaults.STORAGE,
    replay: bool = False,
    log: PathLike | None = None,
    column: str | None = None,
) -> dict[str, Any]:
    """What has slowed down in a study or in a `log` file, since when, why, and what to do."""
    if (study is None) == (log is None):
        raise UsageError("Give either a study's name or --log FILE.")
    if (log is None and column is not None) or (study is None and replay):
        raise UsageError("--column goes with --log, and --replay with a study.")
    if log is not None:
        from nas_runner.data.logs import read_log
        from nas_runner.diagnosis.log import diagnose_log

        return diagnose_log(read_log(Path(log).expanduser(), column))
    from nas_runner.health import health_of
    from nas_runner.search.replay import replay as replay_trials

    with Database(Location.parse(storage)) as database, _quiet_optuna():
        health = health_of(stored := database.get(str(study)))
        return health | ({"replay": replay_trials(stored, health["findings"])} if replay else {})


def profile(
    space: PathLike,
    *,
    data: PathLike | None = None,
    task: str | None = None,
    cache: bool | None = None,
    workers: int | None = None,
    seed: int | None = None,
    study: str | None = None,
    trial: int | None = None,
    storage: str = defaults.STORAGE,
) -> dict[str, Any]:
    """Run one short trial of `space`, or replay `trial` of a study, and say where its time goes. Stores nothing."""
    began, name = time.time(), _study_name(space, study)
    given = checked({"space": space, "data": data, "task": task, "cache": cache, "workers": workers, "seed": seed})
    from nas_runner.search.profile import profile_space, profile_trial

    with _quiet_optuna(), LiveView(quiet=True):
        if trial is None:
            return profile_space(given, began)
        with Database(Location.parse(storage)) as database:
            return profile_trial(database.get(name), trial, given, began)


def cache(action: str = "list", study: str | None = None, *, storage: str = defaults.STORAGE) -> list[dict[str, Any]]:
    """List, clear or refresh the data that a study, or every study, has cached. Returns what is then there."""
    from nas_runner.search import caches

    changes = {"list": None, "clear": caches.clear, "refresh": caches.refresh}
    if action not in changes:
        raise UsageError(f"'{action}' is not something to do with a cache. {list_choices(action, changes, 'Actions')}")
    with Database(Location.parse(storage)) as database, _quiet_optuna(), LiveView(quiet=True):
        studies = [stored for stored in map(database.get, [study] if study else database.names()) if stored.key]
        for stored in studies if (change := changes[action]) else []:
            with database.exclusive(stored.name):
                change(stored)  # type: ignore[misc]
        return [entry for stored in studies for entry in caches.list_cached(stored)]


def export(
    study: str, output: PathLike, *, storage: str = defaults.STORAGE, trial: int | None = None
) -> dict[str, Any]:
    """Write the best model, or that of `trial`, as it was at its best epoch, to a `.keras` file."""
    with Database(Location.parse(storage)) as database:
        return export_model(database.get(study), Path(output).expanduser(), trial)


def delete(study: str, *, storage: str = defaults.STORAGE) -> dict[str, Any]:
    """Remove a study's trials, timings, logs, models and copy of the data."""
    with Database(Location.parse(storage)) as database, database.exclusive(study):
        if not database.delete(study):
            database.get(study)  # for its message
    return {"deleted": study}


def dashboard(
    *,
    storage: str = defaults.STORAGE,
    host: str = "127.0.0.1",
    port: int = 8080,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve optuna-dashboard until interrupted. `on_ready` is given its URL."""
    from nas_runner.views.dashboard import serve

    with Database(Location.parse(storage)) as database:
        serve(database, host, port, on_ready)


def _study_name(space: PathLike, study: str | None) -> str:
    if not isinstance(space, str | os.PathLike):
        raise UsageError(
            "The space must be a file's path or a bundled space's name, since trials run in other processes."
        )
    return Path(space).stem if study is None else study


def _settings_among(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("study", "storage", "quiet")}


def _run(start: Callable[..., None], study: str, storage: str, options: dict[str, Any], quiet: bool) -> dict[str, Any]:
    given, location = checked(options), Location.parse(storage)
    try:
        with _quiet_optuna(), LiveView(quiet=quiet) as view:
            start(location, study, given, view)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Go on with: {command('resume', study, storage)}")
        raise
    return show(study, storage=storage)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*(is experimental|is already reported)")
            yield
    finally:
        logger.setLevel(level)
