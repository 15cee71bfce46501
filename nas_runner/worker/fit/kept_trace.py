"""Let one trace serve all folds and seeds.

Each is still built by the space. If it differs from the traced model only in its state, that state is copied over.
"""

import re

import keras

from nas_runner.compat.keras_graph import MODEL_GRAPH, graph_of
from nas_runner.compat.keras_hooks import layers_within
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.checkpoint import state_variables
from nas_runner.worker.fit.choose import obstacle
from nas_runner.worker.fit.compiled import CompiledTrainer, build_optimizer, is_stock_callback
from nas_runner.worker.fit.feeds import Feeds
from nas_runner.worker.fit.fingerprints import CannotCompare, content_of, is_stock, settings_of
from nas_runner.worker.fit.options import FitOptions


class State:
    """A snapshot of all that training changes in a model."""

    def __init__(self, model: keras.Model) -> None:
        self._variables = state_variables(model)
        self._values = backend().snapshot(self._variables)

    def restore(self, variables: list[keras.Variable] | None = None) -> None:
        for variable, value in zip(variables or self._variables, self._values, strict=True):
            variable.assign(value)


class KeptTrace:
    """A model that has not trained yet, and later its trainer."""

    def __init__(self, model: keras.Model, options: FitOptions) -> None:
        self.model, self.description = model, _describe(model, options)
        self.trainer: CompiledTrainer | None = None
        self.start = State(model)

    @property
    def is_usable(self) -> bool:
        return self.trainer is not None and self.description is not None

    def take_over(self, fresh: "KeptTrace", feeds: Feeds, options: FitOptions) -> bool:
        """Become the fresh model, ready to train on `feeds`. False if that would not give the same results."""
        if self.description is None or fresh.description != self.description:
            return False
        if self.trainer is None or obstacle(fresh.model, feeds, options):
            return False
        fresh.start.restore(state_variables(self.model))
        return self.trainer.feed_on(feeds, options)


def _describe(model: keras.Model, options: FitOptions) -> object:
    """Describe all that a trace depends on, or give None if that cannot be known."""
    # A user's callback may hold the fresh model's own layers, or change what is traced.
    if not MODEL_GRAPH.is_on() or not all(map(is_stock_callback, options.callbacks)):
        return None
    build_optimizer(model)
    layers, graph = layers_within(model), graph_of(model)
    places = {id(layer): place for place, layer in enumerate(layers)}
    try:
        if any(isinstance(layer, keras.Model) and graph_of(layer) is None for layer in layers if is_stock(layer)):
            raise CannotCompare
        wiring = [
            (
                step.inputs,
                content_of(step.constants),
                step.operation and (places.get(id(step.operation)) or settings_of(step.operation)),
            )
            for step in (graph.steps if graph else [])
        ]
        settings = [settings_of(layer) for layer in layers if not (isinstance(layer, keras.Model) and is_stock(layer))]
        variables = [(variable.shape, variable.dtype, variable.trainable) for variable in state_variables(model)]
        rules = content_of([(weight.regularizer, weight.constraint) for weight in model.weights])
        return wiring, graph and graph.outputs, settings, variables, rules, _stock_only(model.get_compile_config())
    except (CannotCompare, NotImplementedError, TypeError, ValueError):
        return None


def _stock_only(config: object) -> object:
    """Drop the numbers from the names in a config, and refuse one that names code of the user's."""
    if isinstance(config, list | tuple):
        return [_stock_only(entry) for entry in config]
    if not isinstance(config, dict):
        return config
    if not str(config.get("module", "keras")).startswith("keras"):
        raise CannotCompare
    return {
        key: re.sub(r"_\d+$", "", str(value)) if key == "name" else _stock_only(value) for key, value in config.items()
    }
