"""Learn a script's own settings, and lay the flags over them."""

import io
import pickle
from pathlib import Path
from typing import Any

from nas_runner.errors import UsageError
from nas_runner.isolation.base import Isolation, Job
from nas_runner.jobs.runner import require_result, run_alone
from nas_runner.protocol import MEASURES, Script, ScriptTask
from nas_runner.settings.checks import checked
from nas_runner.settings.direction import direction_of
from nas_runner.settings.settings import FROM_SCRIPT
from nas_runner.spaces.file import SpaceFile

_PLAIN = {"builtins": ("set", "frozenset", "range", "slice"), "collections": ("OrderedDict", "defaultdict")}


def read_script(space: SpaceFile, isolation: Isolation, scratch: Path) -> Script:
    job = Job(ScriptTask(space.source), scratch / "script.log", scratch / "script.stack")
    *messages, result = run_alone(space.source.path.name, job, isolation)
    require_result(space.source.path.name, result, job)
    return next(message for message in messages if isinstance(message, Script))


def with_script(given: dict[str, Any], script: Script, space: SpaceFile) -> dict[str, Any]:
    own = checked(script.options) | dict.fromkeys(script.tools, FROM_SCRIPT)
    if "timeout" in own:
        own.setdefault("trials", None)
    if not space.source.is_objective:
        return {name: value for name, value in own.items() if name != "direction" or "metric" not in given} | given
    metrics = given.get("metric", [])
    names = [name for name in metrics if name not in MEASURES]
    directions = given.get("direction") or own.get("direction") or [direction_of(name) for name in names]
    if not directions:
        raise UsageError(
            f"{space.source.path.name} does not say whether {space.source.entry} returns a loss or a score. "
            "Add --direction minimize or --direction maximize."
        )
    count = len(own.get("direction") or directions)
    unnamed = own.get("metric") or value_names(count)
    return own | given | {"metric": metrics if names else unnamed + metrics, "direction": directions}


def value_names(count: int) -> list[str]:
    """For an objective's values, where its study has not named them."""
    return ["value"] if count == 1 else [f"value_{index}" for index in range(count)]


def script_tools(script: Script, wanted: list[str]) -> dict[str, Any]:
    """Only Optuna's own classes are unpickled, so that none of the user's code runs in the supervisor."""
    tools = {}
    for name in wanted:
        try:
            tools[name] = _OptunaOnly(io.BytesIO(script.tools[name])).load()
        except KeyError:
            continue
        except (pickle.UnpicklingError, EOFError) as error:
            raise UsageError(
                f"The script's {name} holds code that is not Optuna's own ({error}), which does not carry over. "
                f"Choose one with --{name}, or call nas_runner.optimize from the script."
            ) from None
    return tools


class _OptunaOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] not in ("optuna", "numpy") and name not in _PLAIN.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module, name)
