"""Open an exported model as its users will: in a new interpreter that knows nothing of the study, through `load`."""

import importlib
import logging
import os
import socket
import statistics
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from nas_runner.answer.export.card import Card
from nas_runner.answer.in_process import call_here, needs_no_backend, runner_of
from nas_runner.compat.keras_here import keras_here
from nas_runner.data.nested import Array, Nested, map_leaves
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.processes import describe_exit, start_interpreter
from nas_runner.options.backends import VARIABLE
from nas_runner.utils.collector import no_collections
from nas_runner.utils.progress import Progress

_TIMED_SECONDS, _FEWEST_TIMED = 0.1, 3


@dataclass(frozen=True)
class Ran:
    outputs: list[Array]
    cold_start_seconds: float  # the imports, the loading and the first prediction
    memory_mb: float
    latency_ms: float
    is_latency_of_a_raw_row: bool  # or else of a sample that has been read


class Checker:
    """The process starts at once, so that it does its imports while the model is being written."""

    def __init__(self, model: Path, card: Card) -> None:
        log, environment = model.with_name("check.log"), {VARIABLE: card.backend}
        self._process, self._channel = start_interpreter(__name__, log, environment=environment)
        self._channel.send((model, card))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.close()

    def begin(self, x: Nested[Array]) -> None:
        """Have it run these rows, now that the file is there."""
        self._channel.send(x)

    def result(self) -> Ran:
        progress = Progress("Checking the file")
        while not wait([self._channel.socket], 1):
            progress.show_if_due()
        try:
            ran: Ran | str = self._channel.receive()
        except EOFError:
            ran = describe_exit(self._process.wait())
        if isinstance(ran, str):
            raise SearchError(f"Running the exported model failed:\n{ran}".rstrip())
        return ran


def main(connection: socket.socket) -> None:
    channel = Channel(connection)
    try:
        channel.send(_run(channel))
    except Exception:
        channel.send(traceback.format_exc())


def _run(channel: Channel) -> Ran:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    logging.getLogger("nas_runner").setLevel(logging.ERROR)  # made-up rows would draw warnings
    path, card = channel.receive()
    from nas_runner.answer.predict import predict

    if not needs_no_backend(path):
        with no_collections():
            keras_here(card.backend)
            importlib.import_module("nas_runner.worker.serving")
    import_seconds = time.process_time()  # by the clock they would count the export's own, which run beside them
    x, began = channel.receive(), time.perf_counter()
    card, call = call_here(path, path.name, card, trust_code=True)
    model, one = runner_of(path.name, card, call), map_leaves(lambda part: part[:1], x)
    call(one)
    seconds = import_seconds + time.perf_counter() - began
    raw, is_raw = _raw_row(card, one), False
    with suppress(UsageError):
        is_raw = raw is not None and not predict(model, raw, []).empty
    latency = _median_seconds(lambda: predict(model, raw, []) if is_raw else call(one))
    return Ran(call(x), seconds, psutil.Process().memory_info().rss / 1e6, 1000 * latency, is_raw)


def _raw_row(card: Card, sample: Nested[Array]) -> Any:
    """Make up one row as a caller would give it. None stands for a window, which takes a log to make."""
    import pandas as pd

    recipe = card.manifest.recipe if card.manifest else None
    if recipe is None or not recipe.features:
        return sample
    if recipe.layout.window:
        return None
    given, row = recipe.examples(2)[0], dict[str, Any]()
    for column in recipe.layout.columns:
        values = given[recipe.input_names[column.name]][1:]
        moments = pd.to_datetime(np.nan_to_num(values), unit="D") if column.kind in ("date", "time") else None
        row[column.name] = values if moments is None else moments.time if column.kind == "time" else moments
    return pd.DataFrame(row)


def _median_seconds(action: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _FEWEST_TIMED or sum(times) < _TIMED_SECONDS:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
