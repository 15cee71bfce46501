"""Offer KerasTuner's `HyperParameters`, with the values drawn from an Optuna trial."""

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from optuna.trial import BaseTrial

from nas_runner.errors import UsageError

Value = Any  # KerasTuner has no types, and its definitions and their values may be anything


class Hyperparameters:
    """Stands in for `hp`. `given` are the tuner's own definitions, which take the place of the model's."""

    def __init__(
        self, trial: BaseTrial, given: Sequence[Value] = (), tune_new_entries: bool = True, *, is_grid: bool = False
    ) -> None:
        self._is_grid = is_grid
        self._values: dict[str, Value] = {}
        self._trial, self._tune_new_entries = trial, tune_new_entries
        self._given = {definition.name: definition for definition in given}
        self._scopes: list[str] = []
        self._inactive: set[str] = set()
        self._active = True
        self.declare: Callable[[], object] | None = None  # builds a model, as KerasTuner does before any trial

    @classmethod
    def for_oracle(cls, trial: BaseTrial, oracle: Value) -> "Hyperparameters":
        is_grid = type(oracle).__name__ == "GridSearchOracle"
        return cls(trial, oracle.hyperparameters.space, oracle.tune_new_entries, is_grid=is_grid)

    def Int(
        self,
        name: str,
        min_value: int,
        max_value: int,
        step: int | None = None,
        sampling: str | None = "linear",
        default: int | None = None,
        parent_name: str | None = None,
        parent_values: object = None,
    ) -> Value:
        def draw(full: str) -> Value:
            if points := self._grid_points("Int", min_value, max_value, step, sampling, default):
                return self._choice(full, points)
            return self._number(full, int(min_value), int(max_value), step, sampling, whole=True)

        return self._value(name, draw, min_value if default is None else default, parent_name, parent_values)

    def Float(
        self,
        name: str,
        min_value: float,
        max_value: float,
        step: float | None = None,
        sampling: str | None = "linear",
        default: float | None = None,
        parent_name: str | None = None,
        parent_values: object = None,
    ) -> Value:
        def draw(full: str) -> Value:
            if points := self._grid_points("Float", min_value, max_value, step, sampling, default):
                return self._choice(full, points)
            return self._number(full, min_value, max_value, step, sampling, whole=False)

        return self._value(name, draw, min_value if default is None else default, parent_name, parent_values)

    def Choice(
        self,
        name: str,
        values: Sequence[Value],
        ordered: bool | None = None,
        default: Value = None,
        parent_name: str | None = None,
        parent_values: object = None,
    ) -> Value:
        first = values[0] if default is None else default
        return self._value(name, lambda full: self._choice(full, values), first, parent_name, parent_values)

    def Boolean(
        self, name: str, default: bool = False, parent_name: str | None = None, parent_values: object = None
    ) -> Value:
        return self.Choice(name, [False, True], None, default, parent_name, parent_values)

    def Fixed(self, name: str, value: Value, parent_name: str | None = None, parent_values: object = None) -> Value:
        return self.Choice(name, [value], None, None, parent_name, parent_values)

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    @contextmanager
    def conditional_scope(self, parent_name: str, parent_values: object) -> Iterator[None]:
        parent, earlier = self._full(parent_name), self._active
        if parent not in (*self._values, *self._inactive):
            raise ValueError(f"The hyperparameter '{parent}' is not defined, so it cannot be a parent.")
        wanted = parent_values if isinstance(parent_values, list | tuple) else [parent_values]
        self._active = earlier and parent in self._values and self._values[parent] in wanted
        try:
            yield
        finally:
            self._active = earlier

    def get(self, name: str) -> Value:
        self._declare_all(unless=name)
        full = self._full(name)
        if full not in self._values and full in self._given:
            return self._value(name, lambda _: None, None, None, None)
        if full not in self._values and full in self._inactive:
            raise ValueError(f"{full} is currently inactive.")
        return self._values[full]

    __getitem__ = get

    def __contains__(self, name: str) -> bool:
        self._declare_all(unless=name)
        return self._full(name) in (*self._values, *self._given)

    @property
    def values(self) -> dict[str, Value]:
        self._declare_all(unless="")
        return self._values

    def is_active(self, name: str) -> bool:
        return name in self.values

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError(
            f"hp.{name} is not supported. There are Int, Float, Choice, Boolean, Fixed, get, values, is_active, "
            "conditional_scope and name_scope."
        )

    def _declare_all(self, unless: str) -> None:
        if self.declare and self._full(unless) not in (*self._values, *self._given, *self._inactive):
            declare, self.declare = self.declare, None
            declare()

    def _full(self, name: str) -> str:
        return "/".join([*self._scopes, str(name)])

    def _value(
        self, name: str, draw: Callable[[str], Value], default: Value, parent: str | None, wanted: object
    ) -> Value:
        full = self._full(name)
        with self.conditional_scope(parent, wanted) if parent else nullcontext():
            if not self._active:
                self._inactive.add(full)
                return None
        if full in self._values:
            return self._values[full]
        given = self._given.get(full)
        if given is not None:
            config = {key: value for key, value in given.get_config().items() if key != "conditions"}
            plain = Hyperparameters(self._trial, is_grid=self._is_grid)
            self._values[full] = getattr(plain, type(given).__name__)(**config)
        else:
            self._values[full] = draw(full) if self._tune_new_entries else default
        return self._values[full]

    def _grid_points(self, kind: str, *arguments: Value) -> list[Value] | None:
        """List what GridSearch tries where that is not simply each step: ten values, and the default."""
        if not self._is_grid:
            return None
        definition = getattr(importlib.import_module("keras_tuner").engine.hyperparameters, kind)("any", *arguments)
        values = list(definition.values)
        has_default = any(math.isclose(value, definition.default) for value in values)
        return None if definition.step and has_default else sorted({definition.default, *values})

    def _choice(self, name: str, values: Sequence[Value]) -> Value:
        try:
            return self._trial.suggest_categorical(name, list(values))
        except ValueError as error:
            raise UsageError(
                f"'{name}' is not supported ({error}): a name must keep its choices. Rename one."
            ) from None

    def _number(self, name: str, low: Value, high: Value, step: Value, sampling: str | None, *, whole: bool) -> Value:
        suggest: Callable[..., float] = self._trial.suggest_int if whole else self._trial.suggest_float
        sampling = sampling and sampling.lower()
        if sampling in (None, "linear"):
            if step is None:
                return suggest(name, low, high)
            return suggest(name, low, low + step * math.floor((high - low) / step + 1e-8), step=step)
        if sampling not in ("log", "reverse_log"):
            raise UsageError(f"The sampling '{sampling}' of '{name}' is not supported. Use linear, log or reverse_log.")
        if step is not None:  # a factor, on a log scale
            values = [low * step**index for index in range(int(math.log(high / low, step) + 1e-8) + 1)]
            return self._choice(name, values if sampling == "log" else [high + low - value for value in values])
        if sampling == "log":
            return suggest(name, low, high, log=True)
        return high + low - suggest(f"{name} (reversed)", low, high, log=True)
