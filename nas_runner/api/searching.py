"""Start a search, or go on with one."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_runner import defaults
from nas_runner.api.common import PathLike, Several, quiet_optuna, settings_among, shown, study_name_for
from nas_runner.errors import UsageError
from nas_runner.health import store_health
from nas_runner.jobs.script_settings import value_names
from nas_runner.settings.checks import checked
from nas_runner.settings.settings import FROM_SCRIPT, Settings
from nas_runner.spaces.file import copy_bundled
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.summary import manifest_of
from nas_runner.tuning.launch import Launch
from nas_runner.tuning.listeners import Listener
from nas_runner.views.dashboard_feed import DashboardFeed, publish
from nas_runner.views.live import live_view
from nas_runner.views.words import command

if TYPE_CHECKING:
    import optuna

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
    options = settings_among(locals())
    name = study_name_for(space, study)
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
    return _run(Launch.resume, study, Location.parse(storage), checked(settings_among(locals())), quiet)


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
    options = {name: value for name, value in settings_among(locals()).items() if name in Settings.__annotations__}
    from nas_runner.tuning.optuna_bridge import StudyBridge, pickled_objective

    given = checked(options | {"trials": n_trials, "direction": [way.name for way in study.directions]})
    with quiet_optuna(), pickled_objective(objective) as space:
        bridge, finished = (
            StudyBridge(study, callbacks or [], storage),
            sum(t.state.is_finished() for t in study.trials),
        )
        given |= {
            "space": str(space),
            "metric": study.metric_names or value_names(len(study.directions)),
            "trials": n_trials and finished + n_trials,
            "timeout": given.get("timeout"),  # as in Optuna, an earlier call's does not carry over
        }
        tools = {"sampler": study.sampler, "pruner": study.pruner}
        return _run(
            Launch.search,
            bridge.name,
            bridge.location,
            given | dict.fromkeys(tools, FROM_SCRIPT),
            quiet,
            bridge,
            **tools,
        )


def new(space: str, output: PathLike) -> dict[str, Any]:
    """Copy a bundled space to a file of your own."""
    return {"space": space, "path": str(copy_bundled(space, Path(output).expanduser()))}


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
        with quiet_optuna(), live_view(quiet=quiet) as view:
            view.show_starting()
            with Launch(location, study, given, [view, DashboardFeed(), *listeners], **tools) as launch:
                start(launch)
            view.stop()
            with Database(location) as database:
                publish(stored := database.get(study), health := store_health(stored))
                if (manifest := manifest_of(stored)) and "test" in manifest.splits:
                    from nas_runner.models.test_scores import score_test_data

                    score_test_data(stored)
                return shown(stored, health)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Go on with: {command('resume', study, str(location))}")
        raise
