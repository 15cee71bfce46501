"""All that an interrupted trial needs to go on, as one `.npz` file with no pickles."""

import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.compat.tf_private import random_seed_variables
from nas_runner.data.splits import Array
from nas_runner.protocol import Best
from nas_runner.utils.files import atomic_write

# Keras flips this attribute's sign at first use, so a restored one would be flipped twice.
_NOT_STATE = {"min_delta", "params"}


@dataclass
class Checkpoint:
    next_epoch: int
    steps: int
    best: Best | None
    best_weights: list[Array]
    variables: list[Array]
    callbacks: list[tuple[str, dict[str, Any]]]

    @classmethod
    def capture(
        cls,
        model: Any,
        callbacks: list[Any],
        next_epoch: int,
        steps: int,
        best: Best | None,
        best_weights: list[Array],
    ) -> "Checkpoint":
        variables = [variable.numpy() for variable in state_variables(model)]
        states = [(type(callback).__name__, _plain_attributes(callback)) for callback in callbacks]
        return cls(next_epoch, steps, best, best_weights, variables, states)

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, Best):
                return asdict(value)
            arrays[name := str(len(arrays))] = value
            return {"$array": name}

        document = json.dumps(vars(self), default=set_aside)
        with atomic_write(path) as draft:
            np.savez(draft, document=np.frombuffer(document.encode(), np.uint8), **arrays)

    @classmethod
    def read(cls, path: Path, model: Any) -> "Checkpoint | None":
        """The checkpoint, unless it is missing, damaged or of another model."""
        if not path.exists():
            return None
        try:
            with np.load(path, allow_pickle=False) as archive:
                fields = json.loads(
                    archive["document"].tobytes(),
                    object_hook=lambda entry: archive[entry["$array"]][()] if "$array" in entry else entry,
                )
            checkpoint = cls(**fields | {"best": fields["best"] and Best(**fields["best"])})
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            print(f"The checkpoint cannot be read ({error}), so the trial starts again.")
            return None
        if [np.shape(value) for value in checkpoint.variables] != [tuple(v.shape) for v in state_variables(model)]:
            print("The checkpoint is of another model than the space now builds, so the trial starts again.")
            return None
        return checkpoint

    def restore(self, model: Any, callbacks: list[Any]) -> None:
        """Call after the callbacks' `on_train_begin`, in which they reset themselves."""
        for variable, value in zip(state_variables(model), self.variables, strict=True):
            variable.assign(value)
        for callback, (kind, state) in zip(callbacks, self.callbacks, strict=False):
            if kind == type(callback).__name__:
                vars(callback).update(state)


def state_variables(model: Any) -> list[Any]:
    return [*model.weights, *random_seed_variables(model), *getattr(model.optimizer, "variables", [])]


def _plain_attributes(callback: Any) -> dict[str, Any]:
    attributes = vars(callback).items()
    return {name: value for name, value in attributes if name[0] != "_" and name not in _NOT_STATE and _is_plain(value)}


def _is_plain(value: Any, depth: int = 4) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if type(value) is list:
        return depth > 0 and all(_is_plain(entry, depth - 1) for entry in value)
    if type(value) is dict:
        return depth > 0 and all(type(key) is str and _is_plain(entry, depth - 1) for key, entry in value.items())
    return value is None or type(value) in (bool, int, float, str)
