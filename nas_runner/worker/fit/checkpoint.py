"""Keep all that an interrupted trial needs to go on, as one `.npz` file with no pickles."""

import json
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import keras
import numpy as np

from nas_runner.compat.keras_hooks import PRIVATE_CALLBACK_STATE, layers_within
from nas_runner.data.nested import Array
from nas_runner.jobs.protocol import Best, Ending
from nas_runner.utils.files import atomic_write
from nas_runner.utils.stored import Document, from_stored
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.compiled import build_optimizer

# Keras flips this attribute's sign at first use, so a restored one would be flipped twice.
_NOT_STATE = {"min_delta", "params"}


@dataclass
class Checkpoint:
    next_epoch: int
    steps: int
    best: Best | None
    best_weights: list[Array]
    variables: list[Array]
    callbacks: list[tuple[str, Document]]
    ending: str | None = None  # set if this training is over, though its trial is not
    random_state: list[Array] = field(default_factory=list)  # the backend's own
    epochs: int = 0  # that the training was made for, if that is known
    extended_at: int = 0  # the epoch from which it went on when those were raised

    @classmethod
    def capture(
        cls,
        model: keras.Model,
        callbacks: list[keras.callbacks.Callback],
        next_epoch: int,
        steps: int,
        best: Best | None,
        best_weights: list[Array],
    ) -> "Checkpoint":
        variables = [variable.numpy() for variable in state_variables(model)]
        states = [(type(callback).__name__, _plain_attributes(callback)) for callback in callbacks]
        return cls(next_epoch, steps, best, best_weights, variables, states, random_state=backend().random_state())

    def for_epochs(self, epochs: int) -> "Checkpoint":
        """Reopen a training that may now go on for longer. Its callbacks begin afresh, being made for a new length."""
        if not 0 < self.epochs < epochs or self.ending == Ending.EARLY_STOPPED:
            return self
        return replace(self, ending=None, callbacks=[], extended_at=self.next_epoch)

    def write(self, path: Path) -> None:
        arrays: Document = {}

        def set_aside(value: object) -> Document:
            if isinstance(value, Best):
                return asdict(value)
            name = str(len(arrays))
            arrays[name] = value
            return {"$array": name}

        document = json.dumps(vars(self), default=set_aside)
        with atomic_write(path) as draft:
            np.savez(draft, document=np.frombuffer(document.encode(), np.uint8), **arrays)

    @classmethod
    def read(cls, path: Path, model: keras.Model) -> "Checkpoint | None":
        """Read a checkpoint, unless it is missing, damaged or of another model."""
        if not path.exists():
            return None
        try:
            with np.load(path, allow_pickle=False) as archive:
                fields = json.loads(
                    archive["document"].tobytes(),
                    object_hook=lambda entry: archive[entry["$array"]][()] if "$array" in entry else entry,
                )
            checkpoint = cls(**fields | {"best": fields["best"] and from_stored(Best, fields["best"])})
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            print(f"The checkpoint cannot be read ({error}), so the trial starts again.")
            return None
        build_optimizer(model)
        variables = state_variables(model)
        if len(checkpoint.variables) == len(variables) - len(_recurrent_states(model)):  # format 1 lacked those
            checkpoint.variables += [state.numpy() for state in _recurrent_states(model)]
        if [np.shape(value) for value in checkpoint.variables] != [tuple(variable.shape) for variable in variables]:
            print("The checkpoint is of another model than the space now builds, so the trial starts again.")
            return None
        return checkpoint

    def restore(self, model: keras.Model, callbacks: list[keras.callbacks.Callback]) -> None:
        """Put the state back. Call this after the callbacks' `on_train_begin`, in which they reset themselves."""
        for variable, value in zip(state_variables(model), self._in_todays_order(model), strict=True):
            variable.assign(value)
        backend().set_random_state(self.random_state)
        for callback, (kind, state) in zip(callbacks, self.callbacks, strict=False):
            if kind == type(callback).__name__:
                vars(callback).update(state)

    def _in_todays_order(self, model: keras.Model) -> list[Array]:
        """Match random states by their seeds, since format 1 listed them in another order."""
        seeds = [int(state.numpy()[0]) for state in _random_states(model)]
        places = slice(len(model.weights), len(model.weights) + len(seeds))
        by_seed = {int(state[0]): state for state in self.variables[places]}
        values = list(self.variables)
        if sorted(by_seed) == sorted(seeds):
            values[places] = [by_seed[seed] for seed in seeds]
        return values


def state_variables(model: keras.Model) -> list[keras.Variable]:
    """List all that training changes. Checkpoints are matched to this by position, so the order must stay."""
    return [
        *model.weights,
        *_random_states(model),
        *getattr(model.optimizer, "variables", []),
        *_recurrent_states(model),
        *backend().hidden_weights(model),
    ]


def weights_of(model: keras.Model) -> list[keras.Variable]:
    """List all that a model's predictions depend on."""
    return [*model.weights, *backend().hidden_weights(model)]


def _recurrent_states(model: keras.Model) -> list[keras.Variable]:
    """List what stateful layers carry from one batch to the next, which is not among a model's variables."""
    layers = [layer for layer in layers_within(model) if getattr(layer, "stateful", False)]
    listed = set(map(id, model.variables))
    states = keras.tree.flatten([layer.states for layer in layers if isinstance(layer, keras.layers.RNN)])
    return [state for state in states if isinstance(state, keras.Variable) and id(state) not in listed]


def _random_states(model: keras.Model) -> list[keras.Variable]:
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def _plain_attributes(callback: keras.callbacks.Callback) -> Document:
    attributes = vars(callback).items()
    state = {name: value for name, value in attributes if name[0] != "_" or name in PRIVATE_CALLBACK_STATE}
    return {name: value for name, value in state.items() if name not in _NOT_STATE and _is_plain(value)}


def _is_plain(value: object, depth: int = 4) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if type(value) is list:
        return depth > 0 and all(_is_plain(entry, depth - 1) for entry in value)
    if type(value) is dict:
        return depth > 0 and all(type(key) is str and _is_plain(entry, depth - 1) for key, entry in value.items())
    return value is None or type(value) in (bool, int, float, str)
