"""Compute a model's frozen front once for a study, and train only the rest of it."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from operator import getitem
from pathlib import Path
from typing import Any

import keras
import numpy as np

from nas_runner.compat.keras_graph import graph_of
from nas_runner.compat.keras_hooks import layers_within
from nas_runner.data.mapped import map_npy, write_npy_header
from nas_runner.data.nested import Array, Nested, leaves, map_leaves
from nas_runner.data.pipeline_cache import FROZEN_FRONT, Entry, PipelineCache
from nas_runner.data.problems.rows import Rows, StoredImages
from nas_runner.diagnosis.telemetry import capacity
from nas_runner.jobs.protocol import Front
from nas_runner.worker.arrays import in_float_type
from nas_runner.worker.backends import backend
from nas_runner.worker.backends.base import CompiledCall, Tensor
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds
from nas_runner.worker.fit.fingerprints import array_digest, digest, is_stock
from nas_runner.worker.fit.front_plan import Declined, FrontPlan, is_frozen, plan_front

_MOST_ROWS_A_CALL = 32
_SHARE_OF_ROOM = 0.5  # of the free memory, and of the free disk
_STEP_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics", "compute_loss_and_updates")


class Fronts:
    """Finds models' frozen fronts, and keeps their outputs in a study's cache."""

    def __init__(self, cache: PipelineCache, supervisor: SupervisorConnection) -> None:
        self.is_used = False
        self._cache, self._supervisor = cache, supervisor

    def rest_of(self, model: keras.Model, feeds: Feeds) -> "Rest | None":
        """Give what is left to train behind the model's frozen front, or None if the whole model must run."""
        if not has_frozen_layers(model):
            return None
        try:
            graph = graph_of(model)
            if graph is None:
                raise Declined("the model is not a graph of layers")
            if own := [name for name in _STEP_METHODS if not is_stock(getattr(model, name, keras.Model))]:
                raise Declined(f"the model has its own {own[0]}()")
            if feeds.train.problem.window:
                raise Declined("the samples are windows of a log")
            rest = Rest(model, plan_front(graph, feeds.train.split.rows), self)
            if isinstance(feeds.train.problem, StoredImages) and rest.plan.rest_needs_inputs:
                raise Declined("the layers that train read the images too")
            rest.feed_on(feeds)
        except Declined as declined:
            self.decline(model, str(declined))
            return None
        self.is_used = True
        self._supervisor.send(Front(None, rest.plan.rest_work, rest.plan.backbone()))
        return rest

    def decline(self, model: keras.Model, reason: str) -> None:
        if has_frozen_layers(model):
            self._supervisor.send(Front(reason))

    def outputs(self, key: str, feed: ArrayFeed, compute: Callable[[Nested[Array]], list[Array]]) -> list[Array]:
        """Map the front's outputs for all the rows of a feed's arrays, and compute them if no worker has."""
        with self._supervisor.aside("data"), self._supervisor.marked("frozen front"):
            name = digest((key, _identity(feed)))
            path, entry = self._cache.get(f"front-{name}", partial(self._fill, feed, compute))
        assert isinstance(entry.layout, list)
        return [map_npy(path / file) for file in entry.layout]

    def _fill(self, feed: ArrayFeed, compute: Callable[[Nested[Array]], list[Array]], folder: Path) -> Entry:
        def of_rows(rows: slice) -> list[Array]:
            return compute(_inputs_of(feed, rows))

        count = feed.split.rows
        first = of_rows(slice(_MOST_ROWS_A_CALL))
        for together, alone in zip(first, of_rows(slice(1)), strict=True):
            tolerance = 1e-3 * float(np.abs(together[:1].astype(float)).max(initial=0))
            if len(alone) != 1 or not np.allclose(together[:1], alone, 1e-3, tolerance, equal_nan=True):
                raise Declined("what it gives for a sample depends on the rest of the batch")
        _require_room(count * sum(array[:1].nbytes for array in first), folder)
        names = [f"{index}.npy" for index in range(len(first))]
        for name, array in zip(names, first, strict=True):
            with (folder / name).open("wb") as file:
                write_npy_header(file, array.dtype, (count, *array.shape[1:]))
        for start in range(0, count, _MOST_ROWS_A_CALL):
            arrays = of_rows(slice(start, start + _MOST_ROWS_A_CALL)) if start else first
            for name, array in zip(names, arrays, strict=True):
                with (folder / name).open("ab") as file:
                    file.write(array.tobytes())
            self._supervisor.show_progress()
        return Entry(FROZEN_FRONT, count, names, None, shuffled=False)


class Rest:
    """Stands in for a model in Keras's own steps. It is called on the front's outputs, and is the model in all else."""

    def __init__(self, model: keras.Model, plan: FrontPlan, fronts: Fronts) -> None:
        self.plan, self._whole, self._fronts = plan, model, fronts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def __call__(self, x: list[Tensor], training: bool = False) -> object:
        plan, given = self.plan, iter(x)
        values = {
            number: keras.ops.cast(next(given), kind) for number, kind in zip(plan.stored, self._types, strict=True)
        }
        if plan.rest_needs_inputs:
            values |= plan.graph.given(map_leaves(lambda _: next(given), self._inputs))
        plan.graph.run(set(plan.rest), values, training=training)
        return plan.graph.result(values)

    def train_step(self, batch: object) -> Logs:
        return dict(keras.Model.train_step(self, batch))

    def test_step(self, batch: object) -> Logs:
        return dict(keras.Model.test_step(self, batch))

    def feed_on(self, feeds: Feeds) -> None:
        """Set `feeds` to the front's outputs for these, by its weights as they are now."""
        self._key, self._inputs = self.plan.key(), _inputs_of(feeds.train, slice(1))
        self.feeds = Feeds(self._behind_front(feeds.train), feeds.validation and self._behind_front(feeds.validation))

    def is_stale(self) -> bool:
        return self.plan.key() != self._key

    def _behind_front(self, feed: ArrayFeed) -> ArrayFeed:
        x = self._fronts.outputs(self._key, feed, self._compute)
        self._types = [array.dtype.name for array in x]
        x += leaves(feed.split.x) if self.plan.rest_needs_inputs else []
        return replace(feed, split=feed.split._replace(x=x), files=None, problem=Rows())

    def _compute(self, x: Nested[Array]) -> list[Array]:
        return self._front.run(map_leaves(_as_fit_gives, x))

    @cached_property
    def _front(self) -> CompiledCall:
        plan = self.plan

        def front(x: object) -> list[Tensor]:
            values = plan.graph.given(x)
            plan.graph.run(set(plan.front), values, training=True)
            return [values[number] for number in plan.stored]

        call = backend().compiled_call(front, self._whole, map_leaves(_as_fit_gives, self._inputs), any_batch_size=True)
        if call.has_effects():
            raise Declined("one of its layers is random or keeps a state")
        return call


def has_frozen_layers(model: keras.Model) -> bool:
    return any(map(is_frozen, layers_within(model)))


def _inputs_of(feed: ArrayFeed, rows: slice) -> Nested[Array]:
    return feed.problem.inputs(feed.split.x, np.arange(feed.split.rows)[rows], getitem)


def _as_fit_gives(array: Array) -> Tensor:
    return backend().tensor(in_float_type(array))


def _identity(feed: ArrayFeed) -> object:
    """Sum up a feed's inputs: by their files where the study holds them, since those may be larger than memory."""
    if feed.files is None:
        return map_leaves(array_digest, feed.split.x)
    stats = map_leaves(lambda name: Path(name).stat(), feed.files.x)
    return map_leaves(lambda stat: (stat.st_ino, stat.st_size, stat.st_mtime_ns), stats)


def _require_room(size: int, folder: Path) -> None:
    for room, where in ((capacity.memory()[0], "memory"), (shutil.disk_usage(folder).free, "disk")):
        if size > _SHARE_OF_ROOM * room:
            raise Declined(f"its outputs would take {size / 1e6:,.0f} MB, over half of the free {where}")
