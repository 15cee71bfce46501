"""Write a study as one HTML page that needs no network."""

import re
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup, escape
from optuna.trial import TrialState

from nas_runner.answer.current import answer_of, before_retraining
from nas_runner.answer.scoring import validation_scores
from nas_runner.api.results import Scores, Study
from nas_runner.diagnosis.detectors.finding import details
from nas_runner.errors import SearchError, UsageError
from nas_runner.options.defaults import AUTO, FROM_SCRIPT
from nas_runner.options.option import flag, options_of
from nas_runner.options.table import SearchOptions
from nas_runner.store.ranking import Values
from nas_runner.store.rows import ReadingRow, TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import output_file
from nas_runner.utils.json_text import strict_json
from nas_runner.views import figures, search_figures, speed_figures
from nas_runner.views.architectures import pictures_of
from nas_runner.views.diagnosis import VERDICTS, closing_notes, heading
from nas_runner.views.score_figures import score_figures
from nas_runner.views.score_tables import example_title, losing_targets, member_table, score_tables
from nas_runner.views.study_words import (
    EPOCHS_OF_FOLDS,
    answer_sentence,
    counts_text,
    ensemble_sentences,
    failure_groups,
    next_commands,
    objective_names,
)
from nas_runner.views.summary import params_of
from nas_runner.views.words import command, duration, number, parameters, printable

_LEADERS_DRAWN = 3


def write_report(stored: StoredStudy, study: Study, output: Path, *, trust_code: bool = False) -> None:
    scores, scored_how = _scores_to_show(stored, trust_code)
    trials, values = stored.rows(TrialRow), stored.optuna.values()
    rows = {row.trial: row for row in trials}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nas_runner.views", "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"number": number, "duration": duration, "parameters": parameters, "printable": printable}
    environment.filters["prose"] = _with_code
    environment.policies["json.dumps_function"] = lambda document, **_: strict_json(document)
    pairs, front, names = search_figures.trade_offs(stored, trials, values, objective_names(study))
    leaders = list(dict.fromkeys([*(entry["trial"] for entry in study["top"][:_LEADERS_DRAWN]), *front]))
    pictures = [
        (number, dict(zip(names, pairs.get(number, values[number]), strict=False)), number in front, picture)
        for number, picture in (pictures_of(stored, leaders) if stored.key else {}).items()
    ]
    drawn = _figures(stored, study, trials, values) | (score_figures(scores) if scores else {})
    by_parameter = search_figures.parameter_figures(stored, values, names[0])
    drawn |= {f"parameter-{place}": figure for place, figure in enumerate(by_parameter.values())}
    lost = losing_targets(scores) if scores and "by_target" in scores else set()
    page = environment.get_template("report.html").render(
        study=study,
        names=objective_names(study),
        counts=counts_text(study),
        answer=answer_sentence(study),
        parameter_names=[*by_parameter],
        ensemble=ensemble_sentences(study),
        members=study["ensemble"] and member_table(study["ensemble"]),
        score_tables=list(score_tables(scores)) if scores else [],
        verdict=VERDICTS[study["health"]["verdict"]][0],
        heading=heading,
        details=details,
        closing_notes=closing_notes,
        commands=next_commands(study),
        scored_how=scored_how,
        scores_verdict=scores and scores.get("verdict"),
        examples=[(example_title(own), own["target"] in lost) for own in scores.get("examples", [])] if scores else [],
        figures={name: figure for name, figure in drawn.items() if figure},
        architecture=stored.trial_row(study["best"]["trial"]).architecture if study["best"] else None,
        pictures=pictures,
        epochs_of_folds=EPOCHS_OF_FOLDS,
        failures=failure_groups(study["failures"]),
        trials=[
            _table_row(stored, rows.get(number, TrialRow(number)), state, values)
            for number, state in stored.optuna.states().items()
        ],
        repeat=_repeating_command(stored),
        plotly=(resources.files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )
    with output_file(output) as draft:
        draft.write_text(page, "utf-8", "replace")


def _scores_to_show(stored: StoredStudy, trust_code: bool) -> tuple[Scores | None, str]:
    answer = answer_of(stored)
    if answer is None:
        return None, ""
    if answer.test:
        return answer.test, "The study's answer, on the test data."
    subject, caveat = "The study's answer", "It was picked for doing well on them, so these scores are optimistic."
    if answer.later_data or (answer.retrained and answer.retrained["all_data"]):
        answer, subject = (
            before_retraining(stored, answer),
            "The search's model before it was retrained",
        )
    try:
        scores = validation_scores(stored, answer, trust_code=trust_code)
    except (UsageError, SearchError) as error:
        return None, f"There are no scores to show. {error}"
    is_one_fold = stored.settings.folds and stored.problem.output_shape
    return scores, f"{subject}, on the rows that {'the latest fold' if is_one_fold else 'it'} held out. {caveat}"


def _with_code(text: str) -> Markup:
    """Set commands and flags apart, so that no line breaks inside them."""
    return Markup(re.sub(r"`([^`]+)`|(?<![\w-])(--[a-z-]+)", r"<code>\1\2</code>", str(escape(text))))


def _figures(
    stored: StoredStudy, study: Study, trials: list[TrialRow], values: dict[int, list[float]]
) -> dict[str, figures.Figure | None]:
    health, readings = study["health"], stored.rows(ReadingRow)
    names, params = objective_names(study), {row.trial: row.params or {} for row in trials}
    return {
        "pace": speed_figures.pace_figure(trials, readings, health["findings"], health["remedies"]),
        "phases": speed_figures.phase_figure(study["phase_seconds"]),
        "memory": speed_figures.memory_figure(trials),
        "gpu": speed_figures.gpu_figure(readings),
        "curves": search_figures.curves_figure(stored, trials),
        "history": search_figures.history_figure(values, names[0], stored.directions[0], params),
        "importance": search_figures.choices_figure(stored),
        "pareto": search_figures.front_figure(stored, trials, values, names),
    }


def _table_row(stored: StoredStudy, row: TrialRow, state: TrialState, values: Values) -> dict[str, object]:
    own = values[row.trial] if row.trial in values else [None] * len(stored.directions)
    latency = (row.measures or {}).get("latency_ms")
    return {
        "number": row.trial,
        "ending": row.ending or state.name.lower(),
        "numbers": [*own, row.epochs, row.epoch_seconds, row.parameters, latency, row.peak_memory_mb],
        "params": params_of(stored, row),
    }


def _repeating_command(stored: StoredStudy) -> str | None:
    if stored.key is None:
        return None
    settings, usual, words = stored.settings, SearchOptions(seed=-1), []
    for name in options_of(SearchOptions):
        value = getattr(settings, name)
        if value not in (getattr(usual, name), None, FROM_SCRIPT):
            value = ",".join(map(str, value)) if name == "quantiles" else value
            for entry in value if isinstance(value, tuple) else [value]:
                words.append(flag(name) if entry is True else f"{flag(name)}={entry}")
    first, *others = settings.families if settings.families and settings.space != AUTO else [settings.space]
    if settings.space == AUTO and not settings.ensemble:
        words.append("--no-ensemble")
    return command("search", first, str(stored.location), *others, f"--study={stored.name}-again", *words)
