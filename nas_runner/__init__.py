"""Fast, isolated, resumable architecture search for Keras. Only the names in `__all__` are public."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from nas_runner.data.container import Data, Spec
from nas_runner.errors import SearchError, UsageError

if TYPE_CHECKING:
    from nas_runner.api import (
        cache,
        dashboard,
        delete,
        diagnose,
        evaluate,
        export,
        list_studies,
        new,
        optimize,
        predict,
        profile,
        report,
        resume,
        retrain,
        search,
        show,
        timings,
    )
else:
    # A package's first import binds its name here, which would later hide the function `search`.
    importlib.import_module("nas_runner.search")
    del globals()["search"]

    def __getattr__(name: str) -> Any:
        """Import the API on first use, so that `--help` and a trial's process need not."""
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("nas-runner")
        if name in __all__:
            return getattr(importlib.import_module("nas_runner.api"), name)
        raise AttributeError(f"module 'nas_runner' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return list(__all__)


def cached(dataset: Any) -> Any:
    """Run a `tf.data.Dataset` once a study, and give every trial what it produced. Later stages stay live."""
    from nas_runner.training.pipelines import caching

    return caching.cached(dataset, caller=sys._getframe(1).f_code.co_name)


__all__ = [
    "Data",
    "SearchError",
    "Spec",
    "UsageError",
    "cache",
    "cached",
    "dashboard",
    "delete",
    "diagnose",
    "evaluate",
    "export",
    "list_studies",
    "new",
    "optimize",
    "predict",
    "profile",
    "report",
    "resume",
    "retrain",
    "search",
    "show",
    "timings",
]
