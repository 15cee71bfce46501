"""Find out why something is slow."""

import time
from pathlib import Path
from typing import Any

from nas_runner import defaults
from nas_runner.api.common import PathLike, Several, quiet_optuna, settings_among, study_name_for
from nas_runner.errors import UsageError
from nas_runner.health import health_of
from nas_runner.settings.checks import checked
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.views.live import live_view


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
        from nas_runner.diagnosis.log import diagnose_log
        from nas_runner.timing_logs.log_files import read_log

        return diagnose_log(read_log(Path(log).expanduser(), column))
    from nas_runner.profiling.replay import replay as replay_trials

    with Database(Location.parse(storage)) as database, quiet_optuna():
        health = health_of(stored := database.get(str(study)))
        return health | ({"replay": replay_trials(stored, health["findings"])} if replay else {})


def profile(
    space: PathLike,
    *,
    data: PathLike | None = None,
    target: str | None = None,
    task: str | None = None,
    drop: Several[str] | None = None,
    na_value: Several[str | float] | None = None,
    group: str | None = None,
    window: int | None = None,
    horizon: int | None = None,
    cache: bool | None = None,
    seed: int | None = None,
    study: str | None = None,
    trial: int | None = None,
    storage: str = defaults.STORAGE,
) -> dict[str, Any]:
    """Run one short trial of `space`, or replay `trial` of a study, and say where its time goes. Stores nothing."""
    options = settings_among(locals()) | {"trial": None}
    began, name, given = time.time(), study_name_for(space, study), checked(options)
    from nas_runner.profiling.profile import profile_space, profile_trial

    with quiet_optuna(), live_view(quiet=True):
        if trial is None:
            return profile_space(given, began)
        with Database(Location.parse(storage)) as database:
            return profile_trial(database.get(name), trial, given, began)
