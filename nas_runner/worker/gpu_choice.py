"""Keep a user's code from choosing other GPUs than its process was given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

VISIBLE = "CUDA_VISIBLE_DEVICES"
TORCH_DEVICE = "KERAS_TORCH_DEVICE"


@contextmanager
def gpus_fixed() -> Iterator[list[str]]:
    """Hold the variable that CUDA reads, if it is set. The list gets each value that the code asked for instead."""
    given, asked, putenv = os.environ.get(VISIBLE), list[str](), os.putenv

    def put(name: bytes, value: bytes) -> None:
        if os.fsdecode(name) == VISIBLE and given is not None:
            asked.append(os.fsdecode(value))
        else:
            putenv(name, value)

    try:
        with mock.patch("os.putenv", put):  # through which `os.environ` writes
            yield asked
    finally:
        if given is not None:
            os.environ[VISIBLE] = given


@contextmanager
def gpus_left_alone() -> Iterator[None]:
    """Keep Keras from looking for PyTorch's GPUs as it is imported. No process that is forked later could use one."""
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that asking whether there is one starts nothing
    is_chosen = TORCH_DEVICE in os.environ
    os.environ.setdefault(TORCH_DEVICE, "cpu")
    try:
        yield
    finally:
        if not is_chosen:
            del os.environ[TORCH_DEVICE]


@contextmanager
def no_gpus() -> Iterator[None]:
    """Hide the GPUs, so that not even a space that starts a runtime at import gives the template a CUDA context."""
    earlier, os.environ[VISIBLE] = os.environ.get(VISIBLE), ""
    yield
    del os.environ[VISIBLE]
    os.environ.update({} if earlier is None else {VISIBLE: earlier})
