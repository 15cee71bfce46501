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
from nas_runner.worker.connection import SupervisorConnection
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
    supervisor = SupervisorConnection(
        channel, {"start": max(0.0, time.time() - job.created)}, is_profiled=getattr(task, "profiled", False)
    )
    try:
        supervisor.enter("import")
        import_keras()
        supervisor.send(Started())
        result = _do(task, supervisor)
    except BaseException as error:
        space = getattr(task, "space", None)
        result = describe_exception(error, supervisor.phase, space.path if space else Path())
    supervisor.mark("process start")
    return Finished(result.ending, result.reason, result.traceback, result.best, supervisor.seconds())


@contextmanager
def _no_gpus() -> Iterator[None]:
    """So that not even a space that starts TensorFlow at import gives the template a CUDA context."""
    name = "CUDA_VISIBLE_DEVICES"
    earlier, os.environ[name] = os.environ.get(name), ""
    yield
    if os.environ.get(name) == "":  # or the space has chosen for itself
        del os.environ[name]
        os.environ.update({} if earlier is None else {name: earlier})


def _do(task: object, supervisor: SupervisorConnection) -> Finished:
    from nas_runner.compat import iterator_closing
    from nas_runner.worker import load_data, runtime, serving, trial
    from nas_runner.worker.adapters import importing
    from nas_runner.worker.pipelines import caching

    iterator_closing.close_iterators_promptly()
    match task:
        case TrialTask():
            with caching.using(task.cache, supervisor):
                return trial.run_trial(task, supervisor)
        case DataTask():
            with caching.using(task.cache, supervisor):
                return load_data.load_data(task, supervisor)
        case ScriptTask():
            supervisor.send(importing.import_space(task.space).captured.describe(supervisor))
        case ExportTask():
            serving.export(task, supervisor)
        case PredictTask():
            serving.predict(task, supervisor)
        case GpuTask():
            runtime.require_gpu()
    return Finished(Ending.COMPLETED)
