"""Learn a script's own settings, and lay the flags over them."""

import io
import logging
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import optuna
from optuna.exceptions import StorageInternalError
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from nas_runner.errors import UsageError
from nas_runner.jobs.isolation.base import Isolation, Job, Slot
from nas_runner.jobs.protocol import MEASURES, Script, ScriptTask
from nas_runner.jobs.runner import PendingJob, run_alone
from nas_runner.options.calls import Overrides, overrides_among
from nas_runner.options.defaults import FROM_SCRIPT, TRIALS
from nas_runner.options.settings.direction import direction_of
from nas_runner.options.settings.settings import Settings
from nas_runner.options.table import OPTIONS
from nas_runner.tuning.spaces.file import SpaceFile

_PLAIN = {
    "builtins": ("set", "frozenset", "range", "slice"),
    "collections": ("OrderedDict", "defaultdict"),
    "datetime": ("datetime",),
}
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class CustomTools:
    """A user's own sampler and pruner, to be used as they are."""

    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None


def read_script(space: SpaceFile, isolation: Isolation, scratch: Path) -> Script:
    job = Job(ScriptTask(space.source), scratch / "script.log", scratch / "script.stack", Slot(gpu=""))
    reading = run_alone(PendingJob(space.source.path.name, job), isolation)
    reading.require_result()
    return next(message for message in reading.messages if isinstance(message, Script))


def with_script(overrides: Overrides, script: Script, space: SpaceFile) -> Overrides:
    """Add what a script says of its search, wherever the user has not said otherwise."""
    said = overrides_among(script.options)
    own = overrides_among({name: OPTIONS[name].checked(name, value) for name, value in said.items()})
    own |= dict.fromkeys(script.tools, FROM_SCRIPT)
    if "timeout" in own or script.has_no_limit:
        own.setdefault("trials", None)
    if script.prepared is not None and "trials" not in own | overrides:
        _log.warning(
            f"{space.source.path.name} gives no n_trials, so {TRIALS} trials are run. --trials sets another number."
        )
    if not space.kind.is_objective:
        if "metric" in overrides:
            own.pop("direction", None)  # which was that of another metric
        return own | overrides
    metrics = names_in(overrides, "metric")
    values = [name for name in metrics if name not in MEASURES]
    directions = names_in(own | overrides, "direction") or [direction_of(name) for name in values]
    if not directions:
        raise UsageError(
            f"{space.source.path.name} does not say whether {space.source.entry} returns a loss or a score. "
            "Add --direction minimize or --direction maximize."
        )
    if not values:  # the user has named only measures, or nothing
        metrics = (names_in(own, "metric") or value_names(len(names_in(own, "direction") or directions))) + metrics
    return own | overrides | {"metric": metrics, "direction": directions}


def names_in(overrides: Overrides, option: str) -> list[str]:
    """Give the values of an option that may be repeated."""
    return cast(list[str], overrides.get(option) or [])


def value_names(count: int) -> list[str]:
    """Name an objective's values, where its study has not."""
    return ["value"] if count == 1 else [f"value_{index}" for index in range(count)]


def script_tools(script: Script, settings: Settings) -> CustomTools:
    """Unpickle the script's sampler and pruner, unless a flag has chosen another."""
    sampler = _unpickled(script, "sampler") if settings.sampler == FROM_SCRIPT else None
    pruner = _unpickled(script, "pruner") if settings.pruner == FROM_SCRIPT else None
    return CustomTools(cast(BaseSampler | None, sampler), cast(BasePruner | None, pruner))


def fill_as_script_did(study: optuna.Study, script: Script) -> None:
    """Give a new study the attributes and the trials that the script gave its own before it searched."""
    if script.prepared is None:
        return
    try:
        attributes, trials = _OptunaOnly(io.BytesIO(script.prepared)).load()
        for name, value in attributes.items():
            study.set_user_attr(name, value)
        study.add_trials(trials)
    except (pickle.UnpicklingError, EOFError, TypeError, ValueError, StorageInternalError) as error:
        _log.warning(f"The attributes and trials that the script added to its study do not all carry over ({error}).")


def _unpickled(script: Script, name: str) -> object:
    try:
        return _OptunaOnly(io.BytesIO(script.tools[name])).load() if name in script.tools else None
    except (pickle.UnpicklingError, EOFError) as error:
        raise UsageError(
            f"The script's {name} holds code that is not Optuna's own ({error}), which does not carry over. "
            f"Choose one with --{name}, or call nas_runner.optimize from the script."
        ) from None


class _OptunaOnly(pickle.Unpickler):
    """Admits only Optuna's own classes, so that none of the user's code runs in the supervisor."""

    def persistent_load(self, _: object) -> None:
        """Leave out a sampler's `constraints_func`, which each trial calls for itself."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("builtins", "getattr"):  # by which some versions of Python pickle an enum's member
            return lambda enum, member: enum[member]
        if module.split(".")[0] not in ("optuna", "numpy") and name not in _PLAIN.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module, name)
