"""Commands that say why something is slow."""

import time
from pathlib import Path
from typing import Annotated

import typer

import nas_runner
from nas_runner.cli import options as o
from nas_runner.cli.printing import interruptible, print_document
from nas_runner.defaults import STORAGE


def diagnose(
    study: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="The study's name.")] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Rerun a few epochs of an early and a late trial.")] = False,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Keras log, a CSV or other times, instead.")
    ] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The log's column or label of times.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Say what has slowed down, since when, why, and what to do."""
    from nas_runner.views.diagnosis import print_diagnosis

    with interruptible(json):
        diagnosis = nas_runner.diagnose(study, storage=storage, replay=replay, log=log, column=column)
    print_document(diagnosis, print_diagnosis, json)


def profile(
    space: o.Space,
    data: o.Data = None,
    target: o.Target = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Replay this trial of the study.")] = None,
    study: o.StudyName = None,
    task: o.Task = None,
    drop: o.Drop = None,
    na_value: o.NaValue = None,
    window: o.Window = None,
    horizon: o.Horizon = None,
    group: o.Group = None,
    cache: o.Cache = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Draw other parameters.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Run one short trial, and show where its time goes."""
    arguments, began = {name: value for name, value in locals().items() if name != "json"}, time.time()
    from nas_runner.views.profile import print_profile

    with interruptible(json):
        result = nas_runner.profile(**arguments)
    loading = time.time() - began - result["seconds"]  # of this program's own modules
    result["phases"][0]["seconds"] += loading
    print_document(result | {"seconds": result["seconds"] + loading}, print_profile, json)
