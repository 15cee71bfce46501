"""Print a diagnosis for people."""

import textwrap

from rich.console import Console

from nas_runner.api.results import Diagnosis, FindingReport, Remedy, Replay
from nas_runner.diagnosis.detectors.finding import details
from nas_runner.views.words import duration, printable, time_shares

VERDICTS = {
    "healthy": ("Healthy: nothing has slowed down enough to act on.", "green"),
    "degraded": ("Degraded.", "bold red"),
    "insufficient-evidence": ("There is too little evidence for a verdict.", "yellow"),
}
_HEALTH = {
    "healthy": "training has not slowed down.",
    "degraded": "degraded",
    "insufficient-evidence": "it is too early to tell whether training slows down.",
}
_REMEDIES = {
    "replaced-worker": "the worker was replaced",
    "waited": "the search waited",
    "stopped": "the search stopped",
}
_REMEDIES_SHOWN = 8


def print_diagnosis(console: Console, diagnosis: Diagnosis, noun: str = "trial") -> None:
    text, style = VERDICTS[diagnosis["verdict"]]
    console.print(text, style=style)
    for finding in diagnosis["findings"]:
        print_finding(console, finding, noun)
        paragraph(console, f"What to do: {finding['advice']}")
    closing = [*_remedies(diagnosis["remedies"]), *_replay(diagnosis.get("replay")), *closing_notes(diagnosis)]
    if sum((seconds := diagnosis.get("phase_seconds", {})).values()):
        closing.append(f"Time in all trials together: {time_shares(seconds)}.")
    if missing := diagnosis["not_measurable"]:
        closing.append(f"Not measurable here: {', '.join(missing)}.")
    if closing:
        console.print()
    for line in closing:
        paragraph(console, line, indent="")


def print_finding(console: Console, finding: FindingReport, noun: str = "trial") -> None:
    console.print()
    paragraph(console, finding["summary"], indent="", style="bold")
    paragraph(console, f"{heading(finding, noun)}. {details(finding)}")


def print_health(console: Console, diagnosis: Diagnosis) -> None:
    console.print(f"Health: {_HEALTH[diagnosis['verdict']]}")
    for finding in diagnosis["findings"]:
        paragraph(console, f"{finding['summary']} ({heading(finding)})")
    for line in _follow_ups(diagnosis):
        paragraph(console, line)


def closing_notes(diagnosis: Diagnosis) -> list[str]:
    return [*_follow_ups(diagnosis), *diagnosis["notes"]]


def _follow_ups(diagnosis: Diagnosis) -> list[str]:
    warnings = diagnosis["warnings"]
    return [f"The earlier warning of {own['cause']} is {own['status']}. {own['reason']}" for own in warnings]


def heading(finding: FindingReport, noun: str = "trial") -> str:
    trials = finding["trials"]
    parts = [
        f"{finding['slowdown']:.1f} times slower" if finding["slowdown"] > 1 else "",
        f"{len(trials)} {noun}s affected" if len(trials) > 1 else "",
        f"{finding['spells']} spells" if finding["spells"] > 1 else "",
        f"{duration(finding['seconds_lost'])} lost" if finding["seconds_lost"] else "",
    ]
    return f"{finding['cause']}: {', '.join(filter(None, parts))}".removesuffix(": ")


def _remedies(remedies: list[Remedy]) -> list[str]:
    lines = [f"After trial {r['trial']}, {_REMEDIES[r['action']]} ({r['cause']})." for r in remedies[:_REMEDIES_SHOWN]]
    if len(remedies) > _REMEDIES_SHOWN:
        lines.append(f"--json lists all {len(remedies)} remedies.")
    return lines


def _replay(replay: Replay | None) -> list[str]:
    if replay is None:
        return []
    paces = [
        f"Trial {t['trial']} took {t['recorded_seconds']:.3g} s an epoch, and takes {t['replayed_seconds']:.3g} s now."
        for t in (replay["early"], replay["late"])
    ]
    return [" ".join(["Replay:", *paces, replay["evidence"], f"Conclusion: {replay['conclusion']}."])]


def paragraph(console: Console, text: str, indent: str = "  ", style: str | None = None) -> None:
    width = min(console.width, 100)
    console.print(
        textwrap.fill(
            printable(text),
            width,
            initial_indent=indent,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        ),
        style=style,
    )
