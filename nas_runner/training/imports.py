"""Import Keras and TensorFlow in two thirds of the time, by putting off what no search needs."""

import gc
import importlib
import importlib.util
import sys
from typing import Any


def import_keras() -> None:
    if "keras" in sys.modules:
        return
    gc.disable()  # imports make almost no garbage, but set off many full collections
    _import_lazily("scipy.signal")  # which Keras wants for audio files
    hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        keras = importlib.import_module("keras")
        importlib.import_module("tensorflow")
    finally:
        if hidden:
            del sys.modules["sklearn"]
        gc.freeze()  # which also makes each `clear_session` quick
        gc.enable()
    if hidden:
        _import_wrappers_again_on_use(keras)


def _import_lazily(name: str) -> None:
    parent, _, child = name.rpartition(".")
    spec = importlib.util.find_spec(name)
    if name not in sys.modules and spec and spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(sys.modules[parent], child, module)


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
