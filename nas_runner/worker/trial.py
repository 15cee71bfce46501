"""One trial, from import to saved model."""

import statistics
from dataclasses import replace
from typing import Any

from nas_runner.compat.model_loading import mark_model_loading
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.targets import make_spec
from nas_runner.errors import UsageError
from nas_runner.protocol import Best, Ending, Finished, Flush, TrialTask
from nas_runner.worker import runtime
from nas_runner.worker.adapters.importing import Space, import_space
from nas_runner.worker.adapters.scripts import run_objective, run_tuner_fit
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit.choose import choose_trainer
from nas_runner.worker.fit.feeds import open_feeds
from nas_runner.worker.fit.options import checked_options
from nas_runner.worker.fit.recorder import Recorder, no_validation_data
from nas_runner.worker.measure.sensors import Sensors
from nas_runner.worker.session import Session, check_model


def run_trial(task: TrialTask, supervisor: SupervisorConnection) -> Finished:
    runtime.limit_threads(task.threads)
    if task.profiled:
        mark_model_loading(supervisor)
    space = import_space(task.space)
    supervisor.enter("start", "device set-up")
    with Sensors(supervisor) as sensors:
        with sensors.span():
            if space.trials:
                runtime.clear_session(space.dtype_policy)
            runtime.start(task.seed)
        sensors.read(None)
        space.trials += 1
        supervisor.enter("build")
        if task.flush_each_epoch:
            supervisor.ask(Flush())
        session = Session(task, supervisor, sensors)
        if task.space.is_objective:
            return run_objective(space, session)
        if task.space.kind == "tuner" and (space.captured.has_own_fit or not task.data.exists()):
            return run_tuner_fit(space, session)
        return _run_space(space, session)


def _run_space(space: Space, session: Session) -> Finished:
    """Of several folds, the first gives the model and decides on pruning, and their mean is the score."""
    first, *others = session.task.partitions
    model, recorder = _train(space, session, first)
    bests = [recorder.required_best()]
    for partition in others if recorder.ending.has_result else []:
        if recorder.ending is Ending.TIME_UP or (fold := _train(space, session, partition)[1]).ending is Ending.TIME_UP:
            return session.finish(None, Ending.PRUNED, bests[0], "the time was up before its last fold")
        bests.append(fold.required_best())
    model.set_weights(recorder.best_weights)
    metrics = {name: statistics.fmean(best.metrics[name] for best in bests) for name in bests[0].metrics}
    return session.finish(model, recorder.ending, Best(bests[0].epoch, metrics[session.task.objective.metric], metrics))


def _train(space: Space, session: Session, partition: int) -> tuple[Any, Recorder]:
    task, supervisor, trial = session.task, session.supervisor, session.trial
    folder = partition_folder(task.data, partition)
    manifest = Manifest.read(folder)
    if manifest is None:
        raise UsageError(f"The study's copy of its data is gone from {folder}. Resume to load it again.")
    supervisor.enter("build")
    rows = manifest.rows.get("train")
    rows = rows and rows + manifest.rows.get("validation", 0) * task.all_data
    spec = make_spec(manifest.input_shape, manifest.targets, rows, task.epochs)
    check_model(model := space.build(trial, spec))
    options = checked_options(space.fit_options(trial, spec), task.epochs, epochs_are_default=task.epochs_are_default)

    supervisor.enter("data", "open data")
    feeds = open_feeds(folder, manifest, space, options, trial, task.seed)
    feeds = replace(feeds, train=feeds.train.joined(feeds.validation), validation=None) if task.all_data else feeds
    if feeds.validation is None and not options.callbacks and task.objective.metric.startswith("val_"):
        # Now, since a first epoch may take long. Only a callback could still log it.
        raise UsageError(no_validation_data(task.objective.metric))
    session.admit(model, feeds.train)

    supervisor.enter("trace")
    with session.sensors.span():
        trainer = choose_trainer(model, feeds, options, supervisor.mark)
    scale = getattr(manifest.targets, "scale", None)
    return model, session.train(model, trainer, options, feeds.pipeline, task.objective, target_scale=scale)
