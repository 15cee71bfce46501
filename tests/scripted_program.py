"""Stands in for `nas_runner.worker.main`: a space's `build` yields losses or logs, and no TensorFlow is needed."""

import time
import zipfile

import optuna  # noqa: F401 (imported once, in the template)

from nas_runner.protocol import (
    Best,
    Built,
    Call,
    Ending,
    Epoch,
    Finished,
    Flush,
    Report,
    Started,
    Training,
    TrialTask,
    WorthKeeping,
)
from nas_runner.worker.connection import Link
from nas_runner.worker.exceptions import describe_exception
from nas_runner.worker.proxy import ProxyTrial


def warm_up(_):
    return True


def run(job, channel):
    task, link = job.task, Link(channel, {})
    link.send(Started())
    try:
        result = _run_trial(task, link) if isinstance(task, TrialTask) else Finished(Ending.COMPLETED)
    except BaseException as error:
        result = describe_exception(error, link.phase, task.space.path)
    return Finished(result.ending, result.reason, result.traceback, result.best, link.seconds())


def _run_trial(task, link):
    link.enter("build")
    if task.lockstep:
        link.ask(Flush())
    names = {}
    exec(compile(task.space.text, task.space.path, "exec"), names)
    best = None
    for epoch, loss in enumerate(names["build"](ProxyTrial(link, task.number))):
        if epoch == 0:
            link.send(Built(1))
            link.send(Training("compiled", None, 0))
            link.enter("training")
        metrics = loss if isinstance(loss, dict) else {task.objective.metric: loss}
        loss = metrics[task.objective.metric]
        link.send(Epoch(epoch, 0.01, 0.008, 0.002, 1, time.time(), metrics))
        if task.lockstep:
            link.ask(Flush())
        if best is None or task.objective.improves(loss, best.value):
            best = Best(epoch, loss, metrics)
        link.send(Report(epoch, best.value))
        if task.warmup_epochs is not None and epoch >= task.warmup_epochs and link.ask(Call("should_prune", {})):
            return Finished(Ending.PRUNED, best=best)
    if link.ask(WorthKeeping(best)):
        task.model.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(task.model, "w") as model:
            model.writestr("trial", str(task.number))
    return Finished(Ending.COMPLETED, best=best)
