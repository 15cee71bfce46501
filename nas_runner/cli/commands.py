"""The commands, in groups. Each imports heavy modules only when it runs, so that `--help` is instant."""

from collections.abc import Callable
from typing import Annotated

import typer

from nas_runner.cli import diagnosing, models, searching, studies

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("nas-runner"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Search for Keras architectures with Optuna: fast, isolated and resumable."""


_GROUPS: dict[str, list[Callable[..., None]]] = {
    "Search": [searching.search, searching.resume, searching.new],
    "Look at studies": [studies.list_studies, studies.show, studies.timings, studies.report, studies.dashboard],
    "Why is it slow?": [diagnosing.diagnose, diagnosing.profile],
    "Use the winner": [models.retrain, models.export, models.predict, models.evaluate],
    "Clear up": [studies.cache, studies.delete],
}
for group, functions in _GROUPS.items():
    for function in functions:
        app.command(function.__name__.removesuffix("_studies"), rich_help_panel=group)(function)
