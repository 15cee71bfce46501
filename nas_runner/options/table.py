"""The table of options. The command line, the checks, the docstrings and the reference page all come from it.

To add a flag, declare it here and name it in the signature of its function in `api/`.
"""

import math
from dataclasses import dataclass, replace

from nas_runner.options import kinds
from nas_runner.options.backends import BACKENDS, TENSORFLOW
from nas_runner.options.defaults import FORMAT, PRUNER, STORAGE, TRIALS
from nas_runner.options.formats import FORMATS
from nas_runner.options.kinds import COLUMN, NAME, PATH, SECONDS, SWITCH, one_of, path, several, text, whole
from nas_runner.options.option import Option, option, options_of

SAMPLERS = ("tpe", "random", "evolution", "qmc", "brute-force")  # each is a file in tuning/samplers/
TASKS = ("binary", "multiclass", "regression", "classification")
FILES = ("data", "validation_data", "test_data")
SCALES = ("all", "inputs", "target", "none")
DATA, VALIDATION, SEARCH = "Data", "Validation", "How to search"
WHERE, LIMITS, OUTPUT = "Where trials run", "Limits", "Storage and output"
_SMALLEST_SIDE, _USUAL_SIDE, _LARGEST_SIDE = 32, 64, 224  # of an image, unless --image-size says otherwise


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The options that say what a study's data is, and how to read and split it."""

    data: str | None = option(
        kinds.DATA, "A table, time series, arrays or a folder of images.", default="the space's load_data()"
    )
    target: str | tuple[str, ...] | None = option(
        kinds.COLUMNS,
        "A table's column to predict. Only a forecast can have several.",
        default="the column named target, label or class, or else the last",
        fixed=True,
        needs="data",
    )
    task: str | None = option(one_of(*TASKS), "The kind of problem.", DATA, default="from the target", fixed=True)
    test_data: str | None = option(
        kinds.DATA, "Data on which the final model is scored once, when the search ends.", DATA, needs="data"
    )
    drop: tuple[str, ...] = option(several(COLUMN), "Leave this column out.", DATA, value=(), fixed=True, needs="data")
    na_value: tuple[str, ...] = option(
        several(text("TEXT")), "Treat this text as a missing value too.", DATA, value=(), fixed=True, needs="data"
    )
    type: tuple[str, ...] = option(
        kinds.TYPES,
        f"Say what a column holds. KIND is one of: {', '.join(kinds.COLUMN_TYPES)}.",
        DATA,
        value=(),
        fixed=True,
        needs="data",
    )
    scale: str | None = option(
        one_of(*SCALES), "What to standardise in a data file.", DATA, default="from the model", fixed=True
    )
    image_size: int | None = option(
        whole(8, "PIXELS"),
        "Read image files with their longer side this long.",
        DATA,
        default="up to 64, or with pretrained weights what the time allows",
        fixed=True,
        needs="data",
    )
    weight: str | None = option(
        COLUMN, "The column that says how much each row counts in the loss.", DATA, fixed=True, needs="data"
    )
    class_weight: str | None = option(
        one_of("balanced"), "Weight the classes so that each counts equally in training.", DATA, fixed=True
    )
    forecast: int | None = option(whole(1, "ROWS"), "Forecast this many rows ahead.", DATA, fixed=True, needs="data")
    known: tuple[str, ...] = option(
        several(COLUMN),
        "A column whose values are known ahead, such as a promotion.",
        DATA,
        value=(),
        fixed=True,
        needs="forecast",
    )
    quantiles: tuple[float, ...] = option(
        kinds.SHARES,
        "Give these quantiles of a quantity or a forecast too, such as 0.1,0.9.",
        DATA,
        value=(),
        fixed=True,
    )
    window: int | None = option(
        whole(1, "ROWS"),
        "Make each prediction from this many consecutive rows.",
        DATA,
        default="one row, or for a forecast a length that suits the data",
        fixed=True,
        needs="data",
    )
    horizon: int | None = option(
        whole(0, "ROWS"),
        "Predict the target this many rows after a window's end.",
        DATA,
        default="0",
        fixed=True,
        needs="window",
    )
    cache: bool = option(SWITCH, "Run each pipeline once, and store what it gives.", DATA, value=False)
    validation_split: float = option(
        kinds.positive("SHARE", "a share between 0 and 1", below=1),
        "The share that is held out if there is no validation data.",
        VALIDATION,
        value=0.2,
        fixed=True,
    )
    validation_data: str | None = option(
        kinds.DATA, "Validate on this data, and train on all of --data.", VALIDATION, needs="data"
    )
    split: str | None = option(
        one_of("stratified", "time", "group"), "Which rows to hold out.", VALIDATION, default="stratified", fixed=True
    )
    group: str | tuple[str, ...] | None = option(
        kinds.COLUMNS,
        "A column of groups, such as patients, that no split may divide. In a forecast, each group is one series.",
        VALIDATION,
        fixed=True,
        needs="data",
    )
    folds: int | None = option(whole(2, "K"), "Score each trial by cross-validation.", VALIDATION, fixed=True)
    seed: int = option(
        whole(0), "Seeds the split, the parameters and the weights.", SEARCH, value=0, default="random", fixed=True
    )
    ensemble: bool = option(
        SWITCH, "End with an ensemble of the trials.", value=False, default="on for auto", fixed=True
    )
    chooses_split: bool = False  # no flag: the data's size decides on `folds` and `validation_split`
    pixel_budget: int | None = None  # no flag: of all the images together, if a pretrained network is to see them
    encoder: str | None = None  # no flag: the sentence encoder that suits the language of its texts
    data_format: int = FORMAT  # no flag: a study goes on reading and splitting its data as it did when it began

    def affordable_side(self, images: int) -> int:
        """Give the longer side of each of so many images: the one that was asked for, or else one that time allows."""
        if self.image_size or self.pixel_budget is None:
            return self.image_size or _USUAL_SIDE
        return min(_LARGEST_SIDE, max(_SMALLEST_SIDE, math.isqrt(self.pixel_budget // images) // 16 * 16))

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.group,) if isinstance(self.group, str) else self.group or ()

    @property
    def forecasts_by_series(self) -> bool:
        """Whether each window of a forecast is on its own scale, and may be padded."""
        return bool(self.forecast and (self.group or self.known)) and self.data_format > 2

    @property
    def learns_from_latest_rows(self) -> bool:
        """Whether the final model is trained again, on the rows that the search held out too."""
        return bool(self.forecast) and not self.validation_data and self.data_format > 2

    @property
    def needs_each_class(self) -> bool:
        """Whether validation rows of only one class cannot be scored."""
        return any(name in ("val_auc", "val_average_precision") for name in getattr(self, "metric", ()))

    @property
    def is_log(self) -> bool:
        return bool(self.window or self.forecast)

    @property
    def how_to_split(self) -> str:
        if self.forecast:
            return self.split or "time"
        return self.split or ("group" if self.group else "time" if self.window else "stratified")


@dataclass(frozen=True, kw_only=True)
class SearchOptions(DataOptions):
    """All the options that a study stores. None stands for no limit, or for a default that is worked out later."""

    trials: int | None = option(
        whole(1), "How many trials the study runs in all, failed and pruned ones included.", value=TRIALS
    )
    epochs: int | None = option(
        whole(1),
        "The most epochs that a trial may train for. Raise it to train the best trials on.",
        default="from the data's size and the time",
    )
    metric: tuple[str, ...] = option(
        several(NAME, distinct=True),
        "What to optimise, such as val_accuracy, val_auc, val_f1, val_mae or latency_ms.",
        value=("val_loss",),
        fixed=True,
    )
    timeout: float | None = option(SECONDS, "Stop after this long. With no number of trials, search until then.")
    fix: tuple[str, ...] = option(
        kinds.FIXED, "Hold a parameter at this value in all new trials, or with none let all vary.", SEARCH, value=()
    )
    direction: tuple[str, ...] = option(
        several(one_of("minimize", "maximize")),
        "Which way the metric should go, if its name does not show that.",
        SEARCH,
        value=(),
        fixed=True,
    )
    sampler: str = option(
        one_of(*SAMPLERS), "How to choose each trial's parameters.", SEARCH, value="tpe", default="the space's, or tpe"
    )
    pruner: str = option(
        one_of(PRUNER, "median", "successive-halving", "hyperband", "none"),
        "How to end poor trials.",
        SEARCH,
        value=PRUNER,
    )
    pruner_warmup: int | None = option(
        whole(0),
        "How many epochs a trial trains before it can be pruned.",
        SEARCH,
        default="what the curves show to be safe; a quarter of them for the other pruners",
    )
    patience: int | None = option(whole(1), "End a trial after this many epochs with no gain.", SEARCH)
    pretrained: str | None = option(
        path("FOLDER"), "Take pretrained weights from this folder, or none.", SEARCH, default="from Hugging Face"
    )
    backend: str = option(
        one_of(*BACKENDS),
        "The library that Keras computes with.",
        WHERE,
        value=TENSORFLOW,
        default="what the script or KERAS_BACKEND says, or tensorflow",
        fixed=True,
    )
    workers: int | None = option(whole(1), "How many trials run at once.", WHERE, default="what cores and memory allow")
    isolation: str | None = option(
        one_of("fork", "spawn", "clear-session"), "How a trial gets its process.", WHERE, default="fork, on Linux"
    )
    gpus: str | None = option(
        kinds.LIST, "The GPUs to use: their numbers or UUIDs with commas, all or none.", WHERE, default="all"
    )
    trials_per_gpu: int | None = option(
        whole(1), "How many trials share each GPU.", WHERE, default="as many as keep it busy"
    )
    ray: str | None = option(kinds.ADDRESS, "Run trials on this Ray cluster: HOST:PORT, auto or none.", WHERE)
    lease: float = option(SECONDS, "In PostgreSQL, how long until a silent runner counts as dead.", WHERE, value=60.0)
    max_params: int | None = option(whole(1), "Skip a model that has more parameters than this.", LIMITS, fixed=True)
    max_latency_ms: float | None = option(
        kinds.positive("MS"), "Skip a model that takes longer than this to predict one sample.", LIMITS, fixed=True
    )
    trial_timeout: float | None = option(SECONDS, "Kill a trial that runs longer than this.", LIMITS)
    memory_limit: int | None = option(kinds.SIZE, "Kill a trial that uses more memory than this, such as 4GB.", LIMITS)
    keep: int = option(whole(1), "How many of the best models to keep.", LIMITS, value=5)
    on_slow_host: str = option(one_of("warn", "wait", "stop"), "What to do if the machine slows.", LIMITS, value="warn")
    tensorboard: str | None = option(path("DIR"), "Log each trial for TensorBoard in this folder.", OUTPUT)
    script_args: tuple[str, ...] = option(
        kinds.WORDS, "An argument for the script. All that follows -- is taken as these.", SEARCH, value=(), fixed=True
    )


@dataclass(frozen=True, kw_only=True)
class RetrainOptions:
    """The options of `retrain`."""

    data: str | None = option(
        kinds.DATA, "Train on this later data, which has the same columns.", default="the study's own"
    )
    timeout: float | None = option(SECONDS, "Finish the retraining within this time.")
    epochs: int | None = option(whole(1), "How long to train the winner.", default="up to twice the search's epochs")
    ensemble: int | None = option(whole(1, "K"), "Train this many models, and average them.")
    all_data: bool | None = option(
        SWITCH, "Train on the validation rows too.", default="on for small data, for a forecast, and with --data"
    )
    top: int = option(whole(1), "How many of the best trials to train again.", value=3)
    seeds: int = option(whole(0), "How often to train each of them again, with a new seed.", value=3)
    trial: int | None = option(whole(0), "Take this trial as the winner.")
    workers: int | None = option(
        whole(1), "How many models train at once.", WHERE, default="what cores and memory allow"
    )


_SPACES = (
    "boosted, cell, conv1d, conv2d, forecaster, inception, linear, mlp, nbeats, ngrams, realmlp, rnn, rocket, "
    "sentences, tabm, textcnn or transfer"
)
_STUDY_NAME = Option(NAME, "The study's name.", default="the space's name")
_ROWS = Option(kinds.DATA, "Data in the same form as the study's training data.")

# By name. COMMAND.NAME serves where a name means something else to one command.
OPTIONS: dict[str, Option] = {
    **options_of(SearchOptions),
    **{f"retrain.{name}": declared for name, declared in options_of(RetrainOptions).items()},
    "space": Option(
        kinds.SPACE,
        f"{_SPACES}, a file or module with build(trial, spec), or a script as FILE.py:objective.",
        positional=True,
    ),
    "search.space": Option(
        several(kinds.SPACE, distinct=True),
        f"auto, {_SPACES}; a file or module with build(trial, spec); or a script as FILE.py:objective.",
        default="auto",
        positional=True,
    ),
    "study": Option(text("STUDY"), "The study's name, as `list` prints it.", positional=True),
    "model": Option(
        path("MODEL"), "A .keras, .onnx or .tflite file that `export` wrote, or a study's name.", positional=True
    ),
    "trust_code": Option(SWITCH, "Run the code that `export` wrote beside the model, which could do anything."),
    "callbacks": Option(kinds.CALLBACKS, "Functions to call with Optuna's study and each finished trial."),
    "config": Option(path("FILE.toml"), "Take flags from this file. Those on the command line win.", OUTPUT),
    "show.config": Option(SWITCH, "Print the study's settings as a file for --config."),
    "enqueue": Option(kinds.PARAMS, "Try these parameters first, as in units=64,depth=2 or as JSON.", SEARCH),
    "warm_start": Option(text("STUDY"), "Try the best parameters of this other study first.", SEARCH),
    "storage": Option(path("URL"), "The database of studies.", OUTPUT, STORAGE),
    "quiet": Option(SWITCH, "Show no progress, only warnings.", OUTPUT),
    "json": Option(SWITCH, "Print one JSON document, and nothing else, on standard output.", OUTPUT),
    "search.study": _STUDY_NAME,
    "resume.data": Option(kinds.DATA, "Where the study's data is now. It must hold the same rows.", DATA),
    "new.space": Option(text("SPACE"), f"{_SPACES}.", positional=True),
    "new.output": Option(path("FILE.py"), "Where to write the copy.", positional=True),
    "show.trial": Option(whole(0), "Show all about this trial."),
    "trials.study": Option(several(text("STUDY"), distinct=True), "The studies' names.", positional=True),
    "trials.format": Option(one_of("text", "csv", "json"), "The table's format.", default="text"),
    "debug.study": Option(
        replace(kinds.SPACE, metavar="STUDY|SPACE"),
        "A study's name, or a space that has no study yet.",
        positional=True,
    ),
    "debug.trial": Option(whole(0), "Run this trial of the study.", default="a new one"),
    "debug.params": Option(kinds.PARAMS, "Give the trial these parameters, as in units=64,depth=2 or as JSON."),
    "debug.epochs": Option(whole(1), "Train for this many epochs.", default="the trial's own, or 2 for a space"),
    "debug.pdb": Option(SWITCH, "Open pdb where an exception is raised."),
    "debug.seed": Option(whole(0), "Seeds the split, the parameters and the weights of a space's trial.", default="0"),
    "timings.by": Option(
        one_of("epoch", "trial", "step", "reading"), "What each row of the table stands for.", default="epoch"
    ),
    "timings.format": Option(one_of("csv", "json"), "The table's format.", default="csv"),
    "report.trust_code": Option(SWITCH, "Run the study's own layers to score its model. They could do anything."),
    "report.output": Option(path("FILE.html"), "Where to write the page."),
    "dashboard.host": Option(text("ADDRESS"), "Where to listen. The dashboard has no login.", default="127.0.0.1"),
    "dashboard.port": Option(whole(0), "The port; 0 picks a free one.", default="8080"),
    "cache.action": Option(one_of("list", "clear", "refresh"), "What to do.", default="list", positional=True),
    "cache.study": Option(text("STUDY"), "The study's name.", default="every study", positional=True),
    "diagnose.replay": Option(SWITCH, "Train an early and a late trial again for a few epochs, and compare."),
    "diagnose.log": Option(PATH, "Diagnose a Keras log, a CSV or other times, in place of a study."),
    "diagnose.column": Option(NAME, "The log's column or label of times."),
    "profile.study": _STUDY_NAME,
    "profile.trial": Option(whole(0), "Profile this trial of the study, in place of a new one."),
    "profile.seed": Option(whole(0), "Seeds the parameters of the trial."),
    "export.output": Option(
        PATH,
        "Where to write the model: .keras, .onnx, .tflite or .savedmodel; .py for its code, or .svg for its picture.",
    ),
    "export.format": Option(one_of(*(own.name for own in FORMATS)), "What to write.", default="what the name ends in"),
    "export.backend": Option(one_of(*BACKENDS), "The backend that writes and checks the file.", default="the study's"),
    "export.quantize": Option(SWITCH, "Write a .tflite file that computes with 8-bit integers."),
    "best_model.trial": Option(whole(0), "Give this kept trial's model, in place of the winner."),
    "export.trial": Option(whole(0), "Export this kept trial, in place of the winner."),
    "predict.data": _ROWS,
    "predict.output": Option(PATH, "Where to write the predictions.", default="standard output"),
    "predict.keep": Option(several(COLUMN, distinct=True), "Copy this column, such as an id, to the predictions."),
    "predict.backtest": Option(SWITCH, "Forecast from every row that ends a full window, not only from the last."),
    "evaluate.data": _ROWS,
    "optimize.study": Option(kinds.OPTUNA_STUDY, "An `optuna.Study`, whose sampler and pruner are used."),
    "optimize.objective": Option(kinds.FUNCTION, "A function that takes a trial, and returns its value or values."),
    "optimize.n_trials": Option(whole(1), "How many more trials to run."),
    "optimize.n_jobs": Option(whole(-1), "Optuna's name for `workers`."),
    "optimize.catch": Option(kinds.EXCEPTIONS, "Not needed: an exception fails only its own trial."),
    "optimize.gc_after_trial": Option(SWITCH, "Not needed: each trial has a fresh process."),
    "optimize.show_progress_bar": Option(SWITCH, "Not needed: progress is shown unless `quiet` is set."),
}


def option_for(command: str, name: str) -> Option:
    return OPTIONS.get(f"{command}.{name}") or OPTIONS[name]
