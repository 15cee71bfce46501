"""The functions that `isolation` calls. Keras is imported inside them, so that it can be timed."""

import gc
import logging
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.protocol import (
    Finished,
    SpaceSource,
    Started,
)
from nas_runner.options.backends import take_gpu_memory_as_needed
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import NO_TERMINAL, describe_exception
from nas_runner.worker.gpu_choice import gpus_left_alone, no_gpus

take_gpu_memory_as_needed()


def warm_up(source: SpaceSource | None) -> bool:
    """Do the imports that all jobs share, and say whether this process may still be forked."""
    _import_keras()
    sys.breakpointhook = _skip_breakpoint
    from nas_runner.worker import tasks  # noqa: F401
    from nas_runner.worker.adapters.registry import load_space

    chosen = backend()
    if source is None:
        return True

    def load() -> None:
        with no_gpus(), suppress(BaseException):  # a job will meet the error again, and report it
            load_space(source)

    if not chosen.import_ahead(load):
        return False
    with suppress(psutil.Error):
        if psutil.Process().children():
            return False
    return threading.active_count() == 1


def run(job: Job, channel: Channel) -> Finished:
    seconds = {"start": max(0.0, time.time() - job.created)}
    supervisor = SupervisorConnection(channel, seconds, is_profiled=getattr(job.task, "profiled", False))
    try:
        supervisor.enter("import")
        _import_keras()
        from nas_runner.worker import tasks

        supervisor.send(Started())
        sys.breakpointhook = _skip_breakpoint
        with supervisor.passing_on_warnings():
            try:
                result = tasks.do(job, supervisor)
            finally:
                backend().end_job()
    except BaseException as error:
        space = getattr(job.task, "space", None)
        result = describe_exception(error, supervisor.phase, space.path if space else Path())
    supervisor.mark("process start")
    return replace(result, seconds=supervisor.seconds())


def _skip_breakpoint(*_: object, **__: object) -> None:
    logging.getLogger("nas_runner").warning(f"breakpoint() is skipped. {NO_TERMINAL}")


def _import_keras() -> None:
    if "nas_runner.compat.keras_hooks" in sys.modules:
        return
    gc.disable()  # imports make almost no garbage, but set off many full collections
    try:
        with gpus_left_alone():
            from nas_runner.compat.keras_hooks import leave_tensorflow_unimported
        leave_tensorflow_unimported()
    finally:
        gc.freeze()  # which also makes each `clear_session` quick
        gc.enable()
