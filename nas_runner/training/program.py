"""The functions that `isolation` calls. TensorFlow is imported inside them, so that it can be timed."""

import os
import threading
import time
from contextlib import suppress

import psutil

from nas_runner.isolation.base import Job
from nas_runner.isolation.channel import Channel
from nas_runner.protocol import DataTask, Finished, SpaceSource, Started, TrialTask
from nas_runner.training.endings import describe_exception
from nas_runner.training.imports import import_keras
from nas_runner.training.link import Link

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def warm_up(source: SpaceSource | None) -> bool:
    import_keras()
    from nas_runner.training import loading, private, space, trial  # noqa: F401

    if source is None:
        return True
    with suppress(BaseException):  # a job will meet the error again, and report it
        space.import_space(source)
    with suppress(psutil.Error):
        if psutil.Process().children():
            return False
    return threading.active_count() == 1 and not private.runtime_is_started()


def run(job: Job, channel: Channel) -> Finished:
    task = job.task
    assert isinstance(task, DataTask | TrialTask)
    link = Link(channel, {"start": max(0.0, time.time() - job.created)}, is_profiled=task.profiled)
    try:
        link.enter("import")
        import_keras()
        from nas_runner.training import caching, loading, trial

        link.send(Started())
        with caching.using(task.cache, link):
            result = trial.run_trial(task, link) if isinstance(task, TrialTask) else loading.load_data(task, link)
    except BaseException as error:
        result = describe_exception(error, link.phase, task.space.path)
    link.mark("process start")
    return Finished(result.ending, result.reason, result.traceback, result.best, link.seconds())
