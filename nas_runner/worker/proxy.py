"""The `trial` that a space is given. Optuna's own stays with the supervisor."""

import datetime
import json
from collections.abc import Container, Sequence
from typing import Any, TypeVar

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from nas_runner.jobs.protocol import Call, Report
from nas_runner.worker.connection import SupervisorConnection

T = TypeVar("T")
_STUDY_ATTRIBUTES = (
    *("study_name", "direction", "directions", "user_attrs", "trials"),
    *("best_params", "best_value", "best_trial", "best_trials"),
)


class ProxyTrial(BaseTrial):
    def __init__(self, supervisor: SupervisorConnection, number: int, prefix: str = "") -> None:
        self._supervisor = supervisor
        self._number = number
        self._prefix = prefix
        self.wiring: set[str] = set()  # the parameters that building blocks drew, which the model's graph shows in full

    def with_prefix(self, prefix: str) -> "ProxyTrial":
        """Give the same trial for one of several spaces, which sees only its own parameters."""
        own = ProxyTrial(self._supervisor, self._number, prefix)
        own.wiring = self.wiring
        return own

    def note_wiring(self, name: str) -> None:
        self.wiring.add(f"{self._prefix}{name}")

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        return float(self._call("suggest_float", name=name, low=low, high=high, step=step, log=log))

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1, log: bool = False) -> int:
        return int(self._call("suggest_int", name=name, low=low, high=high, step=step, log=log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """Choose among objects of any kind: one that Optuna cannot store, such as a tuple, is stored by name."""
        choices = list(choices)
        labels: list[object] = []
        for choice in choices:
            label = _label(choice)
            labels.append(f"{label} #{len(labels)}" if label is not choice and label in labels else label)
        chosen = self._call("suggest_categorical", name=name, choices=labels)
        return next(choice for choice, label in zip(choices, labels, strict=True) if repr(label) == repr(chosen))

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        if int(step) < 0:
            raise ValueError(f"The step of a report cannot be negative, but is {step}.")
        self._supervisor.send(Report(int(step), float(value)))

    def should_prune(self) -> bool:
        return bool(self._call("should_prune"))

    def set_user_attr(self, key: str, value: object) -> None:
        self._call("set_user_attr", key=key, value=value)

    def set_constraint(self, key: str, value: float) -> None:
        self._call("set_constraint", key=key, value=float(value))

    @property
    def number(self) -> int:
        return self._number

    @property
    def study(self) -> "ProxyStudy":
        return ProxyStudy(self._supervisor)

    @property
    def params(self) -> dict[str, object]:
        return self._own(self._supervisor.ask(Call("params")))

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return self._own(self._supervisor.ask(Call("distributions")))

    @property
    def user_attrs(self) -> dict[str, object]:
        return dict(self._supervisor.ask(Call("user_attrs")))

    @property
    def constraints(self) -> dict[str, float]:
        return dict(self._supervisor.ask(Call("constraints")))

    @property
    def datetime_start(self) -> datetime.datetime | None:
        started: datetime.datetime | None = self._supervisor.ask(Call("datetime_start"))
        return started

    def _own(self, by_name: dict[str, T]) -> dict[str, T]:
        prefix = self._prefix
        return {name.removeprefix(prefix): value for name, value in by_name.items() if name.startswith(prefix)}

    def _call(self, method: str, /, **arguments: object) -> Any:
        if self._prefix and method.startswith("suggest_"):
            arguments["name"] = f"{self._prefix}{arguments['name']}"
        # Through JSON, since unpickling a user's object would import their code into the supervisor.
        call = Call(method, json.loads(json.dumps(arguments, default=_as_json)))
        with self._supervisor.aside("sampler"):
            return self._supervisor.ask(call)


class ProxyStudy:
    """What an objective may read of its study."""

    def __init__(self, supervisor: SupervisorConnection) -> None:
        self._supervisor = supervisor

    def stop(self) -> None:
        self._supervisor.ask(Call("study.stop", {}))

    def get_trials(self, deepcopy: bool = True, states: Container[TrialState] | None = None) -> list[FrozenTrial]:
        trials: list[FrozenTrial] = self._supervisor.ask(Call("study.trials"))
        return [trial for trial in trials if states is None or trial.state in states]

    def __getattr__(self, name: str) -> object:
        if name not in _STUDY_ATTRIBUTES:
            raise AttributeError(
                f"trial.study has no '{name}' under nas-runner. It has: {', '.join(_STUDY_ATTRIBUTES)}."
            )
        return self._supervisor.ask(Call(f"study.{name}"))


def _as_json(value: object) -> object:
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError(f"Optuna cannot store a {type(value).__name__}. Pass numbers, text, or lists and dicts of them.")


def _label(choice: object) -> object:
    if choice is None or type(choice) in (bool, int, float, str):
        return choice
    if isinstance(choice, np.generic):
        return choice.item()
    if isinstance(choice, tuple | list):
        inner = ", ".join(str(_label(entry)) for entry in choice)
        return f"({inner})" if isinstance(choice, tuple) else f"[{inner}]"
    text = getattr(choice, "__name__", None) or repr(choice)
    return type(choice).__name__ if " at 0x" in text or text.startswith("<") else text  # the same in each process
