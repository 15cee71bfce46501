"""Print a profile for people."""

from rich.console import Console

from nas_runner.api.results import Profile
from nas_runner.diagnosis.detectors.finding import seconds_text
from nas_runner.utils.words import counted
from nas_runner.views.diagnosis import paragraph, print_finding
from nas_runner.views.study_words import trained_how
from nas_runner.views.words import parameters, printable

_BAR_WIDTH = 28


def print_profile(console: Console, profile: Profile) -> None:
    how = trained_how(profile["trainer"], profile["trainer_reason"])
    cores = counted(profile["cores"], "core")
    paragraph(
        console, f"One short trial on {cores}, trained {how}: {parameters(profile['params']) or 'no parameters'}", ""
    )
    console.print(f"\n{'phase':<15}{'seconds':>8}{'cores':>7}{'MB':>8}{'GPU':>5}", style="bold")
    total, before = profile["seconds"], 0.0
    for row in profile["phases"]:
        cells = (
            _cell(row["busy_cores"], 7, ".1f")
            + _cell(row["memory_mb"], 8, ",.0f")
            + _cell(row["gpu_utilisation"], 5, ".0%")
        )
        start, stop = (round(_BAR_WIDTH * edge / total) for edge in (before, before + row["seconds"]))
        bar = " " * start + ("█" * (stop - start) or "▏") if row["seconds"] else ""
        console.print(f"{row['phase']:<15}{row['seconds']:>8.2f}{cells}  {bar}".rstrip())
        for stack in row["stacks"]:
            console.print(printable(f"  {stack['share']:>4.0%} {stack['place']}"), style="dim")
        before += row["seconds"]
    console.print(
        f"\nThese phases cover {before / total:.0%} of the {total:.1f} s that the command took. "
        f"A steady step takes {seconds_text(profile['steady_step_seconds'])}."
    )
    if front := profile["frozen_front"]:
        fate = "run once for the whole study" if front["cached"] else f"run in every step, since {front['reason']}"
        paragraph(console, f"The frozen layers at the model's front {fate}.", "")
    if pace := profile["input"]:
        alone = f"{seconds_text(pace['pipeline_seconds'])} in the pipeline alone, " if pace["pipeline_seconds"] else ""
        times = (
            f"{alone}{seconds_text(pace['model_seconds'])} in the model alone, and "
            f"{seconds_text(pace['together_seconds'])} in both together"
        )
        paragraph(console, f"A batch takes {times}. So a step waits {pace['input_wait_share']:.0%} of its time.", "")
    for finding in profile["findings"]:
        print_finding(console, finding)
    if profile["pipeline"]:
        console.print("\nThe pipeline could be faster:", style="bold")
        for entry in profile["pipeline"]:
            paragraph(console, f"- {entry['advice']}")


def _cell(value: float | None, width: int, form: str) -> str:
    return ("-" if value is None else format(value, form)).rjust(width)
