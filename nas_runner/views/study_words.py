"""What the terminal and the report both say of a study."""

from collections import defaultdict

from nas_runner.documents import FailedTrial, Study, StudyHeading
from nas_runner.views.words import command


def objective_names(study: Study) -> list[str]:
    return [entry["metric"] or "value" for entry in study["objectives"]]


def counts_text(study: Study) -> str:
    states = {state: count for state, count in study["trials"].items() if state not in ("total", "finished")}
    counts = ", ".join(f"{count} {state}" for state, count in states.items() if count)
    return f"{progress_text(study)} trials ({counts})" if counts else f"{progress_text(study)} trials"


def failure_groups(failures: list[FailedTrial]) -> list[list[FailedTrial]]:
    """Group failures that differ only in their numbers, the commonest kind first."""
    groups: dict[object, list[FailedTrial]] = defaultdict(list)
    for failure in failures:
        reason = str(failure["reason"]).translate(dict.fromkeys(b"0123456789"))
        groups[failure["ending"], failure["phase"], reason].append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def next_commands(study: Study) -> dict[str, str]:
    """Offer the commands that make sense next, each by its purpose."""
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


def progress_text(study: StudyHeading) -> str:
    trials = study["trials"]
    return f"{trials['finished']}/{trials['total']}" if trials["total"] else str(trials["finished"])
