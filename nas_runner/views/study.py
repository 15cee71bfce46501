"""Print studies for people: `list`, `show` and a search's closing summary."""

import textwrap
from pathlib import Path

from rich.console import Console

from nas_runner.api.results import CacheEntry, FailedTrial, ListedStudy, Study
from nas_runner.utils.words import counted
from nas_runner.views.diagnosis import paragraph, print_health
from nas_runner.views.models import print_winner
from nas_runner.views.study_words import (
    EPOCHS_OF_FOLDS,
    counts_text,
    failure_groups,
    next_commands,
    objective_names,
    progress_text,
    trained_how,
)
from nas_runner.views.words import command, from_one, number, parameters, print_table, printable

_FAILURE_KINDS_SHOWN = 10


def print_list(console: Console, studies: list[ListedStudy]) -> None:
    if not studies:
        console.print("There are no studies yet. Start one with `nas-runner search --data FILE`.")
        return
    rows = [
        [
            s["study"],
            Path(s["space"] or "-").name,
            progress_text(s),
            s["trials"]["failed"],
            s["metric"],
            s["best"] and s["best"]["value"],
        ]
        for s in studies
    ]
    print_table(console, ["study", "space", "trials", "failed", "metric", "best"], rows)


def print_closing(console: Console, study: Study) -> None:
    _print_heading(console, study)
    _print_best(console, study)
    _print_front(console, study)
    print_winner(console, study)
    _print_advice(console, study)
    _print_commonest_failure(console, study["failures"])
    print_health(console, study["health"])
    _print_warnings(console, study)
    _print_next_commands(console, study)


def print_study(console: Console, study: Study) -> None:
    _print_heading(console, study)
    _print_best(console, study)
    if study["top"]:
        console.print()
        names = ["trial", "value", "best_epoch", "epochs", "parent_trial", "parameters"]
        names = [name for name in names if any(trial.get(name) is not None for trial in study["top"])]
        headings = [{"value": objective_names(study)[0], "parameters": "weights"}.get(name, name) for name in names]
        top = [trial | {"best_epoch": from_one(trial["best_epoch"])} for trial in study["top"]]
        rows = [[*(trial.get(name) for name in names), parameters(trial["params"])] for trial in top]
        print_table(console, [*headings, "params"], rows)
        if study["settings"].get("folds") and any((own["epochs"] or 0) > 1 for own in study["top"]):
            console.print(EPOCHS_OF_FOLDS)
    _print_front(console, study)
    print_winner(console, study)
    console.print()
    _print_advice(console, study)
    for entry in (entry for entry in study["trainers"] if entry["trainer_reason"]):  # which is the slower way
        how = trained_how(entry["trainer"], entry["trainer_reason"])
        console.print(printable(f"{counted(entry['trials'], 'trial')} trained {how}."))
    print_health(console, study["health"])
    _print_warnings(console, study)
    _print_failures(console, study["failures"])
    if study["folder"]:
        console.print(printable(f"\nLogs, models and data: {study['folder']}"))


def print_cache(console: Console, entries: list[CacheEntry]) -> None:
    if not entries:
        console.print("Nothing is cached. A study loads its data again when it is resumed.")
        return
    rows = [[entry["study"], entry["holds"], f"{entry['rows']:,}", f"{entry['size_mb']:,.1f}"] for entry in entries]
    print_table(console, ["study", "holds", "rows", "size_mb"], rows)


def _print_heading(console: Console, study: Study) -> None:
    console.print(printable(f"Study {study['study']}: {counts_text(study)}"), style="bold")


def _print_front(console: Console, study: Study) -> None:
    if study["pareto_front"]:
        console.print("\nThe trials that no other beats on every metric. `export --trial N` gives one:")
        names = objective_names(study)
        rows = [[trial["trial"], *trial["values"], parameters(trial["params"])] for trial in study["pareto_front"]]
        print_table(console, ["trial", *names, "params"], rows)


def _print_warnings(console: Console, study: Study) -> None:
    for warning in study["warnings"]:
        paragraph(console, f"Warning: {warning}", "")


def _print_best(console: Console, study: Study) -> None:
    best = study["best"]
    if best is None:
        console.print("No trial has completed yet.")
        return
    console.print(printable(f"Best: trial {best['trial']}, {study['metric'] or 'value'} {number(best['value'])}"))
    for details in (best["params"], best["metrics"]):
        if details:
            console.print(f"  {parameters(details)}")
    if best["reason"]:
        console.print(printable(f"  Note: {best['reason']}"))


def _print_advice(console: Console, study: Study) -> None:
    if study["advice"]:
        console.print("What the search has learned:")
    for advice in study["advice"]:
        paragraph(console, f"{advice['text']} {advice['next_step']}")


def _print_commonest_failure(console: Console, failures: list[FailedTrial]) -> None:
    if failures:
        last = failure_groups(failures)[0][-1]
        example = f"Trial {last['trial']}: {last['reason'] or 'no reason is on record'}"
        console.print(printable(f"{counted(len(failures), 'trial')} failed. {example}"), style="red")


def _print_failures(console: Console, failures: list[FailedTrial]) -> None:
    groups = failure_groups(failures)
    for group in groups[:_FAILURE_KINDS_SHOWN]:
        last = group[-1]
        others = f" (and {len(group) - 1} more like it)" if len(group) > 1 else ""
        how = f": {last['ending']} in its {last['phase']} phase" if last["ending"] else ", with no reason on record"
        console.print(f"\nTrial {last['trial']} failed{others}{how}", style="red")
        stack = last["traceback"] if last["ending"] == "timed-out" else None
        for text in (last["reason"], parameters(last["params"]), stack, last["log_tail"]):
            if text:
                console.print(textwrap.indent(printable(text), "  "))
    if len(groups) > _FAILURE_KINDS_SHOWN:
        console.print(f"\n{len(groups) - _FAILURE_KINDS_SHOWN} more kinds of failure are listed by --json.")


def _print_next_commands(console: Console, study: Study) -> None:
    page = command("report", study["study"], study["storage"], "-o", "report.html")
    commands = [*next_commands(study).values(), page, command("dashboard", None, study["storage"])]
    console.print("Next:\n" + textwrap.indent("\n".join(commands), "  "))
