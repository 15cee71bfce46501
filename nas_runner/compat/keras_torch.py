"""Reach into Keras on PyTorch: choose its device after a fork, and see it fetch each batch."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from unittest import mock

import keras


def set_default_device(device: str) -> None:
    """Keras chooses as it is imported. Its public `device` would last only until a script's `clear_session`."""
    core = importlib.import_module("keras.src.backend.torch.ops.core")
    assert hasattr(core, "DEFAULT_DEVICE")
    vars(core)["DEFAULT_DEVICE"] = device


def around_fetching(
    model: keras.Model, around: Callable[[], AbstractContextManager[object]]
) -> AbstractContextManager[object]:
    """Fetch each of a model's training batches inside `around`."""
    from keras.src.backend.torch.trainer import TorchEpochIterator

    fetch = TorchEpochIterator.__next__

    def fetch_inside(iterator: object) -> object:
        if not model.training:
            return fetch(iterator)
        with around():
            return fetch(iterator)

    return mock.patch.object(TorchEpochIterator, "__next__", fetch_inside)
