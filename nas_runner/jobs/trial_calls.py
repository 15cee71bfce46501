"""Do for a trial's process what it asks of its Optuna trial or study."""

import operator

import optuna

from nas_runner.jobs.protocol import Call, Reply


def answer_call(trial: optuna.Trial, call: Call) -> Reply:
    try:
        found = operator.attrgetter(call.name)(trial)
        return Reply(found if call.arguments is None else found(**call.arguments))
    except optuna.exceptions.UpdateFinishedTrialError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        return Reply(error=error)
