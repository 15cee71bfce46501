"""A study's settings: checked where they enter, stored with the study, merged on resume."""

import math
import numbers
import re
import secrets
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from nas_runner import defaults
from nas_runner.data.prepare import DataOptions
from nas_runner.data.targets import TASKS
from nas_runner.errors import UsageError, list_choices
from nas_runner.isolation.modes import MODES
from nas_runner.protocol import Objective
from nas_runner.search.direction import direction_of

_LEAST = {"trials": 1, "epochs": 1, "workers": 1, "patience": 1, "keep": 1, "pruner_warmup": 0, "seed": 0}
_CHOICES: dict[str, Iterable[str]] = {
    "direction": ("minimize", "maximize"),
    "isolation": MODES,
    "sampler": defaults.SAMPLERS,
    "pruner": defaults.PRUNERS,
    "task": TASKS,
    "on_slow_host": ("warn", "wait", "stop"),
}
_ALIASES = {
    "min": "minimize",
    "max": "maximize",
    "bruteforce": "brute-force",
    "grid": "brute-force",
    "halving": "successive-halving",
}
# Trials made under different values of these could not be compared.
_FIXED = ("metric", "direction", "seed", "validation_split", "task")


@dataclass(frozen=True)
class Settings:
    """None stands for a default that depends on the machine or the space, or for no limit."""

    space: str
    data: str | None = None
    task: str | None = None
    validation_split: float = 0.2
    cache: bool = False
    trials: int | None = defaults.TRIALS
    epochs: int | None = None
    metric: str = "val_loss"
    direction: str = "minimize"
    workers: int | None = None
    isolation: str | None = None
    sampler: str = "tpe"
    pruner: str = "median"
    pruner_warmup: int | None = None
    patience: int | None = None
    seed: int = field(default_factory=lambda: secrets.randbelow(2**31))
    timeout: float | None = None
    trial_timeout: float | None = None
    memory_limit: int | None = None
    keep: int = 5
    on_slow_host: str = "warn"

    @classmethod
    def new(cls, given: dict[str, Any]) -> "Settings":
        settings = cls(**given)
        return replace(settings, direction=given.get("direction") or direction_of(settings.metric))

    def merged(self, given: dict[str, Any]) -> "Settings":
        return replace(self, **given)

    def conflict_with(self, given: dict[str, Any]) -> str | None:
        for name in _FIXED:
            if name in given and given[name] != (stored := getattr(self, name)):
                return f"{flag(name)} is {given[name]}, but the study was made with {stored or 'the default'}"
        return None

    def changes_from(self, earlier: "Settings") -> list[str]:
        names = (f.name for f in fields(self) if f.name not in ("space", "data"))
        pairs = ((name, getattr(earlier, name), getattr(self, name)) for name in names)
        return [f"{flag(name)} {new or 'unset'} (was {old or 'unset'})" for name, old, new in pairs if old != new]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def objective(self) -> Objective:
        return Objective(self.metric, self.direction == "maximize")

    @property
    def data_options(self) -> DataOptions:
        return DataOptions(self.seed, self.validation_split, self.task)

    @property
    def planned_epochs(self) -> int:
        return self.epochs or defaults.EPOCHS


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def checked(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, each in its stored form."""
    return {name: _checked(name, value) for name, value in options.items() if value is not None}


def _checked(name: str, value: Any) -> Any:
    if name in _LEAST:
        if not isinstance(value, numbers.Integral) or int(value) < _LEAST[name]:
            raise UsageError(f"{flag(name)} must be a whole number, {_LEAST[name]} or more, but is {value!r}.")
        return int(value)
    if name in _CHOICES:
        choice = str(value).lower().replace("_", "-")
        choice = _ALIASES.get(choice, choice)
        if choice not in _CHOICES[name]:
            raise UsageError(f"{flag(name)} '{value}' is unknown. {list_choices(choice, _CHOICES[name], 'Choices')}")
        return choice
    if name in ("timeout", "trial_timeout", "validation_split"):
        most, wanted = (1, "a share between 0 and 1") if name == "validation_split" else (math.inf, "seconds, above 0")
        if not isinstance(value, numbers.Real) or not 0 < float(value) < most:
            raise UsageError(f"{flag(name)} must be {wanted}, but is {value!r}.")
        return float(value)
    if name == "cache":
        return bool(value)
    return _bytes(value) if name == "memory_limit" else str(value)


def _bytes(size: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count or count < 10**7:
        raise UsageError(f"--memory-limit must be a size such as 4GB or 1500MB, but is {size!r}.")
    return count
