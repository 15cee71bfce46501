"""The types of what the public functions return, which is also what the commands print with `--json`."""

from typing import NotRequired, TypedDict

Params = dict[str, bool | int | float | str | None]  # what a trial drew
Metrics = dict[str, float]


class Remedy(TypedDict):
    trial: int
    action: str
    cause: str


class FindingReport(TypedDict):
    summary: str
    cause: str
    first_trial: int | None
    first_index: int
    slowdown: float
    evidence: str
    advice: str
    unit: str
    shape: str
    ongoing: bool
    spells: int
    seconds_lost: float
    trials: list[int]
    remedies: list[Remedy]
    numbers: dict[str, object]


class ReplayedTrial(TypedDict):
    trial: int
    recorded_seconds: float
    replayed_seconds: float


class Replay(TypedDict):
    early: ReplayedTrial
    late: ReplayedTrial
    conclusion: str
    evidence: str


class Rerun(TypedDict):
    """The seconds are those of an epoch's training."""

    trial: int  # after which it was made
    early_trial: int
    recorded_seconds: float
    suspect_seconds: float | None
    fresh_seconds: float | None
    conclusion: str
    slowdown: float


class LiveWarning(TypedDict):
    cause: str
    summary: str
    status: str
    reason: str


class Diagnosis(TypedDict):
    verdict: str
    findings: list[FindingReport]
    notes: list[str]
    remedies: list[Remedy]
    not_measurable: list[str]
    warnings: list[LiveWarning]
    reruns: list[Rerun]
    smallest_slowdown: float | None
    phase_seconds: NotRequired[dict[str, float]]
    replay: NotRequired[Replay]
    entries: NotRequired[int]


class ClassScores(TypedDict):
    label: int | float | str
    rows: int
    precision: float | None
    recall: float | None


class ColumnImportance(TypedDict):
    column: str
    error_rise: float


class StepScores(TypedDict):
    step: int
    scores: Metrics
    baseline: Metrics


class TargetScores(TypedDict):
    target: str
    scores: Metrics
    baseline: Metrics


class Losses(TypedDict):
    of: str
    count: int
    lost: int
    worst: list[str]


class QuantileScores(TypedDict):
    quantile: float
    share_below: float


class Example(TypedDict):
    target: str
    window: int
    past: list[float]
    truth: list[float | None]
    forecast: list[float]
    quantiles: list[list[float]]
    naive: NotRequired[list[float]]  # the best guess that needs no model
    times: NotRequired[list[str]]  # of the past and then of the forecast
    series: NotRequired[str]


class Scores(TypedDict):
    rows: int
    scores: Metrics
    baseline: Metrics
    baseline_is: str
    threshold: NotRequired[float]
    by_class: NotRequired[list[ClassScores]]
    confusion: NotRequired[list[list[int]]]
    residuals: NotRequired[Metrics]
    sample: NotRequired[dict[str, list[float]]]  # the truth and the prediction of some rows, for the first output
    importance: NotRequired[list[ColumnImportance]]
    other_baselines: NotRequired[dict[str, Metrics]]
    verdict: NotRequired[str]
    by_step: NotRequired[list[StepScores]]
    by_target: NotRequired[list[TargetScores]]
    losses: NotRequired[list[Losses]]
    quantiles: NotRequired[list[QuantileScores]]
    coverage: NotRequired[float]
    examples: NotRequired[list[Example]]
    by_output: NotRequired[dict[str, "Scores"]]


def main_metric(scores: Metrics, targets: int) -> str:
    """Name the error by which a forecast is set beside the guesses."""
    return "mase" if "scaled_mse" not in scores else "scaled_mse" if targets > 1 else "rmse"


class TestScores(Scores):
    trial: int
    retrained: bool


class Candidate(TypedDict):
    trial: int
    value: float
    reruns: list[float]
    mean: float | None


class Comparison(TypedDict):
    rows: int
    old: Metrics
    new: Metrics


class Retrained(TypedDict):
    trial: int
    metric: str
    candidates: list[Candidate]
    epochs: int
    ensemble: int
    all_data: bool
    ensemble_values: list[float]
    data: NotRequired[str]
    comparison: NotRequired[Comparison]


class EnsembleMember(TypedDict):
    trial: int
    weight: float
    value: float | None
    folds: list[int]


class Ensemble(TypedDict):
    metric: str
    value: float | None
    best_trial: int
    best_trial_value: float | None
    halfway_value: float | None
    members: list[EnsembleMember]
    temperature: float
    threshold: float | None
    candidates: list[int]
    is_cheaper: NotRequired[bool]  # than one that scored a little better


class Baseline(TypedDict):
    name: str
    metric: str
    value: float
    model_value: float
    is_beaten: bool
    verdict: str


class AnswerSummary(TypedDict):
    models: int
    trials: list[int]
    predicts: str  # in words


class BestValue(TypedDict):
    trial: int
    value: float


class ScoredTrial(BestValue):
    values: list[float]
    params: Params
    ending: str | None
    reason: str | None
    trainer: str | None
    trainer_reason: str | None
    parameters: int | None
    measures: Metrics | None
    epochs: int | None
    max_epochs: int | None
    parent_trial: int | None
    best_epoch: int | None
    epoch_seconds: float | None
    metrics: Metrics | None
    model_kept: bool


class FailedTrial(TypedDict):
    trial: int
    params: Params
    ending: str | None
    reason: str | None
    phase: str | None
    traceback: str | None
    log_tail: str | None


class Trial(TypedDict):
    study: str
    trial: int
    ending: str
    reason: str | None
    metric: str | None
    value: float | None
    params: Params
    seed: int | None
    parent_trial: int | None
    parameters: int | None
    measures: Metrics | None
    metrics: Metrics | None
    best_epoch: int | None
    curve: list[Metrics]  # each epoch's number, seconds and metrics
    trainer: str | None
    trainer_reason: str | None
    phase_seconds: dict[str, float] | None
    peak_memory_mb: float | None
    traceback: str | None
    log: str | None
    log_tail: str | None
    debug: str | None  # the command that runs it again


class Debugged(TypedDict):
    trial: int
    ending: str
    reason: str | None
    metric: str
    value: float | None
    searched_value: float | None
    params: Params
    seed: int


class Advice(TypedDict):
    kind: str
    names: list[str]  # of the parameters that it is about
    text: str
    next_step: str


class TrainerUse(TypedDict):
    trainer: str
    trainer_reason: str | None
    trials: int


class Machine(TypedDict):
    host: str
    system: str
    processor: str
    cores: int
    memory_mb: int


class Run(TypedDict):
    run: int
    started_at: float
    settings: dict[str, object]
    machine: Machine
    versions: dict[str, str]


class TrialCounts(TypedDict):
    total: int | None
    finished: int
    complete: int
    pruned: int
    infeasible: int
    failed: int
    running: int
    waiting: int


class StudyHeading(TypedDict):
    study: str
    space: str | None
    metric: str | None
    direction: str
    objectives: list[dict[str, str | None]]
    trials: TrialCounts


class ListedStudy(StudyHeading):
    best: BestValue | None


class Study(StudyHeading):
    best: ScoredTrial | None
    storage: str
    folder: str | None
    settings: dict[str, object]
    classes: object
    top: list[ScoredTrial]
    pareto_front: list[ScoredTrial]
    answer: AnswerSummary | None
    ensemble: Ensemble | None
    baseline: Baseline | None
    retrained: Retrained | None
    test: TestScores | None
    advice: list[Advice]
    warnings: list[str]
    failures: list[FailedTrial]
    trainers: list[TrainerUse]
    phase_seconds: dict[str, float]
    runs: list[Run]
    health: Diagnosis


class ModelOrigin(TypedDict):
    study: str
    trial: int
    retrained: bool
    ensemble: int
    trials: list[int]
    threshold: float | None
    metric: str
    value: float | None
    metrics: Metrics | None
    classes: object


class ExportCheck(TypedDict):
    runtime: str
    size_mb: float
    latency_ms: float
    latency_of: str  # "a raw row" through `load`, or "a sample" in the model alone
    cold_start_seconds: float
    memory_mb: float
    rows: int
    largest_difference: float
    quantized: str | None
    scored_on: str | None
    scores: Metrics | None
    scores_unquantized: Metrics | None


class Export(ModelOrigin):
    path: str
    format: str
    files: list[str]
    steps: list[str]
    check: ExportCheck | None


class CacheEntry(TypedDict):
    study: str
    holds: str
    rows: int
    size_mb: float
    path: str


class StackSample(TypedDict):
    place: str
    share: float


class ProfiledPhase(TypedDict):
    phase: str
    seconds: float
    busy_cores: float | None
    memory_mb: float | None
    gpu_utilisation: float | None
    stacks: list[StackSample]


class ProfiledInput(TypedDict):
    pipeline_seconds: float | None
    model_seconds: float
    together_seconds: float
    input_wait_share: float


class ProfiledFront(TypedDict):
    cached: bool
    reason: str | None


class Profile(TypedDict):
    trial: int
    cores: int
    seconds: float
    phases: list[ProfiledPhase]
    params: Params
    parameters: int | None
    trainer: str | None
    trainer_reason: str | None
    frozen_front: ProfiledFront | None
    steps: int
    steady_step_seconds: float
    input: ProfiledInput | None
    pipeline: list[dict[str, str]]
    findings: list[FindingReport]
