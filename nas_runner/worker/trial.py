"""Run one trial: load the space, start TensorFlow afresh, and hand over to the space's adapter."""

from contextlib import nullcontext

from nas_runner.compat.keras_hooks import around_model_loading
from nas_runner.protocol import Finished, Flush, TrialTask
from nas_runner.worker import runtime
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.measure.sensors import Sensors
from nas_runner.worker.session import Session


def run_trial(task: TrialTask, supervisor: SupervisorConnection) -> Finished:
    with around_model_loading(lambda: supervisor.marked("load model")) if task.profiled else nullcontext():
        space = load_space(task.space)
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
