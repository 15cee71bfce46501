"""A pretrained network for images, cut at a searched depth, under a new head.

The backbones are the small MobileNetV3 (Howard et al., 2019), ResNet-18 (Wightman et al., 2021) and the small DINOv2
(Oquab et al., 2023), in stock Keras layers.
"""

from functools import partial

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "onednn": True,
    "family_for": "pictures",
    "cost": {"trials": 5, "most_epochs": 60, "row_seconds": 60e-6, "value_seconds": [[3e-7, 12288]]},
    "pretrained": ["timm/resnet18.a1_in1k", "facebook/dinov2-small", "timm/mobilenetv3_small_100.lamb_in1k"],
    "fewest_parameters": 200_000,
    "portfolio": [
        {"backbone": "resnet18", "zoom": 0.75, "depth": 0.75, "grid": 2, "head": "ridge"},
        {"backbone": "dinov2", "zoom": 1.0, "depth": 1.0, "grid": 1, "head": "ridge"},
        {"backbone": "mobilenet", "zoom": 1.0, "depth": 1.0, "grid": 1, "head": "ridge"},
        {"backbone": "resnet18", "zoom": 1.0, "depth": 0.5, "grid": 3, "head": "ridge"},
        {"backbone": "dinov2", "zoom": 1.0, "depth": 0.5, "grid": 2, "head": "ridge"},
        {"backbone": "resnet18", "zoom": 0.5, "depth": 0.75, "grid": 2, "head": "dense", "unfrozen": 0,
         "learning_rate": 0.001},
        {"backbone": "resnet18", "zoom": 0.5, "depth": 0.75, "grid": 2, "head": "dense", "unfrozen": 2,
         "augmentation": "flip", "learning_rate": 0.001},
    ],
}  # fmt: skip
MEAN, SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of ImageNet's pixels
PARAMETERS = {  # of each backbone, at each depth
    "resnet18": {0.5: 0.69e6, 0.75: 2.8e6, 1.0: 11.2e6},
    "dinov2": {0.5: 11.1e6, 0.75: 16.4e6, 1.0: 21.8e6},
    "mobilenet": {0.5: 0.14e6, 0.75: 0.19e6, 1.0: 0.93e6},
}
BATCH_SIZE, PATCH, HEADS = 32, 14, 6
Tensor, Weights = keras.KerasTensor, dict[str, np.ndarray]


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    shape = spec.input_shape
    if spec.sample is None or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise nas_runner.UsageError(
            f"transfer needs arrays of grey or RGB images, but a sample is {shape}. Try conv2d."
        )
    deepest = {
        name: depth
        for name, sizes in PARAMETERS.items()
        for depth, size in sizes.items()
        if size < spec.most_parameters
    } or {"mobilenet": 0.5}
    backbone = trial.suggest_categorical("backbone", [*deepest])
    side = trial.suggest_float("zoom", 0.5, 1.0, step=0.25) * (spec.image_size or max(shape))
    depth, grid = trial.suggest_float("depth", 0.5, deepest[backbone], step=0.25), trial.suggest_int("grid", 1, 3)
    unfrozen = 0 if is_ridge(trial) else trial.suggest_int("unfrozen", 0, 2)  # blocks

    inputs = keras.Input(shape)
    x = layers.Reshape((*shape[:2], -1))(inputs)
    augmentation = trial.suggest_categorical("augmentation", ["none", "flip", "flip and shift"]) if unfrozen else ""
    if "flip" in augmentation:  # Keras's random layers act only in training
        x = layers.RandomFlip("horizontal")(x)
    if "shift" in augmentation:
        x = layers.RandomTranslation(0.08, 0.08, "nearest", "nearest")(x)
    step = PATCH if backbone == "dinov2" else 4
    x = layers.Resizing(*(step * max(2, round(side * size / max(shape[:2]) / step)) for size in shape[:2]))(x)
    sample = spec.sample(64)[0]  # arrays may have been standardised, and files are from 0 to 1
    low, high = min(0, sample.min()), max(1, sample.max())
    x = layers.Rescaling((1 / (high - low) / SPREAD).tolist(), (-(low / (high - low) + MEAN) / SPREAD).tolist())(
        ops.repeat(x, 3 // x.shape[3], axis=3)
    )
    make = {"resnet18": resnet18, "dinov2": dinov2, "mobilenet": mobilenet}[backbone]
    weights = spec.pretrained(next(name for name in TRAITS["pretrained"] if backbone in name))
    x, token = make(x, weights, depth, unfrozen)

    # A ridge takes the cube of its rows or of its features, whichever are fewer.
    grid = grid if spec.rows < 2000 else min(grid, max(1, int((min(2000, 6e7 / spec.rows) / x.shape[3]) ** 0.5)))
    cells = [-(-size // grid) for size in x.shape[1:3]]
    x = layers.Flatten()(layers.AveragePooling2D(cells, padding="same")(x))
    x = x if token is None else ops.concatenate([x, token], axis=1)
    rate = 0.0
    if not is_ridge(trial):
        x = layers.BatchNormalization(momentum=0.9)(x)
        x = layers.Dropout(0.3)(layers.Dense(256, "gelu")(layers.Dropout(0.2)(x)))
        rate = trial.suggest_float("learning_rate", 2e-4, 2e-3, log=True)
        rate /= 5 if unfrozen else 1  # pretrained weights need smaller steps than a new head does
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(x))
    schedule = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * -(-spec.rows // BATCH_SIZE))
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=0.05), spec.loss, metrics=spec.metrics)
    return model


def is_ridge(trial: optuna.trial.BaseTrial) -> bool:
    return trial.suggest_categorical("head", ["ridge", "dense"]) == "ridge"


def applied(layer: keras.Layer, x: Tensor, weights: list[np.ndarray], *, trains: bool = False) -> Tensor:
    x, layer.trainable = layer(x), trains
    layer.set_weights(weights)
    return x


def convolution(x: Tensor, name: str, norm: str, stride: int = 1, *, weights: Weights, trains: bool = False) -> Tensor:
    """Fold the batch normalisation into the convolution. PyTorch pads both sides alike, even with a stride."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
    bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    x = layers.ZeroPadding2D(len(kernel) // 2)(x) if stride > 1 else x
    padding = "valid" if stride > 1 else "same"
    if name.endswith("conv_dw"):
        layer, kernel = layers.DepthwiseConv2D(len(kernel), stride, padding), kernel.swapaxes(2, 3)
    else:
        layer = layers.Conv2D(len(bias), len(kernel), stride, padding, kernel_initializer="zeros")
    return applied(layer, x, [kernel, bias], trains=trains)


def mobilenet(x: Tensor, weights: Weights, depth: float, unfrozen: int = 0) -> tuple[Tensor, None]:
    def excited(x: Tensor, name: str, activation: str) -> Tensor:
        kernel, bias = weights[f"{name}.weight"].transpose(2, 3, 1, 0), weights[f"{name}.bias"]
        return applied(layers.Conv2D(len(bias), 1, activation=activation), x, [kernel, bias])

    x = ops.hard_silu(convolution(x, "conv_stem", "bn1", 2, weights=weights))
    names = sorted(name.removesuffix(".conv_dw.weight") for name in weights if name.endswith("conv_dw.weight"))
    names = names[: round(len(names) * depth)]
    for place, name in enumerate(names):
        convolved = partial(convolution, weights=weights, trains=place >= len(names) - unfrozen)
        activation, stride = ops.relu if place < 3 else ops.hard_silu, 2 if place in (0, 1, 3, 8) else 1
        widens = place > 0
        y = activation(convolved(x, f"{name}.conv_pw", f"{name}.bn1")) if widens else x
        y = activation(convolved(y, f"{name}.conv_dw", f"{name}.bn{1 + widens}", stride))
        if f"{name}.se.conv_reduce.weight" in weights:
            gates = excited(ops.mean(y, axis=(1, 2), keepdims=True), f"{name}.se.conv_reduce", "relu")
            y *= excited(gates, f"{name}.se.conv_expand", "hard_sigmoid")
        y = convolved(y, f"{name}.conv_pwl" if widens else f"{name}.conv_pw", f"{name}.bn{2 + widens}")
        x = x + y if x.shape == y.shape else y
    if depth == 1:
        x = ops.hard_silu(convolution(x, "blocks.5.0.conv", "blocks.5.0.bn1", weights=weights, trains=unfrozen > 0))
    return x, None


def resnet18(x: Tensor, weights: Weights, depth: float, unfrozen: int = 0) -> tuple[Tensor, None]:
    convolved = partial(convolution, weights=weights)
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(ops.relu(convolved(x, "conv1", "bn1", 2))))
    blocks = round(8 * depth)
    for place in range(blocks):
        name, trains = f"layer{place // 2 + 1}.{place % 2}", place >= blocks - unfrozen
        halves = f"{name}.downsample.0.weight" in weights
        y = ops.relu(convolved(x, f"{name}.conv1", f"{name}.bn1", 1 + halves, trains=trains))
        x = convolved(x, f"{name}.downsample.0", f"{name}.downsample.1", 2, trains=trains) if halves else x
        x = ops.relu(x + convolved(y, f"{name}.conv2", f"{name}.bn2", trains=trains))
    return x, None


def dinov2(x: Tensor, weights: Weights, depth: float, unfrozen: int = 0) -> tuple[Tensor, Tensor]:
    """Give the patches' tokens as an image, and the token of the whole."""

    def dense(x: Tensor, name: str, scale: np.ndarray | float = 1.0, *, trains: bool) -> Tensor:
        kernel, bias = weights[f"{name}.weight"].T * scale, weights[f"{name}.bias"] * scale
        return applied(layers.Dense(len(bias), kernel_initializer="zeros"), x, [kernel, bias], trains=trains)

    def normalised(x: Tensor, name: str) -> Tensor:
        return applied(layers.LayerNormalization(epsilon=1e-6), x, [weights[f"{name}.weight"], weights[f"{name}.bias"]])

    kernel = weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    bias, width = weights["embeddings.patch_embeddings.projection.bias"], kernel.shape[-1]
    x = applied(layers.Conv2D(width, PATCH, PATCH, kernel_initializer="zeros"), x, [kernel, bias])
    rows, columns = x.shape[1:3]
    first, *others = weights["embeddings.position_embeddings"][0]
    places = np.einsum(
        "ab,cd,bdw->acw", stretch(rows), stretch(columns), np.reshape(others, (37, 37, -1)), optimize=True
    )
    places = np.vstack([first + weights["embeddings.cls_token"][0], places.reshape(-1, width)])
    x = ops.pad(layers.Reshape((-1, width))(x), ((0, 0), (1, 0), (0, 0)))
    add_places = layers.EinsumDense("btw,tw->btw", places.shape, bias_axes="tw", kernel_initializer="zeros")
    x = applied(add_places, x, [np.ones_like(places), places])
    blocks = round(12 * depth)
    for place in range(blocks):
        name, trains = f"encoder.layer.{place}", place >= blocks - unfrozen
        y = normalised(x, f"{name}.norm1")
        query, key, value = (
            ops.swapaxes(
                layers.Reshape((-1, HEADS, 64))(dense(y, f"{name}.attention.attention.{part}", trains=trains)), 1, 2
            )
            for part in ("query", "key", "value")
        )
        y = ops.matmul(ops.softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)) / 8), value)
        y = layers.Reshape((-1, width))(ops.swapaxes(y, 1, 2))
        x += dense(y, f"{name}.attention.output.dense", weights[f"{name}.layer_scale1.lambda1"], trains=trains)
        y = ops.gelu(dense(normalised(x, f"{name}.norm2"), f"{name}.mlp.fc1", trains=trains), approximate=False)
        x += dense(y, f"{name}.mlp.fc2", weights[f"{name}.layer_scale2.lambda1"], trains=trains)
    x = normalised(x, "layernorm")
    return layers.Reshape((rows, columns, width))(x[:, 1:]), x[:, 0]


def stretch(count: int, given: int = 37) -> np.ndarray:
    """Give the matrix by which PyTorch's bicubic interpolation makes `count` values of `given`."""
    matrix = np.zeros((count, given))
    for row, at in enumerate((np.arange(count) + 0.5) * given / count - 0.5):
        near = np.arange(-1, 3) + int(np.floor(at))
        far = np.abs(near - at)
        shares = np.where(far <= 1, (1.25 * far - 2.25) * far**2 + 1, -0.75 * (far - 1) * (far - 2) ** 2)
        np.add.at(matrix[row], near.clip(0, given - 1), shares)
    return matrix


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"ridge": is_ridge(trial), "batch_size": BATCH_SIZE}
