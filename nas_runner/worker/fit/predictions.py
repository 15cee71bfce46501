"""Predict the validation rows: for a metric that the model does not log, and for an ensemble."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import keras
import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.scoring.forecasts import OF_FORECASTS
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.scoring.metrics import OF_CHOICES, OF_RANKS, OF_VALUES, class_probabilities
from nas_runner.errors import UsageError
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.feeds import ArrayFeed, Feed, keras_ready
from nas_runner.worker.fit.metrics import ERRORS, Units

Predicted = tuple[Array, Array, Array]  # targets, outputs and weights
Predict = Callable[[str], Predicted]  # gives those of the validation rows, for a purpose that an error names


class WantedMetrics(keras.callbacks.Callback):
    """Adds the study's metrics to each epoch's logs, where the model does not log them and they are known here."""

    def __init__(self, names: Sequence[str], predict: Predict | None, units: Units) -> None:
        super().__init__()
        of_values = {*OF_VALUES, *(OF_FORECASTS if units.is_a_forecast else ()), *(ERRORS if units.are_mixed else ())}
        self._names = [name for name in (*OF_CHOICES, *OF_RANKS, *sorted(of_values)) if f"val_{name}" in names]
        self._predict, self._units = predict, units

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        missing = [name for name in self._names if f"val_{name}" not in logs or self._units.are_mixed]
        if not missing or "val_loss" not in logs or self._predict is None:
            return
        predicted = self._predict(f"--metric val_{missing[0]}")
        for name in missing:
            has_classes = name in (*OF_CHOICES, *OF_RANKS)
            held_out = self._units.judged(as_held_out(*predicted, f"--metric val_{name}", has_classes=has_classes))
            score, power = ERRORS.get(name, (name, 1))
            logs[f"val_{name}"] = held_out.score(score) ** power
            if (threshold := held_out.threshold(score)) is not None:
                logs.setdefault("threshold", threshold)


def predict_feed(model: keras.Model, feed: Feed, steps: int | None, purpose: str) -> Predicted:
    """Give a feed's targets, the model's outputs and the rows' weights. Logits become probabilities."""
    parts = []
    for batch in islice(batches_of(feed), steps):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
        outputs = model.predict_on_batch(x)
        if not isinstance(outputs, np.ndarray) or isinstance(y, dict | list | tuple):
            raise UsageError(f"{purpose} needs a model with one output. Leave it out.")
        outputs = as_array(activation_for(model, outputs.shape[-1])(outputs.astype(np.float32)))
        parts.append((as_array(y), outputs, np.ones(len(outputs)) if weights is None else as_array(weights)))
    truth, outputs, weights = map(np.concatenate, zip(*parts, strict=True))
    return truth, outputs, weights.reshape(len(weights), -1).mean(axis=1)


def scores_of(model: keras.Model, truth: Array, outputs: Array, weights: Array) -> Logs:
    """Work out the loss and the metrics that the model was compiled with, from outputs that are known."""
    tensors = [backend().tensor(each) for each in (truth, outputs, weights.astype(np.float32))]
    model.reset_metrics()
    logs = {**model.compute_metrics(None, *tensors), "loss": model.compute_loss(None, *tensors)}
    return {name: as_array(value) for name, value in logs.items()}


def activation_for(model: keras.Model, outputs: int) -> Callable[[Array], Array]:
    """Give what turns a model's outputs into probabilities, if it is trained on logits."""
    last = model.layers[-1] if isinstance(model, keras.Function | keras.Sequential) else None
    # Keras lets a loss from logits look behind these, so the model gives probabilities all the same.
    ends_in_one = getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid)
    from_logits = any(getattr(loss, "from_logits", False) for loss in keras.tree.flatten(model.loss))
    if not from_logits or ends_in_one or isinstance(last, keras.layers.Softmax):
        return lambda outputs: outputs
    return lambda logits: keras.ops.sigmoid(logits) if outputs == 1 else keras.ops.softmax(logits)


def as_held_out(truth: Array, outputs: Array, weights: Array, purpose: str, *, has_classes: bool) -> HeldOut:
    truth, outputs = (array.reshape(len(array), -1) for array in (truth, outputs))
    if not has_classes:
        if truth.shape != outputs.shape:
            raise UsageError(f"{purpose} is for a regression, but this model gives classes. Choose another.")
        return HeldOut(truth, outputs, weights)
    outputs = class_probabilities(outputs)
    if truth.shape == outputs.shape and (truth.sum(axis=1) == 1).all():
        truth = truth.argmax(axis=1)
    if truth.size != len(truth) or not np.isin(truth, np.arange(outputs.shape[1])).all():
        raise UsageError(f"{purpose} needs one class for each row, which this target lacks. Choose another.")
    if outputs.min() < -1e-3 or np.abs(outputs.sum(axis=1) - 1).max() > 0.05:
        raise UsageError(
            f"{purpose} needs probabilities, which the model does not give. End it with spec.activation, or compile "
            "it with a Keras loss that has from_logits=True."
        )
    return HeldOut(truth.ravel().astype(int), outputs, weights)


def batches_of(feed: Feed) -> Iterator[object]:
    if isinstance(feed, ArrayFeed):
        order = feed.order(0)
        for start in range(0, len(order), feed.batch_size):
            yield feed.batch(order[start : start + feed.batch_size], lambda array, rows: keras_ready(array[rows]))
    else:
        yield from feed
