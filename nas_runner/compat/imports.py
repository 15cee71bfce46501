"""Import Keras and TensorFlow in two thirds of the time, by putting off what no search needs."""

import gc
import importlib
import importlib.util
import sys
from typing import Any

from nas_runner.utils.hiding import hidden


def import_keras() -> None:
    if "keras" in sys.modules:
        return
    gc.disable()  # imports make almost no garbage, but set off many full collections
    _import_lazily("scipy.signal")  # which Keras wants for audio files
    try:
        with hidden("sklearn") as was_hidden:
            keras = importlib.import_module("keras")
            importlib.import_module("tensorflow")
    finally:
        gc.freeze()  # which also makes each `clear_session` quick
        gc.enable()
    if was_hidden:
        _import_wrappers_again_on_use(keras)


def _import_lazily(name: str) -> None:
    """Not by `LazyLoader`, which AutoGraph sets off in each trial by asking every module for its `__file__`."""
    spec = importlib.util.find_spec(name)
    if name in sys.modules or spec is None or (loader := spec.loader) is None:
        return
    module = importlib.util.module_from_spec(spec)
    folders = vars(module).pop("__path__")  # so that importing a part of it counts as a use

    def on_use(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in ("__path__", "__all__"):
            raise AttributeError(attribute)
        del vars(module)["__getattr__"]
        module.__path__ = folders
        loader.exec_module(module)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = on_use
    parent, _, child = name.rpartition(".")
    sys.modules[name] = vars(sys.modules[parent])[child] = module


def _import_wrappers_again_on_use(keras: Any) -> None:
    """Keras needs scikit-learn only for `keras.wrappers`, which has now been imported without it."""
    for name in [name for name in sys.modules if name.startswith("keras.") and "wrappers" in name.split(".")]:
        parent, _, child = name.rpartition(".")
        vars(sys.modules.get(parent, keras)).pop(child, None)
        del sys.modules[name]

    def on_use(name: str) -> Any:
        if name != "wrappers":
            raise AttributeError(f"module 'keras' has no attribute '{name}'")
        return importlib.import_module("keras.wrappers")

    keras.__getattr__ = on_use
