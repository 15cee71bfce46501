"""Record the operations of a small step once, and run them again without Keras's Python, which is most of its time.

Only a step that runs no code of the user's, and never looks at a tensor's values, does the same for every batch.
The second step is taken both ways, and the recording is used only if they agree.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import keras
import torch

from nas_runner.compat.torch_operations import watched_operations, without_autograd
from nas_runner.utils.collector import no_collections
from nas_runner.worker.fit.base import Logs

Step = Callable[[object], Logs]
_LIBRARIES = sys.stdlib_module_names | {"keras", "torch", "numpy", "optree", "ml_dtypes", "nas_runner"}
_ATEN = torch.ops.aten
# A tensor's method takes a third of the time that its operation does to begin.
_METHODS = {
    **{getattr(_ATEN, name).Tensor: getattr(torch.Tensor, name) for name in ("add", "div", "mul", "sub")},
    **{
        getattr(_ATEN, name).default: getattr(torch.Tensor, name)
        for name in ("mm", "permute", "sigmoid", "t", "tanh", "view")
    },
}
_READS_VALUES = ("numpy", "tolist")  # with no operation that could be seen


@dataclass(frozen=True)
class _Made:
    """Stands for a tensor that each step makes anew."""

    place: int


class Recording:
    def __init__(self) -> None:
        self.can_replay = True
        self._operations: list[tuple[Any, list[object], dict[str, object]]] = []
        self._kept: list[torch.Tensor] = []  # while recording, so that no other tensor gets the same id or memory
        self._made = 0
        self._places: dict[int, int] = {}
        self._is_made: dict[int, bool] = {}  # by address: whether that memory is the step's own
        self._lasting: dict[torch.Tensor, torch.Tensor] = {}  # each variable or constant, and a view with no gradient
        self._logs: Logs = {}

    def record(self, step: Step, batch: object) -> Logs:
        """Take a real step."""
        for tensor in keras.tree.flatten(batch):
            self._note_made(tensor)
        self.can_replay = len(self._places) == self._made  # or one tensor stands for two
        # A collection would call code that is no part of the step.
        with no_collections(), watched_operations(self._note_operation), _watched_calls(self._note_call):
            logs = step(batch)
        self._logs = keras.tree.map_structure(self._stand_in, logs)
        self._kept.clear()
        return logs

    def replay(self, batch: object) -> Logs:
        made = keras.tree.flatten(batch)
        with without_autograd():
            for operation, arguments, options in self._operations:
                result = operation(*_filled(arguments, made), **options)
                if isinstance(result, torch.Tensor):
                    made.append(result)
                elif result:
                    made += [own for own in result if own is not None]
        return dict(keras.tree.map_structure(lambda own: _filled([own], made)[0], self._logs))

    def check(self, step: Step, batch: object) -> Logs:
        """Take a real step, after trying whether a replay leaves all as that does."""
        lasting = list(self._lasting.values())
        before = [tensor.clone() for tensor in lasting]
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        try:
            with torch.random.fork_rng(devices):
                replayed = [*keras.tree.flatten(self.replay(batch)), *lasting]
                replayed = [tensor.clone() for tensor in replayed]
        except Exception:  # whatever stands in the way, the step itself serves
            replayed = []
        for tensor, values in zip(lasting, before, strict=True):
            if not torch.equal(tensor, values):  # a constant may be a view that cannot be written
                tensor.copy_(values)
        logs = step(batch)
        real = [*keras.tree.flatten(logs), *lasting]
        self.can_replay = len(replayed) == len(real) and all(map(_agree, replayed, real))
        return logs

    def _note_operation(self, operation: Any, arguments: Any, options: dict[str, object], result: object) -> None:
        results = list(result) if isinstance(result, list | tuple) else [] if result is None else [result]
        is_plain = all(own is None or isinstance(own, torch.Tensor) for own in results)
        has_tensor_option = any(isinstance(own, torch.Tensor) for own in keras.tree.flatten([*options.values()]))
        if not is_plain or has_tensor_option or _shapes_by_values(operation, arguments):
            self.can_replay = False
        if not self.can_replay:
            return
        if operation is _ATEN.detach.default and id(arguments[0]) in self._places:  # which only autograd needs
            self._places[id(result)] = self._places[id(arguments[0])]
            self._kept.append(results[0])
            return
        if operation is _ATEN.lift_fresh.default:  # a new constant, which the step may go on to change
            self._operations.append((torch.clone, [arguments[0].clone()], {}))
        else:
            quick = _METHODS.get(operation, operation) if arguments and torch.is_tensor(arguments[0]) else operation
            self._operations.append((quick, [*map(self._stand_in, arguments)], options))
        for tensor in results:
            if tensor is not None:
                self._note_made(tensor)

    def _note_made(self, tensor: torch.Tensor) -> None:
        self._places[id(tensor)] = self._made
        self._made += 1
        self._kept.append(tensor)
        self._is_made.setdefault(tensor.untyped_storage().data_ptr(), True)

    def _stand_in(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [*map(self._stand_in, value)]
        if isinstance(value, torch.UntypedStorage):
            self.can_replay = False
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._places:
            return _Made(self._places[id(value)])
        if value.numel() and self._is_made.setdefault(value.untyped_storage().data_ptr(), False):
            self.can_replay = False  # the step has made it in a way that was not seen
        return self._lasting.setdefault(value, value.detach())

    def _note_call(self, frame: FrameType, event: str, function: object) -> None:
        if event == "call" and str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            self.can_replay = False
        if event == "c_call" and getattr(function, "__name__", None) in _READS_VALUES:
            self.can_replay = False


class Replayed:
    """A step that is recorded for each size of batch."""

    def __init__(self, step: Step) -> None:
        self._step, self._recordings, self._checked = step, dict[int, Recording](), set[int]()

    def __call__(self, batch: object) -> Logs:
        rows = len(keras.tree.flatten(batch)[0])
        if rows not in self._recordings:
            return self._recordings.setdefault(rows, Recording()).record(self._step, batch)
        recording = self._recordings[rows]
        if not recording.can_replay:
            return self._step(batch)
        if rows not in self._checked:
            self._checked.add(rows)
            return recording.check(self._step, batch)
        return recording.replay(batch)


def _filled(arguments: list[Any], made: list[torch.Tensor]) -> list[object]:
    return [
        made[own.place] if type(own) is _Made else _filled(own, made) if type(own) is list else own for own in arguments
    ]


def _shapes_by_values(operation: Any, arguments: Any) -> bool:
    """Say whether the shape of an operation's result depends on the values that it is given, as with a mask."""
    if operation is _ATEN.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return torch.Tag.dynamic_output_shape in getattr(operation, "tags", ())


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=1e-6))


@contextmanager
def _watched_calls(on_call: Callable[[FrameType, str, object], None]) -> Iterator[None]:
    earlier = sys.getprofile()
    sys.setprofile(on_call)
    try:
        yield
    finally:
        sys.setprofile(earlier)
