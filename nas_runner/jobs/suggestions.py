"""Answer a space's `suggest_…` calls, though the space may have changed since the study or the trial began."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import optuna

from nas_runner.api.results import Params
from nas_runner.compat.optuna_studies import is_changed_distribution
from nas_runner.errors import UsageError, list_choices
from nas_runner.utils.stored import Document

NOT_A_CHOICE = "not among the space's choices"


@dataclass(frozen=True)
class Suggestions:
    own: Params = field(default_factory=dict)  # that the trial was enqueued with, or drew before an interruption
    fixed: Mapping[str, str] = field(default_factory=dict)  # by --fix, as they were typed

    def answer(self, trial: optuna.Trial, method: str, arguments: Document) -> object:
        name = arguments["name"]
        if name in self.own:
            value, choices = self.own[name], arguments.get("choices")
            if choices and value not in choices and repr(value) not in map(repr, choices):  # NaN equals nothing
                listing = list_choices(str(value), map(str, choices), "Choices")
                raise optuna.TrialPruned(f"its {name} is {value!r}, which is {NOT_A_CHOICE}. {listing}".rstrip("."))
            if not choices and not isinstance(value, int | float):
                raise UsageError(f"{name}={value} is not a number, which that parameter needs. Give one.")
            if name in trial.params:
                return trial.params[name]
        elif name in self.fixed:
            arguments = arguments | _held_at(self.fixed[name], method, arguments)
        try:
            return getattr(trial, method)(**arguments)
        except ValueError as error:
            if not is_changed_distribution(error) or name not in trial.relative_params:
                raise
        # The sampler had drawn this one ahead, from the choices that earlier trials had. Now it draws it by itself.
        del trial.relative_params[name]
        return getattr(trial, method)(**arguments)


def _held_at(text: str, method: str, arguments: Document) -> Document:
    """Narrow a call to one value. No sampler then has a say, and a space can be used up without its other values."""
    flag = f"--fix {arguments['name']}={text}"
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if "choices" in arguments:
        choices = arguments["choices"]
        found = [own for own in choices if str(own) == text] or [
            own for own in choices if own == number or _loosely(str(own)) == _loosely(text)
        ]
        if not found:
            listing = list_choices(text, map(str, choices), "Choices")
            raise UsageError(f"{flag} is not one of its choices. {listing} --fix none frees the parameter.")
        return {"choices": found[:1]}
    is_whole = method == "suggest_int"
    if not math.isfinite(number) or (is_whole and not number.is_integer()):
        raise UsageError(f"{flag} is not a {'whole ' * is_whole}number, which that parameter needs. Give one.")
    value = int(number) if is_whole else number
    return {"low": value, "high": value, "log": arguments["log"] and value > 0}


def _loosely(text: str) -> str:
    return text.replace(" ", "").casefold()
