"""Check what `fit_options` returned, and settle what this trial will train on."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import keras

from nas_runner.compat.script_searches import Arguments
from nas_runner.errors import UsageError, list_choices

_SET_BY_THE_RUNNER = {
    "x": "Give the data through load_data() or --data.",
    "y": "Give the data through load_data() or --data.",
    "sample_weight": "Return it from load_data(), as (x, y, weights).",
    "validation_data": "Return it from load_data(), as Data(train=…, validation=…), so that all trials share it.",
    "validation_split": "Use --validation-split, so that all trials share one split.",
    "initial_epoch": "An interrupted trial goes on from its checkpoint by itself.",
}


@dataclass(frozen=True)
class FitOptions:
    epochs: int
    batch_size: int = 32
    callbacks: tuple[keras.callbacks.Callback, ...] = ()
    shuffle: bool = True
    class_weight: dict[int, float] | None = None
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    validation_batch_size: int | None = None
    validation_freq: int | list[int] = 1
    ridge: bool = False  # solve the last layer in closed form
    learner: Callable[..., Iterable[object]] | None = None  # trains the model in place of its optimizer

    def validates_after(self, epoch: int) -> bool:
        every = self.validation_freq
        return (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every


def checked_options(given: Arguments, epochs: int, epochs_are_default: bool) -> FitOptions:
    """Check arguments for `fit`. The study's `epochs` take the place of theirs, unless they are only its default."""
    options = {name: value for name, value in given.items() if value is not None and name != "verbose"}
    known = inspect.signature(FitOptions).parameters
    for name in options:
        if name in _SET_BY_THE_RUNNER:
            raise UsageError(f"fit_options() cannot set '{name}'. {_SET_BY_THE_RUNNER[name]}")
        if name not in known:
            raise UsageError(
                f"fit_options() returned the unknown option '{name}'. {list_choices(name, known, 'Options')}"
            )
    if not epochs_are_default or "epochs" not in options:
        options["epochs"] = epochs
    if options.get("ridge"):
        options |= {"epochs": 1, "validation_freq": 1}
    for name in ("epochs", "batch_size", "steps_per_epoch", "validation_steps", "validation_batch_size"):
        if name in options:
            if options[name] != int(options[name]) or options[name] < 1:
                raise ValueError(f"fit_options() gave {name}={options[name]!r}, but it must be a whole number above 0.")
            options[name] = int(options[name])
    callbacks = options.get("callbacks", [])
    options["callbacks"] = tuple(keras.tree.flatten(getattr(callbacks, "callbacks", callbacks)))
    return FitOptions(**options)
