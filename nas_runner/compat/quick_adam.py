"""Trace Adam's update in a third of the time: the same ops in the same order, so the same bits.

Keras works out the step size again for each variable, through layers of dispatch. TensorFlow's fused kernel
would be a tenth faster to run, but rounds `1 - beta` differently, and over a trial the weights drift apart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from nas_runner.compat.tf_private import adam_is_as_known, adam_moments, replaced_update

ops = tf.raw_ops


def serves(optimizer: Any) -> bool:
    return (
        type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
        and adam_is_as_known(optimizer)
        and all(type(value) is float for value in (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon))
        and not (optimizer.amsgrad or optimizer.gradient_accumulation_steps)
    )


@contextmanager
def quick_adam(optimizer: Any) -> Iterator[None]:
    if not serves(optimizer):
        yield
        return

    def update(gradients: list[Any], variables: list[Any], learning_rate: Any) -> None:
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        decay_1, decay_2 = (1 - tf.pow(tf.constant(beta), step) for beta in (optimizer.beta_1, optimizer.beta_2))
        size = tf.cast(learning_rate, tf.float32) * tf.sqrt(decay_2) / decay_1
        rate_1, rate_2, epsilon = map(tf.constant, (1 - optimizer.beta_1, 1 - optimizer.beta_2, optimizer.epsilon))
        for gradient, variable in zip(gradients, variables, strict=True):
            if not isinstance(gradient, tf.Tensor) or not gradient.dtype == variable.dtype == tf.float32:
                optimizer.update_step(gradient, variable.value, learning_rate)  # sparse, as of an embedding
                continue
            momentum, velocity = adam_moments(optimizer, variable)
            mean, mean_square = _follow(momentum, gradient, rate_1), _follow(velocity, ops.Square(x=gradient), rate_2)
            change = ops.RealDiv(x=ops.Mul(x=mean, y=size), y=ops.AddV2(x=ops.Sqrt(x=mean_square), y=epsilon))
            ops.AssignSubVariableOp(resource=variable.value.handle, value=change)

    with replaced_update(optimizer, update):
        yield


def _follow(average: Any, value: Any, rate: Any) -> Any:
    old = ops.ReadVariableOp(resource=average.handle, dtype=tf.float32)
    new = ops.AddV2(x=old, y=ops.Mul(x=ops.Sub(x=value, y=old), y=rate))
    ops.AssignVariableOp(resource=average.handle, value=new)
    return new
