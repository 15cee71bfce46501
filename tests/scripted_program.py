"""Stands in for `nas_runner.worker.main`: a space's `build` yields losses or logs, and no TensorFlow is needed."""

import os
import shutil
import time
import zipfile

import optuna  # noqa: F401 (imported once, in the template)

from nas_runner.jobs.protocol import (
    Best,
    Built,
    Call,
    Ending,
    Epoch,
    ExportTask,
    Finished,
    Flush,
    PredictTask,
    Report,
    Started,
    Training,
    TrialTask,
    WorthKeeping,
)
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import describe_exception
from nas_runner.worker.proxy import ProxyTrial

IMPORTED_BY = os.getpid()


def warm_up(_):
    return True


def run(job, channel):
    task, supervisor = job.task, SupervisorConnection(channel, {})
    supervisor.send(Started())
    if isinstance(task, PredictTask):
        return Finished(Ending.ERROR, "a scripted model predicts nothing")
    if isinstance(task, ExportTask):
        shutil.copyfile(task.predictor.members[0].model, task.output)
    try:
        result = _run_trial(task, supervisor) if isinstance(task, TrialTask) else Finished(Ending.COMPLETED)
    except BaseException as error:
        result = describe_exception(error, supervisor.phase, task.space.path)
    return Finished(result.ending, result.reason, result.traceback, result.best, supervisor.seconds())


def _run_trial(task, supervisor):
    supervisor.enter("build")
    if task.flush_each_epoch:
        supervisor.ask(Flush())
    names = {}
    exec(compile(task.space.text, task.space.path, "exec"), names)
    best = None
    for epoch, loss in enumerate(names["build"](ProxyTrial(supervisor, task.number))):
        if epoch == 0:
            supervisor.send(Built(1))
            supervisor.send(Training("compiled", None, 0))
            supervisor.enter("training")
        metrics = loss if isinstance(loss, dict) else {task.objective.metric: loss}
        loss = metrics[task.objective.metric]
        supervisor.send(Epoch(epoch, 0.01, 0.008, 0.002, 1, time.time(), metrics))
        if task.flush_each_epoch:
            supervisor.ask(Flush())
        if best is None or task.objective.improves(loss, best.value):
            best = Best(epoch, loss, metrics)
        supervisor.send(Report(epoch, best.value))
        # A real trial is safe for its first steps, which take some epochs.
        safe = task.warmup_epochs or (8 if task.warmup_steps else 0)
        if task.warmup_epochs is not None and epoch >= safe and supervisor.ask(Call("should_prune", {})):
            return Finished(Ending.PRUNED, best=best)
    if supervisor.ask(WorthKeeping(best)):
        task.model.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(task.model, "w") as model:
            model.writestr("trial", str(task.number))
    return Finished(Ending.COMPLETED, best=best)
