"""A study's settings: checked where they enter, stored with the study, merged on resume."""

import math
import numbers
import re
import secrets
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from nas_runner import defaults
from nas_runner.config.direction import directions_for
from nas_runner.config.enqueue import enqueued_params
from nas_runner.data.layout import DataOptions
from nas_runner.data.targets import TASKS
from nas_runner.errors import UsageError, list_choices
from nas_runner.isolation.modes import MODES
from nas_runner.protocol import MEASURES, Objective

_LEAST = {"trials": 1, "epochs": 1, "workers": 1, "patience": 1, "keep": 1, "pruner_warmup": 0, "seed": 0}
_LEAST |= {
    "folds": 2,
    "window": 1,
    "horizon": 0,
    "max_params": 1,
    "trials_per_gpu": 1,
    "ensemble": 1,
    "top": 1,
    "seeds": 0,
}
_CHOICES: dict[str, Iterable[str]] = {
    "direction": ("minimize", "maximize"),
    "isolation": MODES,
    "sampler": defaults.SAMPLERS,
    "pruner": defaults.PRUNERS,
    "task": TASKS,
    "split": ("stratified", "time", "group"),
    "on_slow_host": ("warn", "wait", "stop"),
}
_ALIASES = {
    "params": "parameters",
    "latency": "latency_ms",
    "size": "size_mb",
    "min": "minimize",
    "max": "maximize",
    "bruteforce": "brute-force",
    "grid": "brute-force",
    "halving": "successive-halving",
}
# Trials made under different values of these could not be compared.
_FIXED = (
    *("metric", "direction", "seed", "validation_split", "task", "target", "drop", "na_value", "split", "group"),
    *("window", "horizon", "folds", "max_params", "max_latency_ms"),
)
FILES = ("data", "validation_data", "test_data")
OF_THE_HOST = ("workers", "isolation", "gpus", "trials_per_gpu", "ray")
_LISTS = ("metric", "direction", "drop", "na_value")


@dataclass(frozen=True)
class Settings:
    """None stands for a default that depends on the machine or the space, or for no limit."""

    space: str
    data: str | None = None
    validation_data: str | None = None
    test_data: str | None = None
    target: str | None = None
    task: str | None = None
    drop: list[str] = field(default_factory=list)
    na_value: list[str] = field(default_factory=list)
    split: str | None = None
    group: str | None = None
    window: int | None = None
    horizon: int | None = None
    folds: int | None = None
    validation_split: float = 0.2
    cache: bool = False
    trials: int | None = defaults.TRIALS
    epochs: int | None = None
    default_epochs: int | None = None  # no flag: it follows the data, once that is known
    metric: list[str] = field(default_factory=lambda: ["val_loss"])
    direction: list[str] = field(default_factory=list)
    max_params: int | None = None
    max_latency_ms: float | None = None
    gpus: str | None = None
    trials_per_gpu: int | None = None
    ray: str | None = None
    lease: float = 60.0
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
        settings._check_combination()
        return replace(settings, direction=directions_for(settings.metric, settings.direction))

    def merged(self, given: dict[str, Any]) -> "Settings":
        return replace(self, **{name: value for name, value in given.items() if name not in _FIXED})

    def conflict_with(self, given: dict[str, Any]) -> str | None:
        if "direction" in given and given.get("metric", self.metric) == self.metric:
            given = given | {"direction": directions_for(self.metric, given["direction"])}
        for name in _FIXED:
            if name in given and given[name] != (stored := getattr(self, name)):
                made_with = _shown(stored) or "the default"
                return f"{flag(name)} is {_shown(given[name])}, but the study was made with {made_with}"
        return None

    def changes_from(self, earlier: "Settings") -> list[str]:
        names = (f.name for f in fields(self) if f.name not in ("space", *FILES))
        pairs = ((name, getattr(earlier, name), getattr(self, name)) for name in names)
        return [f"{flag(name)} {new or 'unset'} (was {old or 'unset'})" for name, old, new in pairs if old != new]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def objective(self) -> Objective:
        """What picks a trial's best epoch and prunes it: the first metric that is logged each epoch."""
        logged = (pair for pair in zip(self.metric, self.direction, strict=True) if pair[0] not in MEASURES)
        metric, direction = next(logged, ("val_loss", "minimize"))
        return Objective(metric, direction == "maximize")

    @property
    def limits(self) -> dict[str, float]:
        limits = {"parameters": self.max_params, "latency_ms": self.max_latency_ms}
        return {name: most for name, most in limits.items() if most}

    @property
    def data_options(self) -> DataOptions:
        names = ("seed", "validation_split", "task", "split", "folds", "target", "group", "window", "horizon")
        return DataOptions(
            **{name: getattr(self, name) for name in names}, drop=tuple(self.drop), na_values=tuple(self.na_value)
        )

    @property
    def planned_epochs(self) -> int:
        return self.epochs or self.default_epochs or defaults.EPOCHS

    def _check_combination(self) -> None:
        about_a_file = ("validation_data", "test_data", "target", "drop", "na_value", "group", "window")
        needs = dict.fromkeys(about_a_file, "data") | {"horizon": "window"}
        for name, needed in needs.items():
            if getattr(self, name) and not getattr(self, needed):
                raise UsageError(f"{flag(name)} goes with {flag(needed)}. Add that, or leave it out.")
        if self.split == "group" and not self.group:
            raise UsageError("--split group needs the column that names the groups: add --group COLUMN.")
        if self.split == "stratified" and (self.window or self.group):
            raise UsageError(
                "--split stratified would put overlapping windows, or one group, on both sides. Leave it out."
            )


def _shown(value: Any) -> Any:
    return ", ".join(value) if isinstance(value, list) else value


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
    entries = [_ALIASES.get(entry, entry) for entry in entries] if name == "metric" else entries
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
        choice = _ALIASES.get(choice, choice)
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
    if name == "gpus":
        return ",".join(map(str, _as_list(value)))
    return _bytes(value) if name == "memory_limit" else str(value)


def _bytes(size: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count or count < 10**7:
        raise UsageError(f"--memory-limit must be a size such as 4GB or 1500MB, but is {size!r}.")
    return count
