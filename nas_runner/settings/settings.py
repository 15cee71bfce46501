"""A study's settings, named as their flags are: stored with the study, and merged on resume."""

import math
import secrets
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from nas_runner import defaults
from nas_runner.data.dataset import DataOptions
from nas_runner.errors import UsageError
from nas_runner.protocol import MEASURES, Objective
from nas_runner.settings.checks import flag
from nas_runner.settings.direction import directions_for

# Trials made under different values of these could not be compared.
_FIXED = (
    *("metric", "direction", "seed", "validation_split", "task", "target", "drop", "na_value", "split", "group"),
    *("window", "horizon", "folds", "max_params", "max_latency_ms"),
)
FROM_SCRIPT = "script"  # as the sampler or the pruner of a study whose script brings its own
# BatchNorm's moving statistics (momentum 0.99) are still mostly their initial values after a few
# dozen steps, so until then validation scores say little about a model.
_DEFAULT_WARMUP_STEPS = 150
FILES = ("data", "validation_data", "test_data")
HOST_SETTINGS = ("workers", "isolation", "gpus", "trials_per_gpu", "ray")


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
                made_with = "the default" if stored in (None, []) else _shown(stored)
                return f"{flag(name)} is {_shown(given[name])}, but the study was made with {made_with}"
        return None

    def changes_from(self, earlier: "Settings") -> list[str]:
        names = (f.name for f in fields(self) if f.name not in ("space", *FILES))
        pairs = ((name, getattr(earlier, name), getattr(self, name)) for name in names)
        return [f"{flag(name)} {_shown(new)} (was {_shown(old)})" for name, old, new in pairs if old != new]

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

    @property
    def warmup_epochs(self) -> int | None:
        """How long a trial is safe from the pruner; None if there is none."""
        if self.pruner == "none":
            return None
        return max(2, math.ceil(self.planned_epochs / 4)) if self.pruner_warmup is None else self.pruner_warmup

    @property
    def warmup_steps(self) -> int:
        return _DEFAULT_WARMUP_STEPS if self.pruner_warmup is None else 0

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
    if value is None or isinstance(value, bool):
        return {None: "unset", False: "off", True: "on"}[value]
    return ", ".join(value) if isinstance(value, list) else value
