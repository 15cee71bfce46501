"""Commands that look at stored studies, or clear them away."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import nas_runner
from nas_runner.cli import options as o
from nas_runner.cli.printing import interruptible, print_document, print_path
from nas_runner.defaults import STORAGE
from nas_runner.utils.json_text import strict_json


class Format(StrEnum):
    csv = "csv"
    json = "json"


def list_studies(storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """List the studies."""
    from nas_runner.views.study import print_list

    print_document(nas_runner.list_studies(storage=storage), print_list, json)


def show(study: o.Study, storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """Show a study's best trials, failures, health and use of time."""
    from nas_runner.views.study import print_study

    print_document(nas_runner.show(study, storage=storage), print_study, json)


def timings(
    study: o.Study,
    by: Annotated[str, typer.Option(metavar="ROW", help="What a row is: epoch, trial, step or reading.")] = "epoch",
    table_format: Annotated[Format, typer.Option("--format", help="The table's format.")] = Format.csv,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Print each epoch's seconds beside its metrics."""
    from nas_runner.views.tables import as_csv, as_json

    frame = nas_runner.timings(study, storage=storage, by=by)
    sys.stdout.write(as_json(frame) + "\n" if json or table_format is Format.json else as_csv(frame))


def cache(
    action: Annotated[str, typer.Argument(metavar="[list|clear|refresh]", help="What to do.")] = "list",
    study: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="Default: every study.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """List, clear or refresh the data that studies have cached."""
    from nas_runner.views.study import print_cache

    with interruptible(json):
        print_document(nas_runner.cache(action, study, storage=storage), print_cache, json)


def report(
    study: o.Study,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html", help="Where to write it.")] = Path(
        "report.html"
    ),
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Write the study as one page that needs no network."""
    print_document(nas_runner.report(study, output, storage=storage), print_path, json)


def dashboard(
    host: Annotated[str, typer.Option(help="The address to listen on. The dashboard has no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = 8080,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Open the studies in optuna-dashboard."""

    from nas_runner.store.location import Location
    from nas_runner.views.dashboard import serve

    def announce(url: str) -> None:
        print(strict_json({"url": url}) if json else f"The dashboard is at {url} (Ctrl-C stops it).", flush=True)

    serve(Location.parse(storage), host, port, announce)


def delete(study: o.Study, storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """Remove a study with its logs, models and copy of the data."""
    print_document(
        nas_runner.delete(study, storage=storage),
        lambda console, _: console.print(f"Deleted {study!r}."),
        json,
    )
