"""Keep a user's code from choosing another backend than its process has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import keras

from nas_runner.options.backends import VARIABLE


@contextmanager
def backend_fixed() -> Iterator[list[str]]:
    """The list gets each other backend that the code asked for."""
    given, asked = keras.config.backend(), list[str]()
    os.environ[VARIABLE] = given
    try:
        with mock.patch.object(keras.config, "set_backend", lambda backend: asked.append(backend)):
            yield asked
    finally:
        asked[:] = [name for name in (*asked, os.environ.get(VARIABLE)) if name and name != given]
        os.environ[VARIABLE] = given
