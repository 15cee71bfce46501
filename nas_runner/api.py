"""The commands, as functions. Each returns what its command prints with `--json`; `timings` a DataFrame."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from nas_runner import defaults
from nas_runner.config.settings import Settings, checked
from nas_runner.config.space_file import copy_bundled, split_entry
from nas_runner.errors import UsageError, list_choices
from nas_runner.health import health_of, known_health, slow_host_trials, store_health
from nas_runner.jobs.script import OWN, value_names
from nas_runner.search.launch import Launch
from nas_runner.search.progress import Listener
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.study import StoredStudy
from nas_runner.store.summary import manifest_of, overview, summarise
from nas_runner.views.dashboard_feed import DashboardFeed, publish
from nas_runner.views.live import live_view
from nas_runner.views.words import command

if TYPE_CHECKING:
    import optuna
    import pandas as pd

PathLike = str | os.PathLike[str]
T = TypeVar("T")
Several: TypeAlias = T | Sequence[T]
_LONGEST_NAME = 200


def search(
    space: PathLike,
    *,
    study: str | None = None,
    storage: str = defaults.STORAGE,
    data: PathLike | None = None,
    validation_data: PathLike | None = None,
    test_data: PathLike | None = None,
    target: str | None = None,
    task: str | None = None,
    drop: Several[str] | None = None,
    na_value: Several[str | float] | None = None,
    validation_split: float | None = None,
    split: str | None = None,
    group: str | None = None,
    folds: int | None = None,
    window: int | None = None,
    horizon: int | None = None,
    cache: bool | None = None,
    trials: int | None = None,
    epochs: int | None = None,
    metric: Several[str] | None = None,
    direction: Several[str] | None = None,
    max_params: int | None = None,
    max_latency_ms: float | None = None,
    enqueue: Several[str | dict[str, Any]] | None = None,
    workers: int | None = None,
    isolation: str | None = None,
    gpus: Several[str | int] | None = None,
    trials_per_gpu: int | None = None,
    ray: str | None = None,
    lease: float | None = None,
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
    return _run(Launch.search, name, Location.parse(storage), checked(options), quiet)


def resume(
    study: str,
    *,
    storage: str = defaults.STORAGE,
    trials: int | None = None,
    enqueue: Several[str | dict[str, Any]] | None = None,
    test_data: PathLike | None = None,
    workers: int | None = None,
    isolation: str | None = None,
    gpus: Several[str | int] | None = None,
    trials_per_gpu: int | None = None,
    ray: str | None = None,
    lease: float | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    keep: int | None = None,
    on_slow_host: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Go on with a study under its stored settings; `trials` is the new total. Returns what `show` does."""
    return _run(Launch.resume, study, Location.parse(storage), checked(_settings_among(locals())), quiet)


def optimize(
    study: "optuna.Study",
    objective: Callable[[Any], Any],
    n_trials: int | None = None,
    timeout: float | None = None,
    *,
    callbacks: Iterable[Callable[[Any, Any], None]] | None = None,
    n_jobs: int = -1,
    catch: object = (),
    gc_after_trial: bool = False,
    show_progress_bar: bool = False,
    storage: str = defaults.STORAGE,
    workers: int | None = None,
    isolation: str | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Stands in for `study.optimize`, with its sampler and pruner. Returns what `show` does.

    A study that is in no database gets a copy in `storage`, which keeps its timings and models. `n_jobs` is
    Optuna's name for `workers`. Its `catch`, `gc_after_trial` and `show_progress_bar` are taken, and not needed.
    """
    workers = workers or (n_jobs if n_jobs > 0 else None)
    options = {name: value for name, value in _settings_among(locals()).items() if name in Settings.__annotations__}
    from nas_runner.search.mirror import Mirror, pickled_objective

    given = checked(options | {"trials": n_trials, "direction": [way.name for way in study.directions]})
    with _quiet_optuna(), pickled_objective(objective) as space:
        mirror, finished = Mirror(study, callbacks or [], storage), sum(t.state.is_finished() for t in study.trials)
        given |= {
            "space": str(space),
            "metric": study.metric_names or value_names(len(study.directions)),
            "trials": n_trials and finished + n_trials,
        }
        tools = {"sampler": study.sampler, "pruner": study.pruner}
        return _run(
            Launch.search, mirror.name, mirror.location, given | dict.fromkeys(tools, OWN), quiet, mirror, **tools
        )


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
    given = checked(_settings_among(locals()) | {"trial": None})
    from nas_runner.models import predict, retrain

    with Database(Location.parse(storage)) as database, _quiet_optuna(), live_view(quiet=quiet):
        stored = database.get(study)
        with database.exclusive(study):
            retrain.retrain(stored, retrain.Wishes(**given, trial=trial))
            predict.score_test_data(stored)
    return show(study, storage=storage)


def predict(model: PathLike, data: PathLike) -> "pd.DataFrame":
    """An exported model's `prediction` for each raw row of `data`, with each class's probability."""
    from nas_runner.models import predict

    with _quiet_optuna(), live_view(quiet=False):
        return predict.predict(Path(model).expanduser(), Path(data).expanduser())


def evaluate(model: PathLike, data: PathLike) -> dict[str, Any]:
    """An exported model's scores on labelled `data`, beside those of a trivial guess."""
    from nas_runner.models import predict

    with _quiet_optuna(), live_view(quiet=False):
        return predict.evaluate(Path(model).expanduser(), Path(data).expanduser())


def new(space: str, output: PathLike) -> dict[str, Any]:
    """Copy a bundled space to a file of your own."""
    return {"space": space, "path": str(copy_bundled(space, Path(output).expanduser()))}


def report(study: str, output: PathLike, *, storage: str = defaults.STORAGE) -> dict[str, Any]:
    """Write the study as one HTML page that needs no network."""
    from nas_runner.views.report import write_report

    if (path := Path(output).expanduser()).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"The report's file name must end in .html, but is {output}.")
    with Database(Location.parse(storage)) as database, _quiet_optuna():
        write_report(stored := database.get(study), _shown(stored, health_of(stored)), path)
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
        return _shown(stored := database.get(study), known_health(stored))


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
        from nas_runner.data.logs.log_files import read_log
        from nas_runner.diagnosis.log import diagnose_log

        return diagnose_log(read_log(Path(log).expanduser(), column))
    from nas_runner.profiling.replay import replay as replay_trials

    with Database(Location.parse(storage)) as database, _quiet_optuna():
        health = health_of(stored := database.get(str(study)))
        return health | ({"replay": replay_trials(stored, health["findings"])} if replay else {})


def profile(
    space: PathLike,
    *,
    data: PathLike | None = None,
    target: str | None = None,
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
    given = checked(
        {"space": space, "data": data, "target": target, "task": task, "cache": cache, "workers": workers, "seed": seed}
    )
    from nas_runner.profiling.profile import profile_space, profile_trial

    with _quiet_optuna(), live_view(quiet=True):
        if trial is None:
            return profile_space(given, began)
        with Database(Location.parse(storage)) as database:
            return profile_trial(database.get(name), trial, given, began)


def cache(action: str = "list", study: str | None = None, *, storage: str = defaults.STORAGE) -> list[dict[str, Any]]:
    """List, clear or refresh the data that a study, or every study, has cached. Returns what is then there."""
    from nas_runner.jobs import caches

    changes = {"list": None, "clear": caches.clear, "refresh": caches.refresh}
    if action not in changes:
        raise UsageError(f"'{action}' is not something to do with a cache. {list_choices(action, changes, 'Actions')}")
    with Database(Location.parse(storage)) as database, _quiet_optuna(), live_view(quiet=True):
        studies = [stored for stored in map(database.get, [study] if study else database.names()) if stored.key]
        for stored in studies if (change := changes[action]) else []:
            with database.exclusive(stored.name):
                change(stored)  # type: ignore[misc]
        return [entry for stored in studies for entry in caches.list_cached(stored)]


def export(
    study: str, output: PathLike, *, storage: str = defaults.STORAGE, trial: int | None = None
) -> dict[str, Any]:
    """Write the retrained or the best model, or that of `trial`, with its preprocessing, to a `.keras` file."""
    from nas_runner.models.export import export_model

    with Database(Location.parse(storage)) as database, _quiet_optuna():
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
    return Path(split_entry(str(space))[0]).stem if study is None else study


def _settings_among(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("study", "storage", "quiet")}


def _shown(stored: StoredStudy, health: dict[str, Any]) -> dict[str, Any]:
    return summarise(stored) | {"health": health, "slow_host_trials": slow_host_trials(health)}


def _run(
    start: Callable[[Launch], None],
    study: str,
    location: Location,
    given: dict[str, Any],
    quiet: bool,
    *listeners: Listener,
    **tools: Any,
) -> dict[str, Any]:
    try:
        with _quiet_optuna(), live_view(quiet=quiet) as view:
            view.show_starting()
            with Launch(location, study, given, [view, DashboardFeed(), *listeners], **tools) as launch:
                start(launch)
            view.stop()
            with Database(location) as database:
                publish(stored := database.get(study), health := store_health(stored))
                if (manifest := manifest_of(stored)) and "test" in manifest.splits:
                    from nas_runner.models.predict import score_test_data

                    score_test_data(stored)
                return _shown(stored, health)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Go on with: {command('resume', study, str(location))}")
        raise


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
