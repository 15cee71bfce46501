"""Run one trial: load the space, start the backend afresh, and hand over to the space's adapter."""

import logging
import os
from contextlib import nullcontext

import keras

from nas_runner.compat.keras_hooks import around_model_loading
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import Finished, Flush, TrialTask
from nas_runner.worker import runtime
from nas_runner.worker.adapters.base import SpaceAdapter
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.gpu_choice import VISIBLE
from nas_runner.worker.measure.sensors import Sensors
from nas_runner.worker.session import Session

_log = logging.getLogger("nas_runner")


def run_trial(task: TrialTask, supervisor: SupervisorConnection, slot: Slot) -> Finished:
    with around_model_loading(lambda: supervisor.marked("load model")) if task.profiled else nullcontext():
        space = load_space(task.space)
        _check_import(space, slot)
        supervisor.enter("start", "device set-up")
        with Sensors(supervisor) as sensors:
            with sensors.span():
                if space.trials_begun:
                    runtime.clear_session(space.dtype_policy)
                runtime.start(task.seed)
            sensors.read(None)
            space.trials_begun += 1
            supervisor.enter("build")
            if task.flush_each_epoch:
                supervisor.ask(Flush())
            return space.run_trial(Session(task, supervisor, sensors))


def _check_import(space: SpaceAdapter, slot: Slot) -> None:
    name = space.source.path.name
    if space.trains_at_import:
        _log.warning(
            f"{name} trains a model when it is imported, which is done again for each trial. Move that below the "
            "search, or save the model and load it."
        )
    if space.asked_backends:
        _log.warning(
            f"{name} asks for the backend {space.asked_backends[0]}, but this study runs on {keras.config.backend()}. "
            f"To change that, start another study with --backend {space.asked_backends[0]}."
        )
    if space.asked_gpus and slot.gpu is None:
        os.environ[VISIBLE] = space.asked_gpus[-1]  # no other choice was made
    elif space.asked_gpus:
        _log.warning(f"{name} sets {VISIBLE}, which has no effect here. Choose GPUs with --gpus.")
