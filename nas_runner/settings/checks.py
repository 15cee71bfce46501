"""Check each option where it enters, and bring it into the form in which it is stored."""

import math
import numbers
import re
from collections.abc import Iterable
from typing import Any

from nas_runner import defaults
from nas_runner.data.targets import TASKS
from nas_runner.errors import UsageError, list_choices
from nas_runner.isolation.modes import MODES
from nas_runner.settings.enqueue import enqueued_params

_LEAST = (
    dict.fromkeys(("pruner_warmup", "seed", "horizon", "seeds", "trial"), 0)
    | dict.fromkeys(("trials", "epochs", "workers", "trials_per_gpu", "patience", "keep", "window"), 1)
    | dict.fromkeys(("max_params", "ensemble", "top"), 1)
    | {"folds": 2}
)
_CHOICES: dict[str, Iterable[str]] = {
    "direction": ("minimize", "maximize"),
    "isolation": MODES,
    "sampler": defaults.SAMPLERS,
    "pruner": defaults.PRUNERS,
    "task": TASKS,
    "split": ("stratified", "time", "group"),
    "on_slow_host": ("warn", "wait", "stop"),
}
_LISTS = ("metric", "direction", "drop", "na_value")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def checked(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, each in its stored form."""
    return {
        name: _checked(name, value)
        for name, value in options.items()
        if value is not None and value != [] and value != ()
    }


def _checked(name: str, value: Any) -> Any:
    if name == "enqueue":
        return [params for entry in _as_list(value) for params in enqueued_params(entry)]
    if name not in _LISTS:
        return _checked_one(name, value)
    entries = [_checked_one(name, entry) for entry in _as_list(value)]
    if name == "metric" and len(set(entries)) < len(entries):
        raise UsageError("A --metric is given twice. Give each once.")
    return entries


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _checked_one(name: str, value: Any) -> Any:
    if name in _LEAST:
        if not isinstance(value, numbers.Integral) or int(value) < _LEAST[name]:
            raise UsageError(f"{flag(name)} must be a whole number, {_LEAST[name]} or more, but is {value!r}.")
        return int(value)
    if name in _CHOICES:
        choice = str(value).lower().replace("_", "-")
        if choice not in _CHOICES[name]:
            raise UsageError(f"{flag(name)} '{value}' is unknown. {list_choices(choice, _CHOICES[name], 'Choices')}")
        return choice
    if name in ("timeout", "trial_timeout", "lease", "max_latency_ms", "validation_split"):
        most, wanted = (1, "a share between 0 and 1") if name == "validation_split" else (math.inf, "a time above 0")
        if not isinstance(value, numbers.Real) or not 0 < float(value) < most:
            raise UsageError(f"{flag(name)} must be {wanted}, but is {value!r}.")
        return float(value)
    if name in ("cache", "all_data"):
        return bool(value)
    if name == "ray" and str(value).lower() == "none":
        return None  # which takes the place of a stored address
    if name == "gpus":
        return ",".join(map(str, _as_list(value)))
    return _bytes(value) if name == "memory_limit" else str(value)


def _bytes(size: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count or count < 10**7:
        raise UsageError(f"--memory-limit must be a size such as 4GB or 1500MB, but is {size!r}.")
    return count
