"""Stand between a user's code and Keras: at `fit`, at each training step, and at the loading of a model."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from unittest import mock

import keras

from nas_runner.compat.patch import Patch

KERAS_FIT = keras.Model.fit
PRIVATE_CALLBACK_STATE = ("_ema_weights_in_model",)  # which a checkpoint must keep
_LOADERS = (
    (keras.saving, "load_model"),
    (keras.models, "load_model"),
    (keras.Model, "load_weights"),
)
_SAVING = "keras.src.saving.saving_lib"
_ASK_FOR_TENSORFLOW = (
    "keras.src.utils.rng_utils",
    "keras.src.saving.serialization_lib",
    "keras.src.backend.common.standardization",
)
WITHOUT_TENSORFLOW = Patch(
    "without-tensorflow",
    lambda: all("tf" in vars(importlib.import_module(name)) for name in _ASK_FOR_TENSORFLOW),
    "Keras imports TensorFlow on every backend, which takes seconds.",
)
SCRIPT_FIT = Patch(
    "script-fit",
    lambda: {"x", "y", "epochs", "callbacks", "initial_epoch"} <= inspect.signature(KERAS_FIT).parameters.keys(),
    "A script's own calls of fit are not compiled, timed or checkpointed, and an objective's model is not kept.",
)
TRAIN_FUNCTION = Patch(
    "train-function", lambda: "train_function" in KERAS_FIT.__wrapped__.__code__.co_names, "Input wait is not measured."
)
MODEL_LOADING = Patch(
    "model-loading",
    lambda: all(hasattr(owner, name) for owner, name in _LOADERS),
    "A profile counts the loading of a saved model as part of its build.",
)


SAVING_CACHE = Patch(
    "saving-cache",
    lambda: "Layer" in importlib.import_module(_SAVING).get_attr_skipset.__code__.co_consts,
    "Saving and loading a model take up to twice as long.",
)


def quick_saving() -> AbstractContextManager[object]:
    """Keras makes a new layer for each that it saves or loads, since it misspells the key of its own cache."""
    if not SAVING_CACHE.is_on():
        return nullcontext()
    saving = importlib.import_module(_SAVING)
    return mock.patch.object(saving, "get_attr_skipset", functools.cache(saving.get_attr_skipset))


def replaced_fit(fit: Callable[..., object]) -> AbstractContextManager[object]:
    if not SCRIPT_FIT.is_on():
        return nullcontext()
    return mock.patch.object(keras.Model, "fit", functools.wraps(KERAS_FIT)(fit))


@contextmanager
def replaced_train_function(model: keras.Model, function: Callable[..., object]) -> Iterator[None]:
    """Have `fit` call `function` in place of Keras's own for one step, unless the model is compiled anew meanwhile."""
    original = model.train_function
    is_stock = getattr(original, "__module__", "").startswith("keras.")
    if is_stock and model.steps_per_execution == 1 and TRAIN_FUNCTION.is_on():
        model.train_function = function
    try:
        yield
    finally:
        if model.train_function is function:
            model.train_function = original


def around_model_loading(around: Callable[[], AbstractContextManager[object]]) -> ExitStack:
    """Load every saved model inside `around`. Enter this before the space is imported, which may bind the names."""

    def wrapped(load: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(load)
        def load_inside(*arguments: object, **options: object) -> object:
            with around():
                return load(*arguments, **options)

        return load_inside

    stack = ExitStack()
    if MODEL_LOADING.is_on():
        tensorflow = sys.modules.get("tensorflow")
        for owner, name in (*_LOADERS, *([(tensorflow.keras.models, "load_model")] if tensorflow else [])):
            stack.enter_context(mock.patch.object(owner, name, wrapped(getattr(owner, name))))
    return stack


def tensors_of_calls(operation: keras.Operation) -> list[tuple[list[keras.KerasTensor], list[keras.KerasTensor]]]:
    """List the inputs and outputs of each call of a layer. Its public `input` and `output` give only the first."""
    return [(node.input_tensors, node.outputs) for node in operation._inbound_nodes]


def layers_within(model: keras.Model) -> list[keras.Layer]:
    """List the layers at every depth. The public `layers` leaves out those inside a layer, as of `Bidirectional`."""
    return list(model._flatten_layers())


def before_each_call(owner: type, method: str, action: Callable[[], None]) -> AbstractContextManager[object]:
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapped(*arguments: object, **options: object) -> object:
        action()
        return original(*arguments, **options)

    return mock.patch.object(owner, method, wrapped) if SCRIPT_FIT.is_on() else nullcontext()


def build_for_batch(model: keras.Model, batch: object) -> None:
    """Make the variables of a model's loss and metrics, as `fit` does before a first step on JAX and PyTorch."""
    model._symbolic_build(data_batch=batch)


def leave_tensorflow_unimported() -> None:
    """Keras would import TensorFlow, where it is installed, only to seed it and to ask if a value is one of its."""
    if keras.config.backend() != "tensorflow" and WITHOUT_TENSORFLOW.is_on():
        for name in _ASK_FOR_TENSORFLOW:
            vars(importlib.import_module(name))["tf"] = _TensorFlowIfImported()


class _TensorFlowIfImported:
    @property
    def available(self) -> bool:
        return "tensorflow" in sys.modules

    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module("tensorflow"), name)


def number_metrics_afresh() -> None:
    """Have the next metric of each kind named as the first was: `auc`, and not `auc_1`."""
    from keras.src.backend.common.global_state import get_global_attribute
    from keras.src.utils.naming import to_snake_case

    kinds, counts = [keras.Metric], get_global_attribute("object_name_uids") or {}
    for kind in kinds:  # which grows
        kinds += kind.__subclasses__()
        if kind.__name__ not in ("Mean", "Sum"):  # as operations are named too
            counts.pop(to_snake_case(kind.__name__), None)
