"""Fast, isolated, resumable architecture search for Keras. Only the names in `__all__` are public."""

import importlib
import traceback
from typing import TYPE_CHECKING

from nas_runner.errors import SearchError, UsageError

if TYPE_CHECKING:
    import tensorflow as tf

    from nas_runner.api.debugging import debug
    from nas_runner.api.diagnosing import diagnose, profile
    from nas_runner.api.estimators import NASClassifier, NASRegressor
    from nas_runner.api.models import best_model, evaluate, export, load, predict, retrain
    from nas_runner.api.monitor import Monitor
    from nas_runner.api.searching import new, optimize, resume, search
    from nas_runner.api.studies import cache, dashboard, delete, list_studies, report, show, timings, trials
    from nas_runner.data.container import Data, Spec
    from nas_runner.tuning.samplers.evolution import EvolutionSampler
    from nas_runner.worker.blocks import cell, input_choice, layer_choice, repeat

# Imported on first use, so that the command line is ready for Ctrl-C before anything slow is imported.
_MODULES = {
    "api.debugging": ("debug",),
    "api.diagnosing": ("diagnose", "profile"),
    "api.estimators": ("NASClassifier", "NASRegressor"),
    "api.models": ("best_model", "evaluate", "export", "load", "predict", "retrain"),
    "api.searching": ("new", "optimize", "resume", "search"),
    "api.studies": ("cache", "dashboard", "delete", "list_studies", "report", "show", "timings", "trials"),
    "data.container": ("Data", "Spec"),
    "api.monitor": ("Monitor",),
    "tuning.samplers.evolution": ("EvolutionSampler",),
    "worker.blocks": ("cell", "input_choice", "layer_choice", "repeat"),
}


def cached(dataset: "tf.data.Dataset") -> "tf.data.Dataset":
    """Run a pipeline once a study, and give every trial what it produced.

    Args:
        dataset: The costly first stages of a pipeline. Stages that are added to the result run in every epoch.
    """
    if not hasattr(dataset, "element_spec"):
        raise UsageError(f"nas_runner.cached() takes a tf.data.Dataset as `dataset`, not a {type(dataset).__name__}.")
    from nas_runner.worker.backends.tensorflow.data import source

    return source.cached(dataset, caller=traceback.extract_stack(limit=2)[0].name)


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"nas_runner.{module}"), name)
    if name != "__version__":
        raise AttributeError(f"module 'nas_runner' has no attribute '{name}'")
    from importlib.metadata import version

    return version("nas-runner")


def __dir__() -> list[str]:
    return list(__all__)


__all__ = [
    "Data",
    "EvolutionSampler",
    "Monitor",
    "NASClassifier",
    "NASRegressor",
    "SearchError",
    "Spec",
    "UsageError",
    "best_model",
    "cache",
    "cached",
    "cell",
    "dashboard",
    "debug",
    "delete",
    "diagnose",
    "evaluate",
    "export",
    "input_choice",
    "layer_choice",
    "list_studies",
    "load",
    "new",
    "optimize",
    "predict",
    "profile",
    "repeat",
    "report",
    "resume",
    "retrain",
    "search",
    "show",
    "timings",
    "trials",
]
