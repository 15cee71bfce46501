"""A study as one HTML page that needs no network."""

import re
import warnings
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import optuna
from markupsafe import Markup, escape
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from nas_runner.settings.checks import flag
from nas_runner.settings.settings import FROM_SCRIPT, Settings
from nas_runner.store import tables
from nas_runner.store.ranking import pareto_front
from nas_runner.store.study import Row, StoredStudy
from nas_runner.utils.files import output_file
from nas_runner.utils.json_text import strict_json
from nas_runner.views import figures
from nas_runner.views.diagnosis import VERDICTS, heading
from nas_runner.views.summary import counts_text, failure_groups, next_commands, objective_names
from nas_runner.views.words import command, duration, number, parameters, printable

_OTHER_CURVES = 40
_FEWEST_FOR_IMPORTANCE = 5  # different scores


def write_report(stored: StoredStudy, study: dict[str, Any], output: Path) -> None:
    """`study` is what `show` gives."""
    trials, values = stored.rows(tables.trials), stored.optuna.values()
    rows = {row["trial"]: row for row in trials}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nas_runner.views", "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"number": number, "duration": duration, "parameters": parameters, "printable": printable}
    environment.filters["prose"] = _with_code
    environment.policies["json.dumps_function"] = lambda document, **_: strict_json(document)
    page = environment.get_template("report.html").render(
        study=study,
        names=objective_names(study),
        counts=counts_text(study),
        verdict=VERDICTS[study["health"]["verdict"]][0],
        heading=heading,
        commands=next_commands(study),
        figures={name: figure for name, figure in _figures(stored, study, trials, values).items() if figure},
        architecture=rows.get(study["best"]["trial"], {}).get("architecture") if study["best"] else None,
        failures=failure_groups(study["failures"]),
        trials=[
            _table_row(stored, outcome, rows.get(outcome["number"], {}), values) for outcome in stored.optuna.outcomes()
        ],
        repeat=_repeating_command(study),
        plotly=(resources.files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )
    with output_file(output) as draft:
        draft.write_text(page, "utf-8", "replace")


def _with_code(text: str) -> Markup:
    """Commands and flags are set apart, so that no line breaks inside them."""
    return Markup(re.sub(r"`([^`]+)`|(?<![\w-])(--[a-z-]+)", r"<code>\1\2</code>", str(escape(text))))


def _figures(
    stored: StoredStudy, study: dict[str, Any], trials: list[Row], values: dict[int, list[float]]
) -> dict[str, Any]:
    health, readings = study["health"], stored.rows(tables.readings)
    names, params = objective_names(study), {row["trial"]: row["params"] for row in trials}
    leaders = [entry["trial"] for entry in study["top"]]
    shown = {*leaders, *(row["trial"] for row in trials[:: 1 + len(trials) // _OTHER_CURVES])}
    epochs = stored.rows(tables.epochs, ["step_seconds"], trial=shown)
    logged = {name for row in epochs for name in row["metrics"]}
    pairs, directions = values, stored.directions
    if not names[1:]:  # then the score is set against the size
        sizes = {row["trial"]: row["parameters"] for row in trials}
        pairs = {n: [*own, sizes[n]] for n, own in values.items() if sizes.get(n)}
        directions = [*directions, "minimize"]
    return {
        "pace": figures.pace_figure(trials, readings, health["findings"], health["remedies"]),
        "phases": figures.phase_figure(study["phase_seconds"]),
        "memory": figures.memory_figure(trials),
        "gpu": figures.gpu_figure(readings),
        "curves": figures.curves_figure(
            epochs, next((n for n in (*names, "val_loss") if n in logged), "loss"), leaders
        ),
        "history": figures.history_figure(values, names[0], directions[0], params),
        "importance": figures.importance_figure(
            _importances(stored) if len({own[0] for own in values.values()}) >= _FEWEST_FOR_IMPORTANCE else {}
        ),
        "pareto": figures.pareto_figure(pairs, pareto_front(pairs, directions), [*names, "parameters"], params),
    }


def _importances(stored: StoredStudy) -> dict[str, float]:
    study, sign = (
        optuna.load_study(study_name=stored.name, storage=stored.storage),
        -1 if stored.directions[0] == "maximize" else 1,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return get_param_importances(
                study, evaluator=PedAnovaImportanceEvaluator(), target=lambda trial: sign * trial.values[0]
            )
        except (ValueError, RuntimeError, AssertionError, ZeroDivisionError):  # as for a space that was edited
            return {}


def _table_row(stored: StoredStudy, outcome: Row, row: Row, values: dict[int, list[float]]) -> dict[str, Any]:
    own, measures = values.get(outcome["number"], [None] * len(stored.directions)), row.get("measures") or {}
    figures_of_it = [row.get("epochs"), row.get("epoch_seconds"), row.get("parameters"), measures.get("latency_ms")]
    return {
        "number": outcome["number"],
        "ending": row.get("ending") or outcome["state"].lower(),
        "numbers": [*own, *figures_of_it, row.get("peak_memory_mb")],
        "params": stored.params(outcome["number"]) if row.get("params") is None else row["params"],
    }


def _repeating_command(study: dict[str, Any]) -> str | None:
    if not (settings := study["settings"]):
        return None
    usual, words = asdict(Settings("", seed=-1)), []
    for name, value in (settings | {"space": ""}).items():
        if value != usual[name] and value not in (None, FROM_SCRIPT):
            for entry in value if isinstance(value, list) else [value]:
                words += [flag(name)] if entry is True else [f"{flag(name)}={entry}"]
    return command("search", settings["space"], study["storage"], f"--study={study['study']}-again", *words)
