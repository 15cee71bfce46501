"""Print one trial for people: as `show --trial` finds it, or as `debug` has run it."""

import math
import textwrap

from rich.console import Console

from nas_runner.api.results import Debugged, Trial
from nas_runner.views.study_words import trained_how
from nas_runner.views.words import from_one, number, parameters, print_table, printable, time_shares

_EPOCHS_SHOWN = 15


def print_trial(console: Console, trial: Trial) -> None:
    score = "" if trial["value"] is None else f", {trial['metric'] or 'value'} {number(trial['value'])}"
    console.print(printable(f"Trial {trial['trial']} of {trial['study']}: {trial['ending']}{score}"), style="bold")
    seconds = trial["phase_seconds"] or {}
    facts = {
        "Reason": trial["reason"],
        # In full, so that they can be typed again.
        "Parameters": ", ".join(f"{name}={value}" for name, value in trial["params"].items()) or None,
        "Seed": trial["seed"],
        "Continues trial": trial["parent_trial"],
        "Model": trial["measures"] and parameters(trial["measures"]),
        "Trained": trial["trainer"] and trained_how(trial["trainer"], trial["trainer_reason"]),
        "At its best epoch": trial["metrics"]
        and parameters({"epoch": from_one(trial["best_epoch"]), **trial["metrics"]}),
        "Time": time_shares(seconds) if sum(seconds.values()) else None,
        "Peak memory": trial["peak_memory_mb"] and f"{trial['peak_memory_mb']:,.0f} MB",
    }
    for label, fact in facts.items():
        if fact is not None:
            console.print(printable(f"{label}: {fact}"))
    _print_curve(console, trial)
    # The log holds the traceback too.
    tail = [line for line in (trial["log_tail"] or "").splitlines() if line not in (trial["traceback"] or "")]
    for label, text in (
        ("Traceback", trial["traceback"]),
        (f"The end of {trial['log'] or 'its log'}", "\n".join(tail)),
    ):
        if text:
            console.print(printable(f"\n{label}:\n{textwrap.indent(text, '  ')}"))
    if trial["debug"]:
        console.print(printable(f"\nTo run it again in this terminal:\n  {trial['debug']}"))


def print_debugged(console: Console, trial: Debugged) -> None:
    outcome = trial["reason"] if trial["value"] is None else f"{trial['metric']} {number(trial['value'])}"
    searched = "" if trial["searched_value"] is None else f" In the search it had {number(trial['searched_value'])}."
    console.print(printable(f"Trial {trial['trial']} {trial['ending']}: {outcome}.{searched} Nothing was stored."))


def _print_curve(console: Console, trial: Trial) -> None:
    curve = trial["curve"]
    if not curve:
        return
    step, is_wanted = math.ceil(len(curve) / _EPOCHS_SHOWN), (trial["best_epoch"], curve[-1]["epoch"])
    shown = [dict(own) for place, own in enumerate(curve) if place % step == 0 or own["epoch"] in is_wanted]
    for own in shown:
        own["epoch"] = own.pop("fold_epoch", own["epoch"]) + 1
        if "fold" in own:
            own["fold"] += 1
    names = [name for name in dict.fromkeys(["fold", "epoch", *shown[-1]]) if name in shown[-1]]
    console.print()
    print_table(console, names, [[own.get(name) for name in names] for own in shown])
