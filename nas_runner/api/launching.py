"""Run a search with its views attached, and sum it up when it ends."""

from collections.abc import Callable, Iterable

import optuna

from nas_runner.answer.scoring import settle_answer
from nas_runner.api.common import quiet_optuna
from nas_runner.api.results import Study
from nas_runner.diagnosis.health import store_health
from nas_runner.jobs.script_settings import CustomTools, value_names
from nas_runner.options.calls import Overrides
from nas_runner.options.defaults import FROM_SCRIPT
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.tuning.launch import Launch
from nas_runner.tuning.listeners import EndedTrials, Listener
from nas_runner.tuning.optuna_bridge import Callback, Callbacks, StudyBridge, pickled_objective
from nas_runner.views.dashboard_feed import DashboardFeed, publish
from nas_runner.views.live import live_view
from nas_runner.views.notebook import shown
from nas_runner.views.study import print_study
from nas_runner.views.summary import summarise
from nas_runner.views.tensorboard_feed import TensorBoardFeed, log_folder
from nas_runner.views.words import command


def search(name: str, storage: str, overrides: Overrides, callbacks: Iterable[Callback], *, quiet: bool) -> Study:
    return _run(Launch.search, name, Location.parse(storage), overrides, quiet, [Callbacks(callbacks)])


def resume(name: str, storage: str, overrides: Overrides, callbacks: Iterable[Callback], *, quiet: bool) -> Study:
    return _run(Launch.resume, name, Location.parse(storage), overrides, quiet, [Callbacks(callbacks)])


def optimize(
    study: optuna.Study,
    objective: object,
    more_trials: int | None,
    callbacks: Iterable[Callback],
    storage: str,
    overrides: Overrides,
    *,
    quiet: bool,
) -> Study:
    with quiet_optuna(), pickled_objective(objective) as space:
        with live_view(quiet=quiet):  # for its warnings
            bridge = StudyBridge(study, callbacks, storage)
        finished = sum(trial.state.is_finished() for trial in study.trials)
        overrides = overrides | {
            "space": str(space),
            "metric": study.metric_names or value_names(len(study.directions)),
            "direction": [direction.name.lower() for direction in study.directions],
            "trials": more_trials and finished + more_trials,
            "sampler": FROM_SCRIPT,
            "pruner": FROM_SCRIPT,
        }
        tools = CustomTools(study.sampler, study.pruner)
        return _run(Launch.search, bridge.name, bridge.location, overrides, quiet, [bridge], tools)


def _run(
    start: Callable[[Launch], None],
    name: str,
    location: Location,
    overrides: Overrides,
    quiet: bool,
    listeners: Iterable[Listener] = (),
    tools: CustomTools | None = None,
) -> Study:
    if "tensorboard" in overrides:
        overrides = overrides | {"tensorboard": log_folder(str(overrides["tensorboard"]))}
    try:
        with quiet_optuna(), live_view(quiet=quiet) as view:
            view.show_starting()
            ended = EndedTrials()
            listeners = [view, DashboardFeed(), TensorBoardFeed(), ended, *listeners]
            with Launch(location, name, overrides, listeners, tools) as launch:
                start(launch)
            view.stop()
            return _conclude(name, location, ended.numbers if launch.script_goes_on else None)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Go on with: {command('resume', name, str(location))}")
        raise


def _conclude(name: str, location: Location, for_script: set[int] | None) -> Study:
    """`for_script` are the trials that have just ended, if a script has code to run after its search."""
    with Database(location) as database:
        stored = database.get(name)
        health = store_health(stored)
        publish(stored, health)
        settle_answer(stored)
        if for_script is not None:
            from nas_runner.tuning.rest_of_script import run_rest_of_script

            run_rest_of_script(stored, for_script)
        return shown(summarise(stored, health), print_study)
