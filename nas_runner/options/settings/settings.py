"""A study's settings: the options that it stores, and what follows from them."""

import math
import secrets
from dataclasses import dataclass, replace

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import MEASURES, Objective
from nas_runner.options import defaults
from nas_runner.options.calls import Overrides
from nas_runner.options.option import flag, options_of
from nas_runner.options.settings.direction import directions_for
from nas_runner.options.table import FILES, SearchOptions
from nas_runner.utils.seeds import derive_seed
from nas_runner.utils.stored import Document, from_stored

WITHOUT_FLAGS = ("families", "default_epochs", "growth", "chooses_split", "pixel_budget", "encoder", "data_format")
HOST_SETTINGS = ("workers", "isolation", "gpus", "trials_per_gpu", "ray")
# BatchNorm's moving statistics (momentum 0.99) are still mostly their initial values after a few
# dozen steps, so until then validation scores say little about a model. And so few steps mostly cost less than a start.
_DEFAULT_WARMUP_STEPS = 150
_FEW_TRIALS = 5
_NOT_FOR_A_FORECAST = ("horizon", "task", "weight", "class_weight")
_OPTIONS = options_of(SearchOptions)


@dataclass(frozen=True, kw_only=True)
class Settings(SearchOptions):
    space: str
    families: tuple[str, ...] = ()  # no flag: the spaces that `space` stands for, if it is a list or `auto`
    default_epochs: int | None = None  # no flag: it follows the data, once that is known, and the time
    growth: float = 1.0  # no flag: see `Budget.growth`

    @staticmethod
    def upgrade(document: Document) -> Document:
        return {"data_format": 1 if document.get("reads_as_format_1", True) else 2} | document

    @classmethod
    def new(cls, overrides: Overrides) -> "Settings":
        """Make a new study's settings, with a random seed unless one is given."""
        settings = from_stored(cls, {"seed": secrets.randbelow(2**31), "data_format": defaults.FORMAT} | overrides)
        settings.check_combination()
        if len(settings.metric) > 1 and "pruner" not in overrides:
            # Halving keeps only the best by one metric, and would cut the small or fast end of the Pareto front.
            settings = replace(settings, pruner="median")
        return replace(settings, direction=directions_for(settings.metric, settings.direction))

    def with_values(self, overrides: Overrides) -> "Settings":
        return from_stored(Settings, vars(self) | overrides)

    def merged(self, overrides: Overrides) -> "Settings":
        """Lay new options over the stored ones, apart from those that a study keeps for good."""
        fixed = {name for name, declared in _OPTIONS.items() if declared.fixed} | {"encoder"}
        return self.with_values({name: value for name, value in overrides.items() if name not in fixed})

    def conflict_with(self, overrides: Overrides) -> str | None:
        """Say which option, if any, would make new trials incomparable with the stored ones."""
        wanted = self.with_values(overrides)
        if "direction" in overrides and wanted.metric == self.metric:
            wanted = replace(wanted, direction=directions_for(self.metric, wanted.direction))
        for name, stored, new in wanted.differences_from(self):
            if _OPTIONS[name].fixed:
                made_with = "the default" if stored in (None, ()) else _shown(stored)
                return f"{flag(name)} is {_shown(new)}, but the study was made with {made_with}"
        return None

    def changes_from(self, earlier: "Settings") -> list[str]:
        changes = self.differences_from(earlier)
        return [f"{flag(name)} {_shown(new)} (was {_shown(old)})" for name, old, new in changes if name not in FILES]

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
    def files(self) -> dict[str, str]:
        """The data files that are set, by their options' names."""
        return {name: getattr(self, name) for name in FILES if getattr(self, name)}

    @property
    def fixed_params(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.fix)

    @property
    def planned_epochs(self) -> int:
        return self.epochs or self.default_epochs or defaults.EPOCHS

    @property
    def warmup_epochs(self) -> int | None:
        """How long a trial is safe from the pruner; None if there is none."""
        if self.pruner == "none":
            return None
        if self.pruner_warmup is not None:
            return self.pruner_warmup
        if self.pruner != defaults.PRUNER:
            return max(2, math.ceil(self.planned_epochs / 4))
        # Whoever asks for a handful of trials wants to see each, and pruning one would buy no other.
        return None if self.trials and self.trials <= _FEW_TRIALS and not self.timeout else 0

    @property
    def warmup_steps(self) -> int:
        return _DEFAULT_WARMUP_STEPS if self.pruner_warmup is None else 0

    def seed_of(self, trial: int) -> int:
        return derive_seed(self.seed, "trial", trial)

    def differences_from(self, earlier: "Settings") -> list[tuple[str, object, object]]:
        values = ((name, getattr(earlier, name), getattr(self, name)) for name in _OPTIONS)
        return [(name, old, new) for name, old, new in values if old != new]

    def check_combination(self) -> None:
        for name in _NOT_FOR_A_FORECAST if self.forecast else ():
            if getattr(self, name) not in (None, "regression"):
                raise UsageError(f"{flag(name)} cannot go with --forecast. Leave one of them out.")
        for name, declared in _OPTIONS.items():
            if declared.needs and getattr(self, name) and not getattr(self, declared.needs):
                raise UsageError(f"{flag(name)} goes with {flag(declared.needs)}. Add that, or leave it out.")
        if "val_wql" in self.metric and not (self.quantiles and self.forecast):
            raise UsageError("--metric val_wql scores a forecast's quantiles. Give --forecast and --quantiles.")
        if self.ensemble and (len(self.metric) > 1 or self.metric[0] in MEASURES):
            raise UsageError(
                "--ensemble needs one --metric that scores predictions. To keep it small or fast, "
                "use --max-params or --max-latency-ms."
            )
        if self.split == "group" and not self.group:
            raise UsageError("--split group needs the column that names the groups: add --group COLUMN.")
        if self.split == "stratified" and (self.is_log or self.group):
            raise UsageError(
                "--split stratified would put overlapping windows, or one group, on both sides. Leave it out."
            )


def _shown(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "unset", False: "off", True: "on"}[value]
    return (", ".join(map(str, value)) or "none") if isinstance(value, tuple) else str(value)
