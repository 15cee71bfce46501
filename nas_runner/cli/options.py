"""The flags, each declared once for all the commands that take it."""

from typing import Annotated, Any

import typer

from nas_runner import defaults


def _option(panel: str | None, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_DATA, _SEARCH, _RESOURCES, _OUTPUT = "Data", "How to search", "Resources and limits", "Storage and output"

Study = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name, as `list` prints it.")]
Space = Annotated[
    str,
    typer.Argument(
        metavar="SPACE", help="A Python file with build(trial, spec), or a bundled space: conv1d, conv2d, mlp, rnn."
    ),
]

Data = Annotated[
    str | None, _option(None, "An .npz, .npy, .ts, UCR .tsv or IDX file. Default: the space's load_data().", "PATH")
]
Trials = Annotated[int | None, _option(None, f"The study's total, however they end. Default: {defaults.TRIALS}.", "N")]
Epochs = Annotated[int | None, _option(None, f"The most epochs a trial. Default: {defaults.EPOCHS}.", "N")]
Metric = Annotated[str | None, _option(None, "What to optimise, as Keras logs it. Default: val_loss.", "NAME")]
StudyName = Annotated[str | None, _option(None, "The study's name. Default: the space's.", "NAME")]
Timeout = Annotated[
    float | None, _option(None, "Stop after this long; without --trials, search until then.", "SECONDS")
]

Task = Annotated[
    str | None, _option(_DATA, "classification, binary, multiclass or regression. Default: from y.", "NAME")
]
ValidationSplit = Annotated[
    float | None, _option(_DATA, "Held out if there is no validation data. Default: 0.2.", "SHARE")
]
Cache = Annotated[
    bool | None, _option(_DATA, "Run each tf.data split once, and train on what it gave.", None, "--cache/--no-cache")
]

Direction = Annotated[str | None, _option(_SEARCH, "minimize or maximize, if the metric's name does not tell.", "NAME")]
Sampler = Annotated[str | None, _option(_SEARCH, f"{', '.join(defaults.SAMPLERS)}. Default: tpe.", "NAME")]
Pruner = Annotated[str | None, _option(_SEARCH, f"{', '.join(defaults.PRUNERS)}. Default: median.", "NAME")]
PrunerWarmup = Annotated[
    int | None, _option(_SEARCH, "Epochs safe from pruning. Default: a quarter, and 150 steps.", "N")
]
Patience = Annotated[
    int | None, _option(_SEARCH, "End a trial after this many epochs with no gain. Default: off.", "N")
]
Seed = Annotated[int | None, _option(_SEARCH, "With --workers 1, makes the search repeatable.", "N")]

Workers = Annotated[int | None, _option(_RESOURCES, "Trials at a time. Default: what cores and memory allow.", "N")]
Isolation = Annotated[str | None, _option(_RESOURCES, "fork, spawn or clear-session. Default on Linux: fork.", "MODE")]
TrialTimeout = Annotated[float | None, _option(_RESOURCES, "Kill a trial that runs longer.", "SECONDS")]
MemoryLimit = Annotated[str | None, _option(_RESOURCES, "Kill a trial that uses more, such as 4GB.", "SIZE")]
Keep = Annotated[int | None, _option(_RESOURCES, "How many of the best models to keep. Default: 5.", "N")]
OnSlowHost = Annotated[
    str | None, _option(_RESOURCES, "If the machine slows: warn, wait or stop. Default: warn.", "ACTION")
]

Storage = Annotated[str, _option(_OUTPUT, f"Default: {defaults.STORAGE}", "URL")]
Json = Annotated[
    bool, _option(_OUTPUT, "Print one JSON document, and nothing else, on standard output.", None, "--json")
]
Quiet = Annotated[bool, _option(_OUTPUT, "Show no progress, only warnings.", None, "--quiet")]
