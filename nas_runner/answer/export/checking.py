"""Write a model's file, and compare what it answers in its own runtime with what the study's models do."""

import logging
from dataclasses import replace

import numpy as np

from nas_runner.answer.export.card import Card
from nas_runner.answer.export.checker import Checker, Ran
from nas_runner.answer.jobs import Jobs
from nas_runner.api.results import ExportCheck
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, leaves
from nas_runner.data.scoring.scores import score_each
from nas_runner.errors import SearchError
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import Exported, ExportTask, Written

# As shares of the outputs' size. Rounding stays below the first; a step function can carry a few rows over it.
_AGREES, _IS_WRONG = 1e-4, 1e-2
_ON_THE_CPU = Slot(gpu="")
_Outcome = tuple[Exported | None, ExportCheck | None]
_log = logging.getLogger("nas_runner")


def write_and_check(jobs: Jobs, task: ExportTask, card: Card, *, quantize: bool) -> _Outcome:
    if task.format.runtime is None:
        jobs.run("The export", task, _ON_THE_CPU)
        return None, None
    if not quantize:
        return _checked(jobs, task, card)
    try:
        return _checked(jobs, replace(task, quantize="all"), card)
    except SearchError:  # LiteRT crashes on a loop of integers, and may divide by one that has become 0
        _log.warning("LiteRT cannot run this model in integers, so only its weights are quantized.")
        return _checked(jobs, replace(task, quantize="weights"), card)


def _checked(jobs: Jobs, task: ExportTask, card: Card) -> _Outcome:
    with Checker(task.output, card) as checker:

        def begin(message: object, _: object) -> None:
            if isinstance(message, Written):
                checker.begin(message.x)

        messages = jobs.run("The export", task, _ON_THE_CPU, begin)
        exported = next(message for message in messages if isinstance(message, Exported))
        return exported, _compared(task, exported, checker.result())


def _compared(task: ExportTask, exported: Exported, ran: Ran) -> ExportCheck:
    kind = task.format
    expected, found = (
        np.hstack([own.reshape(len(own), -1) for own in each]) for each in (exported.outputs, ran.outputs)
    )
    gaps = np.where(np.isnan(expected) & np.isnan(found), 0, np.abs(expected - found))
    by_row = (gaps / np.nanmax(np.abs(expected), axis=0, initial=1)).max(axis=1)
    if exported.is_random:
        _log.warning("The model answers differently each time, as with dropout left on, so it could not be compared.")
    elif not by_row.max() <= (np.inf if task.quantize else _IS_WRONG):
        raise SearchError(
            f"In {kind.runtime} the exported model is off by up to {gaps.max():.3g}, so it was not written. "
            "Choose another format. If a layer of your own has settings, see that its get_config() gives them."
        )
    elif not task.quantize and not by_row.max() <= _AGREES:
        _log.warning(
            f"In {kind.runtime} the exported model is off by up to {gaps.max():.3g}, which is more than rounding."
        )
    files = [path for path in (task.output, *task.output.rglob("*")) if path.is_file()]
    return {
        "runtime": str(kind.runtime),
        "size_mb": sum(path.stat().st_size for path in files) / 10**6,
        "latency_ms": ran.latency_ms,
        "latency_of": "a raw row" if ran.is_latency_of_a_raw_row else "a sample",
        "cold_start_seconds": ran.cold_start_seconds,
        "memory_mb": ran.memory_mb,
        "rows": len(expected),
        "largest_difference": float(gaps.max()),
        "quantized": task.quantize,
        "scored_on": None if exported.y is None else task.unseen,
        "scores": _scores(task.predictor.data, exported.y, ran.outputs),
        "scores_unquantized": _scores(task.predictor.data, exported.y, exported.outputs),
    }


def _scores(manifest: Manifest | None, y: list[Array] | None, outputs: list[Array]) -> dict[str, float] | None:
    if manifest is None or y is None:
        return None
    if shape := manifest.problem.output_shape:
        y = [manifest.problem.shaped(y[0])]
        outputs = [outputs[0].reshape(len(y[0]), *shape, -1)[..., 0]]  # without its quantiles
    truths = [target.decode(own) for target, own in zip(leaves(manifest.targets), y, strict=True)]
    return score_each(manifest.targets, truths, manifest.as_probabilities(outputs))["scores"]
