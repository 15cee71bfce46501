"""One trial, from import to saved model."""

from typing import Any

import keras

from nas_runner.data.cache import Manifest
from nas_runner.errors import UsageError
from nas_runner.files import is_disk_full, published
from nas_runner.protocol import Ending, Finished, Flush, Training, TrialTask, WorthKeeping
from nas_runner.training import runtime
from nas_runner.training.checkpoint import Checkpoint
from nas_runner.training.endings import TrialEnded, one_line
from nas_runner.training.feeds import first_inputs, open_feeds
from nas_runner.training.input_meter import InputMeter
from nas_runner.training.link import Link
from nas_runner.training.model_loading import mark_model_loading
from nas_runner.training.options import checked_options
from nas_runner.training.proxy import ProxyTrial
from nas_runner.training.recorder import Recorder
from nas_runner.training.sensors import Sensors
from nas_runner.training.space import Space, import_space
from nas_runner.training.trainers import build_optimizer, choose_trainer
from nas_runner.training.work import describe_model


def run_trial(task: TrialTask, link: Link) -> Finished:
    runtime.limit_threads(task.threads)
    if task.profiled:
        mark_model_loading(link)
    space = import_space(task.space)

    link.enter("start", "device set-up")
    with Sensors(link) as sensors:
        with sensors.span():
            if space.builds:
                runtime.clear_session(space.dtype_policy)
            runtime.start(task.seed)
        sensors.read(None)
        return _train(task, space, link, sensors)


def _train(task: TrialTask, space: Space, link: Link, sensors: Sensors) -> Finished:
    manifest = Manifest.read(task.data)
    if manifest is None:
        raise UsageError(f"The study's copy of its data is gone from {task.data}. Resume to load it again.")

    link.enter("build")
    if task.lockstep:
        link.ask(Flush())
    trial = ProxyTrial(link, task.number)
    model = space.build(trial, manifest.spec)
    _check_model(model)
    given_options = space.fit_options(trial, manifest.spec)
    options = checked_options(given_options, task.epochs, epochs_are_default=task.epochs_are_default)

    link.enter("data", "open data")
    feeds = open_feeds(task.data, manifest, space, options, trial, task.seed)
    _build_weights(model, feeds.train)
    link.send(describe_model(model))

    link.enter("trace")
    with sensors.span():
        trainer = choose_trainer(model, feeds, options, link.mark)
    checkpoint = Checkpoint.read(task.checkpoint, model)
    first_epoch = checkpoint.next_epoch if checkpoint else 0
    link.send(Training(trainer.name, trainer.reason, first_epoch))

    if trainer.name == "compiled":
        link.enter("training", "first step")
    meter = InputMeter(model, feeds.pipeline, link, sensors) if trainer.name == "fit" else None
    recorder = Recorder(task, options, link, sensors, meter, checkpoint)
    trainer.train(recorder.callbacks(), recorder, first_epoch)
    if meter and task.profiled:
        meter.report_pace(feeds.train)
    sensors.read(recorder.epoch)
    if recorder.best is None:
        raise TrialEnded(Ending.DIVERGED, f"no epoch gave a finite {task.objective.metric}")

    link.enter("saving")
    problem = None
    if recorder.ending.has_result and link.ask(WorthKeeping(recorder.best.value)):
        model.set_weights(recorder.best_weights)
        problem = _save(model, task)
    return Finished(recorder.ending, problem, best=recorder.best)


def _check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"build() must return a keras.Model, but returned {model!r}.")
    if not model.compiled:
        raise TypeError("build() returned a model that is not compiled. Call model.compile(…) before returning it.")
    for layer in model.layers:
        # Keras lets pooling shrink an axis to nothing, and such a model then trains on no input.
        outputs = keras.tree.flatten(getattr(layer, "output", []))
        if empty := [output.shape for output in outputs if 0 in getattr(output, "shape", ())]:
            raise TrialEnded(Ending.INVALID, f"the layer {layer.name} has an empty output, of shape {empty[0]}")


def _build_weights(model: Any, train: Any) -> None:
    """A subclassed model, or one with no `Input`, has no weights to count or restore until it is called."""
    if not model.built:
        model(first_inputs(train))
    build_optimizer(model)


def _save(model: Any, task: TrialTask) -> str | None:
    """Returns the problem if there was one: the score still stands."""
    try:
        with published(task.model) as draft:
            model.save(draft)
    except Exception as error:
        if is_disk_full(error):
            raise
        return f"the model could not be saved: {one_line(error)}"
    return None
