"""An Optuna objective, which loads its data and fits its models by itself: in a script, or pickled."""

import io
import logging
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import optuna

from nas_runner.compat.optuna_studies import constraints_func_of, enqueued_params
from nas_runner.compat.script_searches import SCRIPT_SEARCH, OptunaCalls, recording_optuna
from nas_runner.jobs.protocol import MEASURES, Ending, Finished, Script
from nas_runner.worker.adapters.base import SpaceAdapter
from nas_runner.worker.adapters.own_fit import OwnFit
from nas_runner.worker.adapters.scripts import (
    callable_as_it_stands,
    find_entry,
    goes_on_after,
    is_the_entry,
    runs_as_main,
    scored,
    warn_of_other_searches,
)
from nas_runner.worker.session import Session

_log = logging.getLogger("nas_runner")


class OptunaScript(SpaceAdapter):
    def run_trial(self, session: Session) -> Finished:
        """Call the objective. The model is the last that it fitted, as it left it."""
        fit = OwnFit(session, None)
        with fit.in_place_of_keras():
            result = self._objective(session.trial)
        best = scored(result, session, fit.model)
        if self._constraints_func:
            trial = session.trial
            finished = optuna.trial.create_trial(
                params=trial.params,
                distributions=trial.distributions,
                user_attrs=trial.user_attrs,
                values=[best.metrics[name] for name in session.task.metrics if name not in MEASURES] or [best.value],
            )
            finished.number = trial.number
            for index, value in enumerate(self._constraints_func(finished)):
                trial.set_constraint(str(index), value)
        return session.finish(fit.model, Ending.COMPLETED, best)

    def describe_search(self) -> Script:
        calls, study = self._calls, self._calls.study
        if study is None:
            return Script({}, {}, [], has_data=True)
        warn_of_other_searches(self.source, calls.stack)
        if calls.optimize.get("callbacks"):
            _log.warning(
                "The callbacks of study.optimize run only when the search has ended, so they cannot stop it. "
                "nas_runner.optimize runs them after each trial."
            )
        trials, jobs = calls.optimize.get("n_trials"), calls.optimize.get("n_jobs", -1)
        options: dict[str, object] = {
            "metric": study.metric_names,
            "trials": trials and trials + sum(trial.state.is_finished() for trial in study.trials),
            "timeout": calls.optimize.get("timeout"),
            "workers": jobs if jobs > 0 else None,
        }
        if calls.create_study is not None:
            options["direction"] = [direction.name.lower() for direction in study.directions]
        arguments, tools = calls.create_study or {}, {"pruner": _pickled(study.pruner)}
        if isinstance(study.sampler, optuna.samplers.BruteForceSampler):
            options["sampler"] = "brute-force"
        elif arguments.get("sampler"):
            tools["sampler"] = _pickled(study.sampler, leave_out=self._constraints_func)
        is_finite = isinstance(study.sampler, optuna.samplers.BruteForceSampler | optuna.samplers.GridSampler)
        return Script(
            options,
            tools,
            enqueued_params(study),
            has_data=True,
            has_storage=bool(arguments.get("storage")),
            has_no_limit=is_finite and not trials,
            goes_on=goes_on_after(self.source, calls.stack) or bool(calls.optimize.get("callbacks")),
            prepared=_pickled((study.user_attrs, study.trials)),
        )

    @property
    def _constraints_func(self) -> Callable[[optuna.trial.FrozenTrial], Sequence[float]] | None:
        """The sampler's, which is called here since the supervisor runs none of the script's code."""
        study = self._calls.study
        return constraints_func_of(study.sampler) if study else None

    def _load(self) -> None:
        self._calls = calls = OptunaCalls()
        with recording_optuna(calls) if SCRIPT_SEARCH.is_on() else nullcontext():
            self._import_file(as_main=runs_as_main(self.source))
        self._objective = find_entry(self.source, self.module, calls.objective)
        if calls.objective is not None and not is_the_entry(calls.objective, self.source.entry or ""):
            calls.study = None  # it is another objective's, whose direction need not be this one's


class PickledObjective(OptunaScript):
    def _load(self) -> None:
        self._calls = OptunaCalls()
        sys.path.insert(0, str(Path.cwd()))  # for the modules that the pickle names
        self._objective = callable_as_it_stands(pickle.loads(self.source.path.read_bytes()), self.source)


def _pickled(tool: object, leave_out: object = None) -> bytes:
    """Pickle a sampler or a pruner, or give nothing. The supervisor then says so, unless a flag overrides it."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> str | None:
            return "left out" if part is leave_out and part is not None else None

    content = io.BytesIO()
    try:
        Pickler(content).dump(tool)
        return content.getvalue()
    except (pickle.PicklingError, AttributeError, TypeError):
        return b""
