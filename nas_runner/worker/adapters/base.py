"""What every kind of space offers, and the import of its file."""

import importlib
import linecache
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import keras

from nas_runner.data.container import Spec
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Finished, Script, SpaceSource
from nas_runner.utils.files import is_disk_full
from nas_runner.worker.backend_choice import backend_fixed
from nas_runner.worker.backends import backend
from nas_runner.worker.exceptions import users_traceback
from nas_runner.worker.gpu_choice import gpus_fixed
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.session import Session


class SpaceAdapter(ABC):
    def __init__(self, source: SpaceSource) -> None:
        self.source = source
        self.module = ModuleType("nas_runner_space")
        self.trials_begun = 0  # in this process
        sys.argv[:] = [str(source.path)]
        keras.utils.set_random_seed(0)  # data made at import is then the same in every process
        self.trains_at_import = False
        with (
            self._reporting_errors(),
            gpus_fixed() as self.asked_gpus,
            backend_fixed() as self.asked_backends,
            backend().around_gradients(self._note_training),
        ):
            self._load()
        self.dtype_policy = keras.config.dtype_policy()  # as the import left it

    @abstractmethod
    def run_trial(self, session: Session) -> Finished:
        """Draw parameters from `session.trial`, train through the session, and say how that ended."""

    def describe_search(self) -> Script:
        """Say how the space itself would be searched. Only scripts have anything to say."""
        return Script({}, {}, [], has_data=False)

    def sample_model(self, trial: ProxyTrial, spec: Spec) -> keras.Model | None:
        """Build a model without training it, if this kind of space can."""
        return None

    @property
    def modules(self) -> list[ModuleType]:
        """Those that may define its models' custom layers."""
        return [self.module]

    @property
    def brings_its_data(self) -> bool:
        """Whether it has data without the runner calling its `load_data`."""
        return False

    def _note_training(self) -> None:
        self.trains_at_import = True

    @abstractmethod
    def _load(self) -> None:
        """Run the user's code, and check that it has what this kind needs."""

    def _import_file(self, *, as_main: bool = False) -> None:
        name = ".".join([*self.source.package, self.source.path.stem])
        if as_main or (self.source.path.stem.isidentifier() and name not in sys.modules):
            self.module.__name__ = "__main__" if as_main else name
        import_file(self.source, self.module)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.module.__name__ != "__main__":
                sys.modules.pop(self.module.__name__, None)
            if is_disk_full(error) or isinstance(error, UsageError):
                raise
            path = self.source.path
            raise UsageError(f"{path.name} fails when imported:\n{users_traceback(error, path)}") from None


def import_file(source: SpaceSource, module: ModuleType) -> None:
    path, text = source.path, source.text
    module.__file__, sys.argv[:] = str(path), [str(path), *source.arguments]
    root = str(path.parents[len(source.package)])
    sys.path[:] = [root, *(other for other in sys.path if other != root)]  # so that a study's copy comes first
    if source.package:
        sys.path.append(str(path.parent))  # for a file beside it that is imported by its bare name
        module.__package__ = ".".join(source.package)
        importlib.import_module(module.__package__)
    linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    sys.modules[module.__name__] = module
    exec(compile(text, path, "exec"), vars(module))
