"""Fixed convolution kernels at many dilations, pooled, with a ridge head, after MiniRocket, MultiRocket and Hydra.

Only the head is fitted, in closed form, so a trial takes seconds and needs few rows.
"""

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "onednn": False,
    "family_for": "series",
    "cost": {
        "trials": 5,
        "most_epochs": 100,
        "row_seconds": 150e-6,
        "value_seconds": [[15e-7, 128], [4e-7, None]],
        "fewest_rows": 320,
    },
    "portfolio": [
        {"view": "series", "pooling": "proportion"},
        {"view": "series", "pooling": "winners"},
        {"view": "slope", "pooling": "proportion"},
        {"view": "change", "pooling": "proportion"},
        {"view": "change", "pooling": "winners"},
        {"view": "series", "pooling": "quarters"},
        {"view": "slope", "pooling": "winners"},
        {"view": "spectrum", "pooling": "proportion"},
        {"view": "slope", "pooling": "quarters"},
        {"view": "change", "pooling": "quarters"},
    ],
}
DILATIONS, TAPS, RIVALS = 12, 9, 8
LONGEST_FRAME = 1024
MOST_WORK = 1e9  # values that the kernels give for all the rows together


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if spec.sample is None:
        raise nas_runner.UsageError("The space rocket needs arrays, but the data is a pipeline. Choose another space.")
    view = trial.suggest_categorical("view", ["series", "change", "slope", "spectrum"])
    pooling = trial.suggest_categorical("pooling", ["proportion", "winners", "quarters"])

    inputs = keras.Input(spec.input_shape)
    x = viewed(layers.Reshape((spec.input_shape[0], -1))(inputs), view)
    sample, length = ops.convert_to_numpy(keras.Model(inputs, x)(spec.sample(256)[0])), x.shape[1]
    # A ridge takes the cube of its rows or of its features, whichever are fewer.
    most_features = np.inf if spec.rows < 2000 else min(2000, 6e7 / spec.rows)
    count = min(256, MOST_WORK / (spec.rows * length * DILATIONS), most_features / (2 * DILATIONS))
    count = RIVALS * max(2, int(count / (1 if pooling == "proportion" else 2) / RIVALS))
    parts = []
    for place, dilation in enumerate(np.geomspace(1, max(1, (length - 1) / (TAPS - 1)), DILATIONS).astype(int)):
        kernels = draw_kernels(count, x.shape[2], are_normal=pooling == "winners")
        is_padded = place % 2 == 0 or pooling != "proportion" or length < TAPS
        layer = layers.Conv1D(count, TAPS, 1, "same" if is_padded else "valid", dilation_rate=int(dilation))
        responses, layer.trainable = layer(x), False
        # The small bias settles ties, as on a flat stretch, which rounding would settle otherwise on each machine.
        bias = np.random.uniform(-1e-3, 0, count) * sample.std()
        if pooling != "winners":
            bias -= some_responses(sample, kernels, dilation, is_padded=is_padded)
        layer.set_weights([kernels, bias])
        parts += pooled(responses, pooling)
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(ops.concatenate(parts, axis=1)))
    model.compile("sgd", spec.loss, metrics=spec.metrics)
    return model


def viewed(x: keras.KerasTensor, view: str) -> keras.KerasTensor:
    if view == "spectrum":
        return spectrum(x)
    apart = min(x.shape[1] - 1, {"series": 0, "change": 1, "slope": 3}[view])
    return x[:, apart:] - x[:, :-apart] if apart else x


def spectrum(x: keras.KerasTensor) -> keras.KerasTensor:
    """Give each frequency's strength, over a few frames if the series is long.

    The Fourier transform is a fixed Dense layer, since ONNX and LiteRT cannot take Keras's own.
    """
    frames, channels = -(-x.shape[1] // LONGEST_FRAME), x.shape[2]
    length = x.shape[1] // frames
    angles = 2 * np.pi / length * np.outer(np.arange(length), np.arange(length // 2 + 1))
    transform = layers.Dense(2 * angles.shape[1], use_bias=False, trainable=False)
    parts = transform(layers.Reshape((channels * frames, length))(ops.swapaxes(x[:, : frames * length], 1, 2)))
    transform.set_weights([np.hstack([np.cos(angles), np.sin(angles)])])
    power = ops.sum(layers.Reshape((channels, 2 * frames, -1))(parts * parts), axis=2)
    return ops.swapaxes(ops.sqrt(power), 1, 2)


def draw_kernels(count: int, channels: int, *, are_normal: bool) -> np.ndarray:
    """Each sums to 0, and reads a few of the channels. MiniRocket's have three taps of 2 and six of -1."""
    taps = np.random.normal(size=(TAPS, 1, count))
    if not are_normal:
        taps = 1.0 * (taps.argsort(axis=0) < 3)
    taps -= taps.mean(axis=0)
    read = np.random.random((channels, count)).argsort(axis=0) < np.random.geometric(0.35, count)
    return taps / np.abs(taps).sum(axis=0) * read


def some_responses(sample: np.ndarray, kernels: np.ndarray, dilation: int, *, is_padded: bool) -> np.ndarray:
    """Give each kernel's response at a random place in a random row, which makes a threshold of the right size."""
    reach, count = dilation * (TAPS - 1), kernels.shape[2]
    sample = np.pad(sample, [(0, 0), (reach // 2 * is_padded,) * 2, (0, 0)])
    rows, starts = np.random.randint(len(sample), size=count), np.random.randint(sample.shape[1] - reach, size=count)
    return np.einsum("tkc,tck->k", sample[rows, starts + dilation * np.arange(TAPS)[:, None]], kernels)


def pooled(responses: keras.KerasTensor, pooling: str) -> list[keras.KerasTensor]:
    length = responses.shape[1]
    if pooling == "winners":  # how often each kernel is the strongest or the weakest of its group
        groups = layers.Reshape((length, RIVALS, -1))(responses)
        highest, lowest = ops.max(groups, axis=2, keepdims=True), ops.min(groups, axis=2, keepdims=True)
        tallies = ops.cast(groups >= highest, "float32") * ops.relu(highest), ops.cast(groups <= lowest, "float32")
        return [layers.Flatten()(ops.sqrt(ops.mean(each, axis=1))) for each in tallies]
    excess = ops.relu(responses)
    above = ops.sign(excess)
    if pooling == "quarters":  # for patterns whose place in the series matters
        return [layers.Flatten()(layers.AveragePooling1D(-(-length // 4), padding="same")(above))]
    share = ops.mean(above, axis=1)
    return [share, ops.mean(excess, axis=1) / (share + 1e-6)]


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    # Small batches keep the responses in the processor's cache.
    return {"ridge": True, "batch_size": max(4, 4096 // spec.input_shape[0])}
