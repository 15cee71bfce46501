"""Score what a KerasTuner script's `fit` or `run_trial` returned, as KerasTuner does."""

import math
import statistics
from dataclasses import dataclass

import keras

from nas_runner.jobs.protocol import Best, Ending, Finished
from nas_runner.worker.adapters.own_fit import OwnFit
from nas_runner.worker.adapters.scripts import scored
from nas_runner.worker.fit.metrics import mean_metrics
from nas_runner.worker.session import Session


@dataclass(frozen=True)
class _Execution:
    best: Best
    model: keras.Model | None


def finish_with(result: object, session: Session, fit: OwnFit, built: keras.Model | None) -> Finished:
    """The score is the mean over the executions, and the kept model is that of the best one."""
    last_model = fit.model or built
    results = result if isinstance(result, list) else [result]
    executions = [_execution(each, session, fit, last_model) for each in results]
    sign = -1 if session.task.objective.maximize else 1
    leader = min(executions, key=lambda execution: sign * execution.best.value)
    bests = [execution.best for execution in executions]
    mean = Best(leader.best.epoch, statistics.fmean(best.value for best in bests), mean_metrics(bests))
    if fit.model is None and isinstance(built, keras.Model) and built.built:
        session.admit(built, None)  # it was trained by hand
    model = leader.model if isinstance(leader.model, keras.Model) and leader.model.built else None
    return session.finish(model, fit.ending or (fit.recorders[-1].ending if fit.recorders else Ending.COMPLETED), mean)


def _execution(result: object, session: Session, fit: OwnFit, model: keras.Model | None) -> _Execution:
    if isinstance(result, keras.callbacks.History):
        for recorder in reversed(fit.recorders):
            if recorder.model.history is result and recorder.best:
                recorder.restore_best(recorder.model)
                return _Execution(recorder.best, recorder.model)
        epochs = zip(*result.history.values(), strict=False)
        result = best_of([dict(zip(result.history, values, strict=True)) for values in epochs], session)
    return _Execution(scored(session.with_sum(result) if isinstance(result, dict) else result, session, model), model)


def best_of(epochs: list[dict[str, float]], session: Session) -> dict[str, float]:
    objective = session.task.objective
    sign = -1 if objective.maximize else 1
    return min(map(session.with_sum, epochs), key=lambda logs: sign * logs.get(objective.metric, math.nan), default={})
