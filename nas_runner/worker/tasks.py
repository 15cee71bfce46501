"""Hand each kind of task to the code that does it."""

from nas_runner.compat.runtimes import RUNTIME_STATE
from nas_runner.compat.script_searches import SCRIPT_SEARCH
from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.protocol import (
    DataTask,
    Ending,
    ExportTask,
    Finished,
    GpuTask,
    PredictTask,
    RestOfScriptTask,
    ScalingTask,
    ScriptTask,
    TrialTask,
)
from nas_runner.worker import load_data, own_scaling, rest_of_script, runtime, serving, trial
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.formats import exporting
from nas_runner.worker.pipelines import caching


def do(job: Job, supervisor: SupervisorConnection) -> Finished:
    task = job.task
    runtime.begin(job, job.slot.threads if isinstance(task, TrialTask) else None)
    match task:
        case TrialTask():
            RUNTIME_STATE.is_on()  # for its warning, which the template cannot send
            with caching.using(task.cache, supervisor):
                return trial.run_trial(task, supervisor, job.slot)
        case DataTask():
            with caching.using(task.cache, supervisor):
                load_data.load_data(task, supervisor)
        case ScriptTask():
            SCRIPT_SEARCH.is_on()  # likewise
            supervisor.send(load_space(task.space).describe_search())
        case ScalingTask():
            own_scaling.look_at_models(task, load_space(task.space), supervisor)
        case ExportTask():
            exporting.export(task, supervisor)
        case RestOfScriptTask():
            rest_of_script.run(task, supervisor)
        case PredictTask():
            serving.predict(task, supervisor)
        case GpuTask():
            runtime.require_gpu()
    return Finished(Ending.COMPLETED)
