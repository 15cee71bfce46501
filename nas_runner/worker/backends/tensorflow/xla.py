"""Choose XLA where it pays on a CPU: for small recurrent layers, whose time goes to stepping a loop.

It is chosen by a fixed rule, not by timing both ways, so that a seeded study stays repeatable. For other layers XLA is
slower, or gains less than its seconds of compiling.
"""

import keras
import tensorflow as tf

from nas_runner.data.nested import leaves
from nas_runner.worker.fit.feeds import ArrayFeed
from nas_runner.worker.measure.model_stats import layers_of

_FEWEST_CELL_STEPS = 80_000  # it saves about 50 µs on each, and takes 2.5 s to compile
_MOST_UNITS = 96
_RECURRENT = (keras.layers.LSTM, keras.layers.GRU, keras.layers.SimpleRNN)
# Whose results under XLA are the same but for rounding.
_PLAIN = (
    *(keras.layers.Dense, keras.layers.Activation, keras.layers.ReLU, keras.layers.Flatten, keras.layers.Reshape),
    *(keras.layers.Concatenate, keras.layers.Add, keras.layers.GlobalAveragePooling1D, keras.layers.Dropout),
    *(keras.layers.BatchNormalization, keras.layers.LayerNormalization),
)


def xla_pays(model: keras.Model, train: ArrayFeed, epochs: int) -> bool:
    layers = [getattr(layer, "forward_layer", layer) for layer in layers_of(model)]
    recurrent = [layer for layer in layers if type(layer) in _RECURRENT]
    if not recurrent or any(type(layer) not in (*_RECURRENT, *_PLAIN) for layer in layers):
        return False
    if any(getattr(layer, rate, 0) for layer in layers for rate in ("rate", "dropout", "recurrent_dropout")):
        return False  # XLA draws other random numbers than `fit` would
    length = max((array.shape[1] for array in leaves(train.split.x) if array.ndim > 2), default=0)
    return (
        length * train.steps * epochs >= _FEWEST_CELL_STEPS
        and all(layer.units <= _MOST_UNITS for layer in recurrent)
        and type(model).train_step is keras.Model.train_step
        and not tf.config.list_logical_devices("GPU")
    )
