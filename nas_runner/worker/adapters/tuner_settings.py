"""Put a KerasTuner script's tuner into the runner's options, and warn of what does not carry over."""

import logging

from nas_runner.compat.script_searches import Arguments, TunerCalls, hyperband_configurations
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Script

_SAMPLERS = {
    "RandomSearchOracle": "random",
    "HyperbandOracle": "random",
    "BayesianOptimizationOracle": "tpe",
    "GridSearchOracle": "brute-force",
}
_CALLED_OR_NOT_NEEDED = {"__init__", "run_trial", "search", "save_model", "load_model"}
_log = logging.getLogger("nas_runner")


def oracle_of(calls: TunerCalls) -> str | None:
    return None if calls.tuner is None else type(calls.tuner.oracle).__name__


def check_tuner(calls: TunerCalls) -> None:
    if calls.tuner is None:
        return
    if oracle_of(calls) not in _SAMPLERS:
        raise UsageError(f"The oracle {oracle_of(calls)} is not supported. Use one of: {', '.join(_SAMPLERS)}.")
    if calls.tuner.distribution_strategy is not None:
        raise UsageError("The tuner's argument 'distribution_strategy' is not supported. Use --gpus, a trial on each.")


def described(calls: TunerCalls, epochs: object) -> Script:
    """`epochs` is what each call of `fit` is known to get."""
    options: Arguments = {"epochs": epochs}
    has_data = bool(calls.search_positional or calls.search_keywords or calls.stack)
    if calls.tuner is None:
        return Script(options, {}, [], has_data)
    oracle, kind = calls.tuner.oracle, str(oracle_of(calls))
    options |= {
        "metric": "value" if oracle.objective.name == "default_objective" else oracle.objective.name,
        "direction": f"{oracle.objective.direction}imize",
        "trials": oracle.max_trials,
        "seed": calls.seed,
        "sampler": _SAMPLERS[kind],
        "pruner": "none",
    }
    if kind == "HyperbandOracle":
        options |= {"pruner": "hyperband", "epochs": oracle.max_epochs, "trials": hyperband_configurations(oracle)}
    for warning in _differences(calls):
        _log.warning(warning)
    return Script(options, {}, [], has_data, has_no_limit=options["trials"] is None)


def _differences(calls: TunerCalls) -> list[str]:
    tuner, oracle, kind = calls.tuner, calls.tuner.oracle, oracle_of(calls)
    found = []
    if kind == "BayesianOptimizationOracle":
        found.append("BayesianOptimization runs as Optuna's TPE, so num_initial_points, alpha and beta have no effect.")
    if kind == "HyperbandOracle" and oracle.factor != 3:
        found.append("Hyperband's factor sets the number of trials, but its pruner keeps one in three at each rung.")
    if oracle.max_retries_per_trial:
        found.append("max_retries_per_trial has no effect: a trial that fails is not tried again.")
    if oracle.max_consecutive_failed_trials not in (None, 3):
        found.append("max_consecutive_failed_trials has no effect: a search stops by its own count of failures.")
    if not oracle.allow_new_entries:
        found.append("allow_new_entries=False has no effect: a hyperparameter that was not listed is accepted.")
    if calls.has_earlier_trials:
        found.append(f"The trials in {tuner.directory}/{tuner.project_name} are left alone, and are not taken over.")
    classes = type(tuner).__mro__
    stock = {name for each in classes if each.__module__.startswith("keras_tuner") for name in vars(each)}
    own = {name for each in classes[:-1] if not each.__module__.startswith("keras_tuner") for name in vars(each)}
    if unused := sorted(name for name in own & stock - _CALLED_OR_NOT_NEEDED if not name.startswith("__")):
        found.append(f"These methods of {type(tuner).__name__} are not called here: {', '.join(unused)}.")
    return found
