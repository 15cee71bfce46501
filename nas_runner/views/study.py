"""Print studies for people: `list`, `show` and a search's closing summary."""

import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from nas_runner.views.diagnosis import paragraph, print_health
from nas_runner.views.words import command, duration, number, parameters, printable

_FAILURE_KINDS_SHOWN = 10

Document = dict[str, Any]


def print_list(console: Console, studies: list[Document]) -> None:
    if not studies:
        console.print("There are no studies yet. Start one with `nas-runner search`.")
        return
    rows = [
        [
            s["study"],
            Path(s["space"] or "-").name,
            _count(s),
            s["trials"]["failed"],
            s["metric"],
            s["best"] and s["best"]["value"],
        ]
        for s in studies
    ]
    _print_table(console, ["study", "space", "trials", "failed", "metric", "best"], rows)


def print_closing(console: Console, study: Document) -> None:
    _print_heading(console, study)
    _print_best(console, study)
    _print_front(console, study)
    _print_winner(console, study)
    _print_time(console, study)
    print_health(console, study["health"])
    _print_cautions(console, study)
    _print_next_commands(console, study)


def print_retraining(console: Console, study: Document) -> None:
    retrained = study["retrained"]
    if rerun := [entry for entry in retrained["candidates"] if entry["reruns"]]:
        rows = [[e["trial"], e["value"], e["mean"], ", ".join(map(number, e["reruns"]))] for e in rerun]
        _print_table(console, ["trial", f"{retrained['metric']} in the search", "mean of reruns", "reruns"], rows)
    _print_winner(console, study)
    console.print(f"Next:\n  {command('export', study['study'], study['storage'], '-o', 'best.keras')}")


def print_scores(console: Console, result: Document) -> None:
    rows = [[name, value, result["baseline"][name]] for name, value in result["scores"].items()]
    _print_table(console, [f"on {result['rows']:,} rows", "the model", f"baseline ({result['baseline_is']})"], rows)


def objective_names(study: Document) -> list[str]:
    return [entry["metric"] or "value" for entry in study["objectives"]]


def counts_text(study: Document) -> str:
    trials = study["trials"] | {"pruned": study["trials"]["pruned"] - study["trials"]["infeasible"]}
    states = ("complete", "pruned", "infeasible", "failed", "running", "waiting")
    counts = ", ".join(f"{trials[state]} {state}" for state in states if trials[state])
    return f"{_count(study)} trials" + f" ({counts})" * bool(counts)


def failure_groups(failures: list[Document]) -> list[list[Document]]:
    """Those that differ only in their numbers are one kind. The commonest comes first."""
    groups: dict[tuple[str, str, str], list[Document]] = defaultdict(list)
    for failure in failures:
        reason = str(failure["reason"]).translate(dict.fromkeys(b"0123456789"))
        groups[failure["ending"], failure["phase"], reason].append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def next_commands(study: Document) -> dict[str, str]:
    """Each by its purpose."""
    name, storage, trials = study["study"], study["storage"], study["trials"]
    ours, unfinished = bool(study["settings"]), trials["waiting"] or trials["finished"] < (trials["total"] or 0)
    offers = (
        ("finish the search", ours and unfinished and not trials["running"], ["resume"]),
        ("see the evidence", study["health"]["findings"], ["diagnose"]),
        ("see the failures", trials["failed"], ["show"]),
        ("settle and train the winner", ours and study["best"] and not study["retrained"], ["retrain"]),
        ("get the model", ours and study["best"], ["export", "-o", "best.keras"]),
    )
    return {purpose: command(verb, name, storage, *options) for purpose, due, (verb, *options) in offers if due}


def print_study(console: Console, study: Document) -> None:
    _print_heading(console, study)
    _print_best(console, study)
    if study["top"]:
        console.print()
        names = ["trial", "value", "best_epoch", "epochs", "parameters", "epoch_seconds", "trainer"]
        headings = [
            "trial",
            study["metric"] or "value",
            "best epoch",
            "epochs",
            "weights",
            "s/epoch",
            "trainer",
        ]
        _print_table(console, headings, [[trial[name] for name in names] for trial in study["top"]])
    _print_front(console, study)
    _print_winner(console, study)
    console.print()
    for entry in study["trainers"]:
        how = (
            "through compiled epochs"
            if entry["trainer"] == "compiled"
            else f"through Model.fit, since {entry['reason']}"
        )
        console.print(printable(f"{entry['trials']} trained {how}."))
    _print_time(console, study)
    print_health(console, study["health"])
    _print_cautions(console, study)
    _print_failures(console, study["failures"])
    if study["folder"]:
        console.print(printable(f"\nLogs, models and data: {study['folder']}"))


def print_cache(console: Console, entries: list[Document]) -> None:
    if not entries:
        console.print("Nothing is cached. A study loads its data again when it is resumed.")
        return
    rows = [[entry["study"], entry["holds"], f"{entry['rows']:,}", f"{entry['bytes'] / 1e6:,.1f}"] for entry in entries]
    _print_table(console, ["study", "holds", "rows", "MB"], rows)


def print_export(console: Console, export: Document) -> None:
    how = f"retrained{f' as an ensemble of {members}' if (members := export['members']) > 1 else ''}; in the search, "
    score = how * export["retrained"] + f"{export['metric']} {number(export['value'])}"
    console.print(printable(f"Wrote {export['path']}: trial {export['trial']}, {score}."))
    if export["classes"]:
        console.print(printable(f"Its classes are numbered from 0 in this order: {list(export['classes'])}"))


def _count(study: Document) -> str:
    trials = study["trials"]
    return f"{trials['finished']}/{trials['total']}" if trials["total"] else str(trials["finished"])


def _print_heading(console: Console, study: Document) -> None:
    console.print(printable(f"Study {study['study']}: {counts_text(study)}"), style="bold")


def _print_front(console: Console, study: Document) -> None:
    if study["pareto_front"]:
        console.print("\nThe Pareto front, from which `export --trial` picks:")
        names = objective_names(study)
        rows = [[trial["trial"], *trial["values"], parameters(trial["params"])] for trial in study["pareto_front"]]
        _print_table(console, ["trial", *names, "choices"], rows)


def _print_winner(console: Console, study: Document) -> None:
    if retrained := study["retrained"]:
        models = f"{retrained['members']} model{'s' * (retrained['members'] > 1)} of {retrained['epochs']} epochs"
        scores = ", ".join(map(number, retrained["values"]))
        outcome = "on all the data" if retrained["all_data"] else f"with {retrained['metric']} {scores}"
        console.print(printable(f"Retrained: trial {retrained['trial']}, {models}, {outcome}."))
    if study["test"]:
        console.print("The winner, on the test data:")
        print_scores(console, study["test"])


def _print_cautions(console: Console, study: Document) -> None:
    for caution in study["cautions"]:
        paragraph(console, f"Warning: {caution}", "")


def _print_best(console: Console, study: Document) -> None:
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


def _print_time(console: Console, study: Document) -> None:
    total = sum(study["phase_seconds"].values())
    if total:
        phases = sorted(study["phase_seconds"].items(), key=lambda entry: -entry[1])
        shares = ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in phases if seconds / total >= 0.01)
        console.print(f"Time in trials: {duration(total)} ({shares})")


def _print_failures(console: Console, failures: list[Document]) -> None:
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


def _print_next_commands(console: Console, study: Document) -> None:
    page = command("report", study["study"], study["storage"], "-o", "report.html")
    commands = [*next_commands(study).values(), page, command("dashboard", None, study["storage"])]
    console.print("Next:\n" + textwrap.indent("\n".join(commands), "  "))


def _print_table(console: Console, headings: list[str], rows: list[list[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(number, row))
    console.print(table, soft_wrap=False)
