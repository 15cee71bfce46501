"""Fast, isolated, resumable architecture search for Keras. Only the names in `__all__` are public."""

import importlib
import traceback
from typing import TYPE_CHECKING, Any

from nas_runner.data.container import Data, Spec
from nas_runner.errors import SearchError, UsageError

if TYPE_CHECKING:
    from nas_runner.api.diagnosing import diagnose, profile
    from nas_runner.api.models import evaluate, export, predict, retrain
    from nas_runner.api.searching import new, optimize, resume, search
    from nas_runner.api.studies import cache, dashboard, delete, list_studies, report, show, timings
else:

    def __getattr__(name: str) -> Any:
        """Import the API on first use, so that `--help` and a trial's process need not."""
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("nas-runner")
        for part in ("studies", "searching", "models", "diagnosing") if name in __all__ else ():
            if function := getattr(importlib.import_module(f"nas_runner.api.{part}"), name, None):
                return function
        raise AttributeError(f"module 'nas_runner' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return list(__all__)


def cached(dataset: Any) -> Any:
    """Run a `tf.data.Dataset` once a study, and give every trial what it produced. Later stages stay live."""
    from nas_runner.worker.pipelines import caching

    return caching.cached(dataset, caller=traceback.extract_stack(limit=2)[0].name)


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
