"""Resize images of any size as Pillow does, in stock operations. Keras's own layer needs a kernel that XLA lacks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras import KerasTensor


def resized(images: "KerasTensor", height: int, width: int) -> "KerasTensor":
    from keras import ops

    ones = ops.ones_like(images[..., 0])
    across = ops.einsum("bhwc,bwx->bhxc", images, _weights(ones[:, 0, :], width))
    return ops.clip(ops.einsum("bhxc,bhy->byxc", ops.clip(across, 0, 255), _weights(ones[:, :, 0], height)), 0, 255)


def _weights(ones: "KerasTensor", size: int) -> "KerasTensor":
    """Give each old pixel's share in each new one, by the bicubic kernel, which is widened when an image shrinks."""
    from keras import ops

    old = ops.expand_dims(ops.cumsum(ones, axis=1), -1) - 0.5  # the pixels' centres
    step = ops.expand_dims(ops.sum(ones, axis=1, keepdims=True), -1) / size
    new = (ops.cumsum(ops.repeat(ops.ones_like(step), size, axis=-1), axis=-1) - 0.5) * step
    x = ops.minimum(ops.abs(old - new) / ops.maximum(step, 1.0), 2.0)
    weights = ops.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    return weights / ops.sum(weights, axis=1, keepdims=True)
