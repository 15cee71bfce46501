"""The functions that `isolation` calls. TensorFlow is imported inside them, so that it can be timed."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nas_runner.compat.imports import import_keras
from nas_runner.isolation.base import Job
from nas_runner.isolation.channel import Channel
from nas_runner.protocol import (
    DataTask,
    Ending,
    ExportTask,
    Finished,
    GpuTask,
    PredictTask,
    ScriptTask,
    SpaceSource,
    Started,
    TrialTask,
)
from nas_runner.worker.connection import Link
from nas_runner.worker.exceptions import describe_exception

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def warm_up(source: SpaceSource | None) -> bool:
    import_keras()
    from nas_runner.compat import tf_private
    from nas_runner.worker import trial  # noqa: F401
    from nas_runner.worker.adapters import importing

    if source is None:
        return True
    with _no_gpus(), suppress(BaseException):  # a job will meet the error again, and report it
        importing.import_space(source)
    with suppress(psutil.Error):
        if psutil.Process().children():
            return False
    return threading.active_count() == 1 and not tf_private.runtime_is_started()


def run(job: Job, channel: Channel) -> Finished:
    task = job.task
    link = Link(channel, {"start": max(0.0, time.time() - job.created)}, is_profiled=getattr(task, "profiled", False))
    try:
        link.enter("import")
        import_keras()
        link.send(Started())
        result = _do(task, link)
    except BaseException as error:
        space = getattr(task, "space", None)
        result = describe_exception(error, link.phase, space.path if space else Path())
    link.mark("process start")
    return Finished(result.ending, result.reason, result.traceback, result.best, link.seconds())


@contextmanager
def _no_gpus() -> Iterator[None]:
    """So that not even a space that starts TensorFlow at import gives the template a CUDA context."""
    name = "CUDA_VISIBLE_DEVICES"
    earlier, os.environ[name] = os.environ.get(name), ""
    yield
    if os.environ.get(name) == "":  # or the space has chosen for itself
        del os.environ[name]
        os.environ.update({} if earlier is None else {name: earlier})


def _do(task: object, link: Link) -> Finished:
    from nas_runner.compat import iterator_closing
    from nas_runner.worker import load_data, runtime, serving, trial
    from nas_runner.worker.adapters import importing
    from nas_runner.worker.pipelines import caching

    iterator_closing.close_iterators_promptly()
    match task:
        case TrialTask():
            with caching.using(task.cache, link):
                return trial.run_trial(task, link)
        case DataTask():
            with caching.using(task.cache, link):
                return load_data.load_data(task, link)
        case ScriptTask():
            link.send(importing.import_space(task.space).captured.describe(link))
        case ExportTask():
            serving.export(task, link)
        case PredictTask():
            serving.predict(task, link)
        case GpuTask():
            runtime.require_gpu()
    return Finished(Ending.COMPLETED)
