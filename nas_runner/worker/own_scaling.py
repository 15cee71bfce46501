"""Tell from a built model whether it needs its inputs or its target as the data file has them."""

import keras
import numpy as np

from nas_runner.compat.keras_hooks import layers_within, tensors_of_calls
from nas_runner.data.manifest import Manifest
from nas_runner.jobs.protocol import OwnScaling, Redraw, ScalingTask
from nas_runner.worker.adapters.base import SpaceAdapter
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import one_line
from nas_runner.worker.proxy import ProxyTrial

_MOST_MODELS = 5
_ENOUGH_LAYERS = 100  # in all, since large models are slow to build. A time would decide otherwise on each machine
_TAKE_CODES = (keras.layers.Embedding, keras.layers.IntegerLookup, keras.layers.CategoryEncoding, keras.layers.Hashing)
# These mean something else, or nothing, once a target is shifted below zero.
_NEED_REAL_VALUES = (
    *("mape", "msle", "poisson", "kld", "kldivergence", "tweedie"),
    *("meanabsolutepercentageerror", "meansquaredlogarithmicerror"),
)


def look_at_models(task: ScalingTask, space: SpaceAdapter, supervisor: SupervisorConnection) -> None:
    manifest, layers = Manifest.read(task.folder), 0
    assert manifest is not None
    backend().start()
    for _ in range(_MOST_MODELS):
        try:
            model = space.sample_model(
                ProxyTrial(supervisor, 0), manifest.spec(task.folder, manifest.rows.get("train"), 1, task.pretrained)
            )
        except Exception as error:  # the search will meet such parameters too, and report them
            print(one_line(error))
        else:
            if isinstance(model, keras.Model):
                supervisor.send(OwnScaling(_about_inputs(model), _about_target(model)))
                layers += len(layers_within(model))
        if layers > _ENOUGH_LAYERS:
            return
        supervisor.ask(Redraw())


def _about_inputs(model: keras.Model) -> str | None:
    layer, _ = _follow_inputs(model)
    return layer and f"they reach its {type(layer).__name__} layer first"


def _follow_inputs(model: keras.Model) -> tuple[keras.Layer | None, bool]:
    """Find a layer that scales or looks up the inputs before any other learns from them.

    Also say whether the inputs reach the model's output unlearnt, as they do in a model that only augments.
    """
    is_graph = bool(getattr(model, "operations", None))
    steps = model.operations if is_graph else model.layers
    # With no graph to follow, as in a subclassed model, the layers are taken as a chain.
    raw, chain_is_raw = {id(tensor) for tensor in model.inputs} if is_graph else set(), True
    for step in steps:
        calls = tensors_of_calls(step) if is_graph else []
        outputs = [output for inputs, output in calls if raw & set(map(id, inputs))]
        if isinstance(step, keras.layers.InputLayer) or not (outputs if is_graph else chain_is_raw):
            continue
        if isinstance(step, keras.Model):
            found, passes_on = _follow_inputs(step)
        else:
            found = step if _scales(step) or isinstance(step, _TAKE_CODES) else _embedding_in(step)
            passes_on = not getattr(step, "weights", None) or isinstance(step, keras.layers.Normalization)
        if found:
            return found, False
        chain_is_raw = passes_on
        if passes_on:
            raw |= {id(tensor) for tensors in outputs for tensor in tensors}
    return None, any(id(tensor) in raw for tensor in model.outputs) if is_graph else chain_is_raw


def _embedding_in(step: object) -> keras.Layer | None:
    """Look into a layer of the user's own, such as one that embeds tokens and their positions."""
    parts = vars(step).values()
    first = next((part for part in parts if isinstance(part, keras.Layer)), None)
    return first if isinstance(first, _TAKE_CODES) else None


def _scales(layer: object) -> bool:
    if isinstance(layer, keras.layers.Normalization):  # which does nothing until it is adapted or given its values
        return bool(layer.built and (np.any(as_array(layer.mean) != 0) or np.any(as_array(layer.variance) != 1)))
    return isinstance(layer, keras.layers.Rescaling)


def _about_target(model: keras.Model) -> str | None:
    last = model
    while isinstance(last, keras.Model) and last.layers:
        last = last.layers[-1]
    if _scales(last):
        return f"it ends in a {type(last).__name__} layer"
    activation = "relu" if isinstance(last, keras.layers.ReLU) else getattr(last, "activation", None)
    name = getattr(activation, "__name__", activation)
    if name not in (None, "linear"):
        return f"its output has the activation {name}"
    for word in keras.tree.flatten(model.get_compile_config() or {}):
        if isinstance(word, str) and word.lower().replace("_", "") in _NEED_REAL_VALUES:
            return f"it is compiled with {word}"
    return None
