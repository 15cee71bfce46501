"""The flags that several commands take, each declared once. Those in no group lead the help."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nas_runner import defaults


def _option(group: str | None, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=group, show_default=False)


_DATA, _SPLIT, _SEARCH = "Data", "Validation", "How to search"
_WHERE, _LIMITS, _OUTPUT = "Where trials run", "Limits", "Storage and output"

Study = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name, as `list` prints it.")]
Space = Annotated[
    str,
    typer.Argument(
        metavar="SPACE",
        help="conv1d, conv2d, mlp, rnn, a Python file with build(trial, spec), or a script as FILE.py:objective.",
    ),
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A .keras file that `export` wrote.")]
Rows = Annotated[Path, typer.Option("--data", metavar="PATH", help="A file like the one that was searched on.")]

Data = Annotated[
    str | None,
    _option(None, "A table, time series, arrays or a folder of images. Default: the space's load_data().", "PATH"),
]
Trials = Annotated[int | None, _option(None, f"The study's total, however they end. Default: {defaults.TRIALS}.", "N")]
Epochs = Annotated[int | None, _option(None, "The most epochs a trial. Default: from the data's size.", "N")]
Metric = Annotated[
    list[str] | None, _option(None, "What to optimise. Default: val_loss. Repeat it to add, say, latency_ms.", "NAME")
]
Target = Annotated[
    str | None,
    _option(None, "A table's column to predict. Default: target, label or class, or else the last.", "COLUMN"),
]
StudyName = Annotated[str | None, _option(None, "The study's name. Default: the space's.", "NAME")]
Timeout = Annotated[
    float | None, _option(None, "Stop after this long; without --trials, search until then.", "SECONDS")
]

TestData = Annotated[str | None, _option(_DATA, "Scored at the end, by the winner only.", "PATH")]
Drop = Annotated[list[str] | None, _option(_DATA, "Leave this column out. May be repeated.", "COLUMN")]
NaValue = Annotated[list[str] | None, _option(_DATA, "A further mark for a missing value. May be repeated.", "TEXT")]
Window = Annotated[int | None, _option(_DATA, "Learn from this many rows of a log at a time.", "ROWS")]
Horizon = Annotated[int | None, _option(_DATA, "Predict this far past a window's last row. Default: 0.", "ROWS")]
Task = Annotated[
    str | None, _option(_DATA, "classification, binary, multiclass or regression. Default: from y.", "NAME")
]
Cache = Annotated[
    bool | None, _option(_DATA, "Run each tf.data split once, and train on what it gave.", None, "--cache/--no-cache")
]

ValidationData = Annotated[str | None, _option(_SPLIT, "Validate on this, and hold nothing out.", "PATH")]
Split = Annotated[str | None, _option(_SPLIT, "stratified, time or group. Default: stratified.", "HOW")]
Group = Annotated[str | None, _option(_SPLIT, "Rows with the same value here stay on one side.", "COLUMN")]
Folds = Annotated[int | None, _option(_SPLIT, "Score each trial by cross-validation.", "K")]
ValidationSplit = Annotated[
    float | None, _option(_SPLIT, "Held out if there is no validation data. Default: 0.2.", "SHARE")
]

Enqueue = Annotated[list[str] | None, _option(_SEARCH, "Try this first: units=64,depth=2, or JSON.", "PARAMS")]
Direction = Annotated[
    list[str] | None, _option(_SEARCH, "minimize or maximize, if the metric's name does not tell.", "NAME")
]
Sampler = Annotated[str | None, _option(_SEARCH, f"{', '.join(defaults.SAMPLERS)}. Default: tpe.", "NAME")]
Pruner = Annotated[str | None, _option(_SEARCH, f"{', '.join(defaults.PRUNERS)}. Default: median.", "NAME")]
PrunerWarmup = Annotated[
    int | None, _option(_SEARCH, "Epochs safe from pruning. Default: a quarter, and 150 steps.", "N")
]
Patience = Annotated[
    int | None, _option(_SEARCH, "End a trial after this many epochs with no gain. Default: off.", "N")
]
Seed = Annotated[int | None, _option(_SEARCH, "With --workers 1, makes the search repeatable.", "N")]

Gpus = Annotated[str | None, _option(_WHERE, "Numbers or UUIDs with commas, all or none. Default: all.", "LIST")]
TrialsPerGpu = Annotated[int | None, _option(_WHERE, "Pack small models onto each GPU. Default: 1.", "N")]
Ray = Annotated[str | None, _option(_WHERE, "Run trials on this Ray cluster: HOST:PORT, auto or none.", "ADDRESS")]
Lease = Annotated[
    float | None, _option(_WHERE, "In PostgreSQL, when a silent runner counts as dead. Default: 60.", "SECONDS")
]
Workers = Annotated[int | None, _option(_WHERE, "Trials at a time. Default: what cores and memory allow.", "N")]
Isolation = Annotated[str | None, _option(_WHERE, "fork, spawn or clear-session. Default on Linux: fork.", "MODE")]

MaxParams = Annotated[int | None, _option(_LIMITS, "Reject a model with more parameters, before it trains.", "N")]
MaxLatency = Annotated[float | None, _option(_LIMITS, "Reject a model that is slower on one sample.", "MS")]
TrialTimeout = Annotated[float | None, _option(_LIMITS, "Kill a trial that runs longer.", "SECONDS")]
MemoryLimit = Annotated[str | None, _option(_LIMITS, "Kill a trial that uses more, such as 4GB.", "SIZE")]
Keep = Annotated[int | None, _option(_LIMITS, "How many of the best models to keep. Default: 5.", "N")]
OnSlowHost = Annotated[
    str | None, _option(_LIMITS, "If the machine slows: warn, wait or stop. Default: warn.", "ACTION")
]

UnusedStorage = Annotated[str, typer.Option("--storage", hidden=True)]  # so that a script can pass it to every command
Storage = Annotated[str, _option(_OUTPUT, f"The database of studies. Default: {defaults.STORAGE}", "URL")]
Json = Annotated[
    bool, _option(_OUTPUT, "Print one JSON document, and nothing else, on standard output.", None, "--json")
]
Quiet = Annotated[bool, _option(_OUTPUT, "Show no progress, only warnings.", None, "--quiet")]
