"""Find out why something is slow."""

import time
from pathlib import Path

from nas_runner.api.common import (
    DataLike,
    PathLike,
    Several,
    SpaceLike,
    StudyLike,
    opened,
    quiet_optuna,
    study_name_for,
)
from nas_runner.api.results import Diagnosis, Profile
from nas_runner.errors import UsageError
from nas_runner.options.calls import overrides_among, public
from nas_runner.options.defaults import STORAGE
from nas_runner.views.diagnosis import print_diagnosis
from nas_runner.views.notebook import shown
from nas_runner.views.profile import print_profile


@public
def diagnose(
    study: StudyLike | None = None,
    *,
    storage: str = STORAGE,
    replay: bool = False,
    log: PathLike | None = None,
    column: str | None = None,
) -> Diagnosis:
    """Say what has slowed down in a study or a log, since when, why, and what to do."""
    if (study is None) == (log is None):
        raise UsageError("Give either a study's name or --log FILE.")
    if (log is None and column is not None) or (study is None and replay):
        raise UsageError("--column goes with --log, and --replay with a study.")
    if log is not None:
        from nas_runner.diagnosis.detectors.log import diagnose_log
        from nas_runner.diagnosis.logs.log_files import read_log

        return shown(diagnose_log(read_log(Path(log).expanduser(), column)), print_diagnosis)
    from nas_runner.diagnosis.health import health_of
    from nas_runner.diagnosis.reruns.replay import replay as replay_trials
    from nas_runner.store.rows import TrialRow
    from nas_runner.views.summary import phase_seconds

    with opened(storage) as database:
        stored = database.get(str(study))
        health = health_of(stored)
        health["phase_seconds"] = phase_seconds(stored.rows(TrialRow, ["architecture"]))
        if replay:
            health["replay"] = replay_trials(stored, health["findings"])
        return shown(health, print_diagnosis)


@public
def profile(
    space: SpaceLike,
    *,
    data: DataLike = None,
    target: Several[str] | None = None,
    task: str | None = None,
    drop: Several[str] | None = None,
    na_value: Several[str | float] | None = None,
    type: Several[str] | dict[str, str] | None = None,
    scale: str | None = None,
    group: Several[str] | None = None,
    forecast: int | None = None,
    known: Several[str] | None = None,
    window: int | None = None,
    horizon: int | None = None,
    cache: bool | None = None,
    backend: str | None = None,
    seed: int | None = None,
    study: str | None = None,
    trial: int | None = None,
    storage: str = STORAGE,
) -> Profile:
    """Run one short trial, and show where its time goes. Nothing is stored."""
    overrides, began = overrides_among(locals() | {"trial": None}), time.time()
    from nas_runner.diagnosis.profiling.profile import profile_space, profile_trial
    from nas_runner.jobs.given import as_files
    from nas_runner.views.live import live_view

    with quiet_optuna(), live_view(quiet=True), as_files(overrides) as overrides:
        if trial is None:
            return shown(profile_space(overrides, began), print_profile)
        with opened(storage) as database:
            stored = database.get(study_name_for(space, study))
            return shown(profile_trial(stored, trial, overrides, began), print_profile)
