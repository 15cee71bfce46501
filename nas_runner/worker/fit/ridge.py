"""Solve a model's last layer in closed form, where all that comes before it is frozen."""

import math
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple, cast

import keras
import numpy as np

from nas_runner.data.container import Spec
from nas_runner.data.nested import Array
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Ending, TrainerKind
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends import backend
from nas_runner.worker.exceptions import TrialEnded
from nas_runner.worker.fit.base import Logs, StepObserver
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds, first_inputs
from nas_runner.worker.fit.predictions import Predicted, activation_for, batches_of, scores_of
from nas_runner.worker.fit.ridge_solver import solve_ridge

_OPTION = "'ridge' in fit_options()"
_SECONDS_TO_JUDGE, _SECONDS_WORTH_SAVING = 1.5, 15.0


class Folds(NamedTuple):
    order: Array  # see `Manifest`
    sizes: list[int]


class RidgeTrainer:
    """Runs the frozen layers once on each row, and counts that and the solving as one epoch.

    With `folds`, the validation rows are trained on too, and each of those rows is scored as if left out.
    So `feeds` come without the weights of the classes, which count in training but in no score.
    """

    name: str = TrainerKind.RIDGE
    reason: str | None = None
    is_traced = True

    def __init__(
        self,
        model: keras.Model,
        feeds: Feeds,
        spec: Spec,
        class_weight: dict[int, float] | None,
        folds: Folds | None,
        deadline: float | None = None,
    ) -> None:
        if not feeds.are_arrays:
            raise UsageError(f"{_OPTION} needs arrays, but the data is a pipeline. Pass --cache, or leave it out.")
        if not isinstance(spec.task, str) or not (spec.task == "regression" or spec.classes):
            raise UsageError(f"{_OPTION} needs one output, with one class or quantities for a row. Leave it out.")
        self._model, self._feeds, self._spec, self._folds, self._deadline = model, feeds, spec, folds, deadline
        self._head, self._class_weight = _head_of(model), class_weight
        front = keras.Model(model.inputs[0] if isinstance(model, keras.Sequential) else model.input, self._head.input)
        self._front = backend().compiled_call(front, front, first_inputs(feeds.train), any_batch_size=True)
        self._validated: Predicted | None = None

    def predicted(self, purpose: str) -> Predicted:
        assert self._validated is not None
        truth, outputs, weights = self._validated
        return truth, as_array(activation_for(self._model, outputs.shape[-1])(outputs)), weights

    def train(self, callbacks: list[keras.callbacks.Callback], observer: StepObserver, first_epoch: int) -> None:
        hooks = keras.callbacks.CallbackList(callbacks, model=self._model, verbose=0, epochs=1)
        self._model.stop_training = False
        hooks.on_train_begin()
        hooks.on_epoch_begin(0)
        logs = self._solve(observer)
        if first_epoch == 0:  # on a resume the epoch is stored already, and only its predictions are needed
            hooks.on_epoch_end(0, logs)
        hooks.on_train_end(logs)

    def _solve(self, observer: StepObserver) -> Logs:
        feeds, head = self._feeds, self._head
        train, *others = self._behind_front([feed for feed in (feeds.train, feeds.validation) if feed], observer)
        validation = next(iter(others), None)
        if validation and self._folds:
            train = cast(Predicted, tuple(map(np.concatenate, zip(train, validation, strict=True))))
        y, features, weights = train
        if not np.isfinite(features).all():
            return {"loss": np.nan, "val_loss": np.nan}
        has_classes, targets = self._spec.task != "regression", y.reshape(len(y), -1)
        if has_classes and targets.shape[1] == 1:
            targets = np.eye(len(self._spec.classes))[targets[:, 0].astype(int)]
        if has_classes and self._class_weight:
            shares = targets @ [self._class_weight.get(number, 1) for number in range(targets.shape[1])]
        else:
            shares = np.ones(len(y))
        counts = np.maximum(weights * shares, 1e-9)
        solution = solve_ridge(features, targets, counts, has_classes=has_classes)
        kernel, bias, left_out = solution.kernel, solution.bias, solution.left_out
        if validation and self._folds and self._folds.sizes:
            for held in np.split(self._folds.order, np.cumsum(self._folds.sizes)[:-1]):
                rest = (np.delete(own, held, axis=0) for own in (features, targets, counts))
                without = solve_ridge(*rest, has_classes=has_classes)
                left_out[held] = features[held] @ without.kernel + without.bias
        if has_classes and head.units == 1:  # a sigmoid takes the difference of the two logits
            kernel, bias, left_out = (np.diff(each) for each in (kernel, bias, left_out))
        head.set_weights([kernel, bias])
        logs = scores_of(self._model, y, as_array(head(features)), weights)
        if not validation:
            return logs
        if self._folds is None:
            self._validated = validation[0], as_array(head(validation[1])), validation[2]
        else:
            rows = self._folds.order
            outputs = as_array(head.activation(left_out[rows].astype(np.float32)))
            self._validated = y[rows], outputs, weights[rows]
        return logs | {f"val_{name}": value for name, value in scores_of(self._model, *self._validated).items()}

    def _behind_front(self, feeds: list[ArrayFeed], observer: StepObserver) -> Iterator[Predicted]:
        """Give each feed's targets, features and weights, in the order in which they are stored."""
        paces, rows_left = list[float](), sum(len(feed.order(0)) for feed in feeds)
        judged_from = time.time() + _SECONDS_TO_JUDGE
        for feed in feeds:
            parts = []
            for batch in batches_of(feed.in_stored_order()):
                began = time.perf_counter()
                x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
                (features,) = self._front.run(keras.tree.map_structure(backend().tensor, x))
                parts.append((y, features, np.ones(len(y)) if weights is None else np.reshape(weights, len(y))))
                observer.on_steps(np.array([seconds := time.perf_counter() - began]), {})
                paces.append(seconds / len(y))
                rows_left -= len(y)
                if time.time() > judged_from:
                    self._require_time_for(rows_left * statistics.median(paces))
                    judged_from = math.inf
            y, features, weights = map(np.concatenate, zip(*parts, strict=True))
            yield y, features, weights

    def _require_time_for(self, seconds: float) -> None:
        if self._deadline and seconds > max(_SECONDS_WORTH_SAVING, self._deadline - time.time()):
            raise TrialEnded(
                Ending.PRUNED, f"its frozen layers would take {seconds:.0f} s, which is past the time limit"
            )


def _head_of(model: keras.Model) -> keras.layers.Dense:
    head = model.layers[-1] if isinstance(model, keras.Function | keras.Sequential) else None
    is_dense = isinstance(head, keras.layers.Dense) and head.use_bias and len(head.input.shape) == 2
    if head is None or not is_dense or [*map(id, model.trainable_weights)] != [*map(id, head.weights)]:
        raise UsageError(
            f"{_OPTION} needs a model that ends in a Dense layer with a bias, and has no other trainable weights. "
            "Set trainable=False on the other layers, or leave the option out."
        )
    return head
