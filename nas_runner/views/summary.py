"""What the terminal and the report both say of a study."""

from collections import defaultdict
from typing import Any

from nas_runner.views.words import command

Document = dict[str, Any]


def objective_names(study: Document) -> list[str]:
    return [entry["metric"] or "value" for entry in study["objectives"]]


def counts_text(study: Document) -> str:
    trials = study["trials"]
    states = ("complete", "pruned", "infeasible", "failed", "running", "waiting")
    counts = ", ".join(f"{trials[state]} {state}" for state in states if trials[state])
    return f"{progress_text(study)} trials" + f" ({counts})" * bool(counts)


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


def progress_text(study: Document) -> str:
    trials = study["trials"]
    return f"{trials['finished']}/{trials['total']}" if trials["total"] else str(trials["finished"])
