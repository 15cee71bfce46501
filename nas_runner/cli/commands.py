"""The commands. Heavy modules are imported inside them, so that `--help` is instant."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import nas_runner
from nas_runner import defaults
from nas_runner.cli import options as o
from nas_runner.defaults import STORAGE
from nas_runner.jsonable import strict_json

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Format(StrEnum):
    csv = "csv"
    json = "json"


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


@app.command()
def search(
    space: o.Space,
    data: o.Data = None,
    target: o.Target = None,
    trials: o.Trials = None,
    epochs: o.Epochs = None,
    metric: o.Metric = None,
    study: o.StudyName = None,
    timeout: o.Timeout = None,
    task: o.Task = None,
    test_data: o.TestData = None,
    drop: o.Drop = None,
    na_value: o.NaValue = None,
    window: o.Window = None,
    horizon: o.Horizon = None,
    cache: o.Cache = None,
    validation_split: o.ValidationSplit = None,
    validation_data: o.ValidationData = None,
    split: o.Split = None,
    group: o.Group = None,
    folds: o.Folds = None,
    direction: o.Direction = None,
    max_params: o.MaxParams = None,
    max_latency_ms: o.MaxLatency = None,
    enqueue: o.Enqueue = None,
    sampler: o.Sampler = None,
    pruner: o.Pruner = None,
    pruner_warmup: o.PrunerWarmup = None,
    patience: o.Patience = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    isolation: o.Isolation = None,
    gpus: o.Gpus = None,
    trials_per_gpu: o.TrialsPerGpu = None,
    ray: o.Ray = None,
    lease: o.Lease = None,
    trial_timeout: o.TrialTimeout = None,
    memory_limit: o.MemoryLimit = None,
    keep: o.Keep = None,
    on_slow_host: o.OnSlowHost = None,
    storage: o.Storage = STORAGE,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Start a study, or go on with it if it exists."""
    _run_search("search", **locals())


@app.command()
def resume(
    study: o.Study,
    trials: o.Trials = None,
    timeout: o.Timeout = None,
    enqueue: o.Enqueue = None,
    test_data: o.TestData = None,
    workers: o.Workers = None,
    isolation: o.Isolation = None,
    gpus: o.Gpus = None,
    trials_per_gpu: o.TrialsPerGpu = None,
    ray: o.Ray = None,
    lease: o.Lease = None,
    trial_timeout: o.TrialTimeout = None,
    memory_limit: o.MemoryLimit = None,
    keep: o.Keep = None,
    on_slow_host: o.OnSlowHost = None,
    storage: o.Storage = STORAGE,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Go on with a study, under its stored settings."""
    _run_search("resume", **locals())


@app.command("list")
def list_studies(storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """List the studies."""
    from nas_runner.views.study import print_list

    _print(nas_runner.list_studies(storage=storage), print_list, json)


@app.command()
def show(study: o.Study, storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """Show a study's best trials, failures, health and use of time."""
    from nas_runner.views.study import print_study

    _print(nas_runner.show(study, storage=storage), print_study, json)


@app.command()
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


@app.command()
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

    with _interruptible(json):
        diagnosis = nas_runner.diagnose(study, storage=storage, replay=replay, log=log, column=column)
    _print(diagnosis, print_diagnosis, json)


@app.command()
def profile(
    space: o.Space,
    data: o.Data = None,
    target: o.Target = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Replay this trial of the study.")] = None,
    study: o.StudyName = None,
    task: o.Task = None,
    cache: o.Cache = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Use the share of the cores that one of N gets.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Draw other parameters.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Run one short trial, and show where its time goes."""
    arguments, began = {name: value for name, value in locals().items() if name != "json"}, time.time()
    from nas_runner.views.profile import print_profile

    with _interruptible(json):
        result = nas_runner.profile(**arguments)
    loading = time.time() - began - result["seconds"]  # of this program's own modules
    result["phases"][0]["seconds"] += loading
    _print(result | {"seconds": result["seconds"] + loading}, print_profile, json)


@app.command()
def cache(
    action: Annotated[str, typer.Argument(metavar="[list|clear|refresh]", help="What to do.")] = "list",
    study: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="Default: every study.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """List, clear or refresh the data that studies have cached."""
    from nas_runner.views.study import print_cache

    with _interruptible(json):
        _print(nas_runner.cache(action, study, storage=storage), print_cache, json)


@app.command()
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
    from nas_runner.views.study import print_retraining

    with _interruptible(json):
        _print(nas_runner.retrain(**arguments), print_retraining, json)


@app.command()
def predict(
    model: o.Model,
    data: o.Rows,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Print a CSV with a prediction for each row, in your own labels."""
    from nas_runner.files import published
    from nas_runner.views.tables import as_csv, as_json

    if output and output.exists() and (output.is_dir() or output.resolve() in (data.resolve(), model.resolve())):
        raise nas_runner.UsageError(
            f"--output {output} is a folder, or the data or the model itself. Choose another name."
        )
    with _interruptible(json):
        frame = nas_runner.predict(model, data)
    text = as_json(frame) + "\n" if json else as_csv(frame)
    if output:
        with published(output) as draft:
            draft.write_text(text, "utf-8")
    else:
        sys.stdout.write(text)


@app.command()
def evaluate(model: o.Model, data: o.Rows, storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """Score a model on labelled data, beside a trivial baseline."""
    from nas_runner.views.study import print_scores

    with _interruptible(json):
        _print(nas_runner.evaluate(model, data), print_scores, json)


@app.command()
def new(
    space: Annotated[str, typer.Argument(metavar="SPACE", help="conv1d, conv2d, mlp or rnn.")],
    output: Annotated[Path, typer.Argument(metavar="FILE.py", help="Where to write it.")],
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Copy a bundled space, to edit it."""
    _print(nas_runner.new(space, output), _print_path, json)


@app.command()
def report(
    study: o.Study,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html", help="Where to write it.")] = Path(
        "report.html"
    ),
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Write the study as one page that needs no network."""
    _print(nas_runner.report(study, output, storage=storage), _print_path, json)


@app.command()
def export(
    study: o.Study,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.keras", help="Where to write the model.")],
    trial: Annotated[int | None, typer.Option(metavar="N", help="Another kept trial than the best.")] = None,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Write the best model, with its preprocessing, to a file that stock Keras loads."""
    from nas_runner.views.study import print_export

    with _interruptible(json):
        _print(nas_runner.export(study, output, storage=storage, trial=trial), print_export, json)


@app.command()
def dashboard(
    host: Annotated[str, typer.Option(help="The address to listen on. The dashboard has no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = 8080,
    storage: o.Storage = STORAGE,
    json: o.Json = False,
) -> None:
    """Open the studies in optuna-dashboard."""

    def announce(url: str) -> None:
        print(strict_json({"url": url}) if json else f"The dashboard is at {url} (Ctrl-C stops it).", flush=True)

    nas_runner.dashboard(storage=storage, host=host, port=port, on_ready=announce)


@app.command()
def delete(study: o.Study, storage: o.Storage = STORAGE, json: o.Json = False) -> None:
    """Remove a study with its logs, models and copy of the data."""
    _print(
        nas_runner.delete(study, storage=storage),
        lambda console, _: console.print(f"Deleted {study!r}."),
        json,
    )


def _run_search(command: str, json: bool, **arguments: Any) -> None:
    from nas_runner.isolation.head_start import head_start

    forks = command == "search" and arguments["isolation"] in (None, "fork") and sys.platform == "linux"
    with _interruptible(json), head_start(defaults.PROGRAM) if forks else nullcontext():
        result = getattr(nas_runner, command)(**arguments)
    from nas_runner.views.study import print_closing

    _print(result, print_closing, json)


@contextmanager
def _interruptible(json: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        message = " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])])
        with suppress(OSError):  # the terminal may be gone
            print(message, file=sys.stderr)
            if json:
                print(strict_json({"error": message}))
        raise typer.Exit(130) from None


def _print(document: Any, for_people: Callable[[Any, Any], None], json: bool) -> None:
    from nas_runner.views.words import plain_console

    if json:
        print(strict_json(document, indent=2))
    else:
        for_people(plain_console(), document)


def _print_path(console: Any, document: dict[str, Any]) -> None:
    console.print(f"Wrote {document['path']}.")
