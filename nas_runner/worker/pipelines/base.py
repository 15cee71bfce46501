"""What the runner asks of a pipeline, whatever library it is made with."""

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

_FEWEST_TARGETS, _TARGETS_READ, _LABELS_READ, _MOST_TARGETS = 250, 2000, 8000, 128_000
_USUAL_SECONDS, _MOST_SECONDS = 3.0, 60.0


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
        """Read on for as long as new classes may come, as where a pipeline is sorted by class."""
        found: list[Nested[Array]] = []
        began, next_look = None, _FEWEST_TARGETS
        for y in self.targets():
            found.append(listed(y))
            began = began or time.monotonic()
            seconds = time.monotonic() - began
            is_at_limit = len(found) >= _MOST_TARGETS or seconds > _MOST_SECONDS
            if len(found) < next_look and not is_at_limit:
                continue
            next_look, labels = 2 * len(found), [*filter(_are_labels, keras.tree.flatten(_stacked(found)))]
            has_enough = seconds > _USUAL_SECONDS or len(found) >= (_LABELS_READ if labels else _TARGETS_READ)
            if is_at_limit and any(map(_are_sorted, labels)):
                raise UsageError(
                    f"{self.name}() is sorted by class, and too long to count its classes. Shuffle its files or its "
                    "rows, which training needs too."
                )
            if is_at_limit or (has_enough and all(map(_have_all_come, labels))):
                break
        if not found:
            raise UsageError(f"{self.name}() gives no samples.")
        return _stacked(found)


def _stacked(found: list[Nested[Array]]) -> Nested[Array]:
    targets: Nested[Array] = keras.tree.map_structure(lambda *rows: _stack(rows), *found)
    return targets


def _are_labels(y: Array) -> bool:
    return y[0].size == 1 and y.dtype.kind in "biuf" and bool((y % 1 == 0).all() and y.max() < len(y))


def _have_all_come(labels: Array) -> bool:
    """Whether the later half has several classes, and no new one."""
    early, late = ({*half.tolist()} for half in np.array_split(labels.ravel(), 2))
    return len(late) > 1 and late <= early


def _are_sorted(labels: Array) -> bool:
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    return 0 < int(changes) < len(np.unique(labels)) < len(labels) / 10


def listed(part: object) -> Any:
    return list(part) if isinstance(part, tuple) else part


def _stack(rows: tuple[Array, ...]) -> Array:
    return np.stack(rows) if len({np.shape(row) for row in rows}) == 1 else np.concatenate(rows)
