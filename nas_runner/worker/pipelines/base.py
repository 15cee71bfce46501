"""What the runner asks of a pipeline, whatever library it is made with."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from nas_runner.data.dataset import Shape, Stream
from nas_runner.data.nested import Array, Nested
from nas_runner.data.pipeline_cache import Entry
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Advice
from nas_runner.worker.connection import SupervisorConnection

_TARGETS_READ, _FEWEST_TARGETS = 2000, 200
_MOST_SECONDS = 3.0


@dataclass(frozen=True)
class Source(ABC):
    name: str
    batched: bool
    infinite: bool
    shuffled: bool

    @abstractmethod
    def in_batches(self, batch_size: int, class_weight: dict[int, float] | None = None) -> Any:
        """Give what `fit` takes. The classes are weighed here only where `fit` could not do that."""

    @abstractmethod
    def input_shapes(self) -> Nested[Shape]:
        """Give the shapes of one sample's inputs."""

    @abstractmethod
    def targets(self) -> Iterable[Nested[Array]]:
        """Give each sample's targets."""

    @abstractmethod
    def review(self, *, try_filters: bool) -> list[Advice]:
        """List advice, the likeliest gain first. Trying a filter reads a few hundred elements."""

    def arrays(self) -> tuple[Split[Array], int | None] | None:
        """Give the arrays and their batch size, if the pipeline only hands out what has been cached."""
        return None

    def may_be_cached(self) -> bool:
        return True

    def random_stages(self) -> list[str]:
        """List the kinds of the stages that are seen to draw random numbers."""
        return []

    @abstractmethod
    def digest(self, trial: Any) -> str:
        """Hash what it gives, which may depend on the trial's parameters."""

    @abstractmethod
    def write(self, folder: Path, supervisor: SupervisorConnection) -> Entry:
        """Run it once, into an entry of the cache."""

    def look_at(self, *, targets: bool) -> Stream:
        """Learn the shapes that `Spec` gives, and the first targets if `targets` is set, since reading may be slow."""
        if arrays := self.arrays():
            return Stream(self.name, self.input_shapes(), arrays[0].y)
        return Stream(self.name, self.input_shapes(), self._first_targets() if targets else [])

    def _first_targets(self) -> Nested[Array]:
        found, deadline = [], None
        for y in itertools.islice(self.targets(), _TARGETS_READ):
            found.append(listed(y))
            deadline = deadline or time.monotonic() + _MOST_SECONDS
            if len(found) >= _FEWEST_TARGETS and time.monotonic() > deadline:
                break
        if not found:
            raise UsageError(f"{self.name}() gives no samples.")
        targets: Nested[Array] = keras.tree.map_structure(lambda *rows: _stack(rows), *found)
        return targets


def listed(part: object) -> Any:
    return list(part) if isinstance(part, tuple) else part


def _stack(rows: tuple[Array, ...]) -> Array:
    return np.stack(rows) if len({np.shape(row) for row in rows}) == 1 else np.concatenate(rows)
