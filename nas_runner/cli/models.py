"""Commands that lead from a study to a model, and on to predictions."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import nas_runner
from nas_runner.cli import options as o
from nas_runner.cli.printing import interruptible, print_document, print_path
from nas_runner.defaults import STORAGE


def retrain(
    study: o.Study,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Fit all of it into this time.")] = None,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", help="For the winner. Default: up to twice the search's.")
    ] = None,
    ensemble: Annotated[int | None, typer.Option(metavar="K", help="Train K models, and average them.")] = None,
    all_data: Annotated[
        bool | None,
        typer.Option("--all-data/--no-all-data", help="Train on the validation rows too. Default: if data is small."),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="How many trials to rerun. Default: 3.")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="How often to rerun each. Default: 3.")] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Take this trial as the winner.")] = None,
    workers: o.Workers = None,
    storage: o.Storage = STORAGE,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Rerun the best trials so that a lucky one does not win, and train the winner longer."""
    arguments = {name: value for name, value in locals().items() if name != "json"}
    from nas_runner.views.models import print_retraining

    with interruptible(json):
        print_document(nas_runner.retrain(**arguments), print_retraining, json)


def predict(
    model: o.Model,
    data: o.Rows,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    storage: o.UnusedStorage = STORAGE,
    json: o.Json = False,
) -> None:
    """Print a CSV with a prediction for each row, in your own labels."""
    from nas_runner.utils.files import output_file
    from nas_runner.views.tables import as_csv, as_json

    if output and output.exists() and (output.is_dir() or output.resolve() in (data.resolve(), model.resolve())):
        raise nas_runner.UsageError(
            f"--output {output} is a folder, or the data or the model itself. Choose another name."
        )
    with interruptible(json):
        frame = nas_runner.predict(model, data)
    if output:
        with output_file(output) as draft:
            draft.write_text(as_csv(frame), "utf-8")
        print_document({"path": str(output)}, print_path, json)
    else:
        sys.stdout.write(as_json(frame) + "\n" if json else as_csv(frame))


def evaluate(model: o.Model, data: o.Rows, storage: o.UnusedStorage = STORAGE, json: o.Json = False) -> None:
    """Score a model on labelled data, beside a trivial baseline."""
    from nas_runner.views.models import print_scores

    with interruptible(json):
        print_document(nas_runner.evaluate(model, data), print_scores, json)


def export(
    study: o.Study,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.keras", help="Where to write the model.")],
    trial: Annotated[int | None, typer.Option(metavar="N", help="Another kept trial than the best.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Write the best model, with its preprocessing, to a file that stock Keras loads."""
    from nas_runner.views.models import print_export

    with interruptible(json):
        print_document(nas_runner.export(study, output, storage=storage, trial=trial), print_export, json)
