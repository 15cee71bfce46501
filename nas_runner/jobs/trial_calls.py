"""Do for a trial's process what it asks of its Optuna trial or study."""

import operator

import optuna

from nas_runner.jobs.protocol import Call, Reply
from nas_runner.jobs.suggestions import Suggestions


def answer_call(trial: optuna.Trial, call: Call, suggestions: Suggestions) -> Reply:
    try:
        if call.name.startswith("suggest_") and call.arguments:
            return Reply(suggestions.answer(trial, call.name, call.arguments))
        found = operator.attrgetter(call.name)(trial)
        return Reply(found if call.arguments is None else found(**call.arguments))
    except optuna.exceptions.UpdateFinishedTrialError:
        raise
    except (ValueError, TypeError, RuntimeError, optuna.TrialPruned) as error:
        return Reply(error=error)
