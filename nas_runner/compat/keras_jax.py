"""Reach into Keras on JAX: make first weights without compiling, and take its steps with a stand-in for the model."""

import importlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from types import MethodType
from typing import Any

import jax
import keras
import numpy as np

from nas_runner.compat.patch import Patch

_LENGTHS = (2**16, 2**20)
_DRAWS = ("uniform", "normal", "truncated_normal")
_NO_OPTIMISING = "jax_disable_most_optimizations"
_is_initialising = ContextVar("initialising", default=False)


def _modules() -> tuple[Any, Any]:
    return tuple(map(importlib.import_module, ("keras.src.backend.jax.random", "keras.src.backend.jax.ops.numpy")))  # type: ignore[return-value]


def _probe() -> bool:
    random, numpy = _modules()
    names = [(keras.Variable, "_initialize_with_initializer"), (numpy, "zeros"), (numpy, "ones")]
    return _NO_OPTIMISING in jax.config.values and all(
        hasattr(owner, name) for owner, name in (*names, *((random, name) for name in _DRAWS))
    )


FIRST_WEIGHTS = Patch("first-weights", _probe, "JAX compiles a program for each shape of weight, which takes seconds.")


@cache
def initialise_without_compiling() -> None:
    """JAX compiles each operation anew for each shape, which takes longer than a small model's training.

    A draw of any shape is the start of a longer, flat draw from the same seed. So two lengths serve all weights.
    """
    if not FIRST_WEIGHTS.is_on():
        return
    from keras.src.backend.common.variables import Variable

    random, numpy = _modules()
    initialise = Variable._initialize_with_initializer

    def initialise_quickly(variable: keras.Variable, initializer: object) -> None:
        token = _is_initialising.set(True)
        try:
            with _optimising(False):  # the rest of an initialiser runs once, so compile it quickly
                initialise(variable, initializer)
        finally:
            _is_initialising.reset(token)

    Variable._initialize_with_initializer = initialise_quickly
    for name in _DRAWS:
        setattr(random, name, partial(_draw, getattr(random, name)))
    for name, value in (("zeros", 0), ("ones", 1)):
        setattr(numpy, name, partial(_fill, getattr(numpy, name), value))


@contextmanager
def _optimising(is_on: bool) -> Iterator[None]:
    earlier = jax.config.read(_NO_OPTIMISING)
    jax.config.update(_NO_OPTIMISING, not is_on)
    try:
        yield
    finally:
        jax.config.update(_NO_OPTIMISING, earlier)


def _draw(draw: Callable[..., Any], shape: tuple[int, ...], *arguments: object, **options: object) -> Any:
    are_scalars = all(np.ndim(own) == 0 for own in (*arguments, *options.values()))  # type: ignore[arg-type]
    is_prefix = jax.config.jax_threefry_partitionable and jax.config.jax_default_prng_impl == "threefry2x32"
    if not (_is_initialising.get() and are_scalars and is_prefix) or math.prod(shape) > _LENGTHS[-1]:
        return draw(shape, *arguments, **options)
    size = math.prod(shape)
    with _optimising(True):
        flat = draw((next(length for length in _LENGTHS if length >= size),), *arguments, **options)
    if isinstance(flat, jax.core.Tracer):
        return flat[:size].reshape(shape)
    return jax.device_put(np.asarray(flat)[:size].reshape(shape).copy())


def _fill(fill: Callable[..., Any], value: int, shape: tuple[int, ...], dtype: str | None = None) -> Any:
    if not _is_initialising.get():
        return fill(shape, dtype=dtype)
    return jax.device_put(np.full(shape, value, dtype or keras.config.floatx()))


class StatelessStandIn:
    """Takes Keras's own steps with `call` in the place of the model's. It is the model in all else."""

    train_step = keras.Model.train_step
    test_step = keras.Model.test_step

    def __init__(self, model: keras.Model, call: Callable[..., object]) -> None:
        compute = MethodType(keras.Model.compute_loss_and_updates, self)  # which Keras has only on JAX
        vars(self).update(_model=model, _call=call, compute_loss_and_updates=compute)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._model, name, value)

    def stateless_call(
        self, trainable: list[object], fixed: list[object], x: object, return_losses: bool, training: bool = False
    ) -> tuple[object, list[object], list[object]]:
        model = self._model
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        with keras.StatelessScope(
            list(zip(variables, [*trainable, *fixed], strict=True)), collect_losses=True
        ) as scope:
            outputs, losses = self._call(x, training=training), model.losses
        return outputs, [scope.get_current_value(variable) for variable in model.non_trainable_variables], losses
