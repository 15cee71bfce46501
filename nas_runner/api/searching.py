"""Start a search, or go on with one."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from nas_runner.api.common import DataLike, PathLike, Several, SpaceLike, StudyLike, study_name_for
from nas_runner.api.results import Params, Study
from nas_runner.errors import UsageError
from nas_runner.options.calls import overrides_among, public
from nas_runner.options.defaults import AUTO, STORAGE

if TYPE_CHECKING:
    import optuna

Callbacks = Iterable[Callable[["optuna.Study", "optuna.trial.FrozenTrial"], None]]
_LONGEST_NAME = 200


@public
def search(
    space: Several[SpaceLike] | None = None,
    *,
    study: str | None = None,
    storage: str = STORAGE,
    data: DataLike = None,
    validation_data: DataLike = None,
    test_data: DataLike = None,
    target: Several[str] | None = None,
    task: str | None = None,
    drop: Several[str] | None = None,
    na_value: Several[str | float] | None = None,
    type: Several[str] | dict[str, str] | None = None,
    scale: str | None = None,
    image_size: int | None = None,
    pretrained: PathLike | None = None,
    weight: str | None = None,
    class_weight: str | None = None,
    validation_split: float | None = None,
    split: str | None = None,
    group: Several[str] | None = None,
    folds: int | None = None,
    forecast: int | None = None,
    known: Several[str] | None = None,
    quantiles: Several[float | str] | None = None,
    window: int | None = None,
    horizon: int | None = None,
    cache: bool | None = None,
    trials: int | None = None,
    epochs: int | None = None,
    metric: Several[str] | None = None,
    ensemble: bool | None = None,
    direction: Several[str] | None = None,
    max_params: int | None = None,
    max_latency_ms: float | None = None,
    warm_start: StudyLike | None = None,
    enqueue: Several[str | Params] | None = None,
    fix: Several[str] | Params | None = None,
    backend: str | None = None,
    workers: int | None = None,
    isolation: str | None = None,
    gpus: Several[str | int] | None = None,
    trials_per_gpu: int | None = None,
    ray: str | None = None,
    lease: float | None = None,
    sampler: str | None = None,
    pruner: str | None = None,
    pruner_warmup: int | None = None,
    patience: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    keep: int | None = None,
    on_slow_host: str | None = None,
    tensorboard: PathLike | None = None,
    script_args: Several[str] | None = None,
    callbacks: Callbacks | None = None,
    quiet: bool = False,
) -> Study:
    """Start a study, or continue it if it exists.

    Returns what `show` does.
    """
    overrides = overrides_among(locals())
    from nas_runner.api import launching

    if space is None and data is None:
        raise UsageError("There is nothing to search. Give --data FILE, or name a space, such as mlp.")
    name = study_name_for(overrides.setdefault("space", AUTO), study)
    if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise UsageError(f"--study must be 1 to {_LONGEST_NAME} printable characters, but is {name!r}.")
    return launching.search(name, storage, overrides, callbacks or [], quiet=quiet)


@public
def resume(
    study: StudyLike,
    *,
    storage: str = STORAGE,
    trials: int | None = None,
    epochs: int | None = None,
    enqueue: Several[str | Params] | None = None,
    fix: Several[str] | Params | None = None,
    warm_start: StudyLike | None = None,
    sampler: str | None = None,
    pruner: str | None = None,
    pruner_warmup: int | None = None,
    patience: int | None = None,
    data: DataLike = None,
    validation_data: DataLike = None,
    test_data: DataLike = None,
    cache: bool | None = None,
    pretrained: PathLike | None = None,
    workers: int | None = None,
    isolation: str | None = None,
    gpus: Several[str | int] | None = None,
    trials_per_gpu: int | None = None,
    ray: str | None = None,
    lease: float | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    keep: int | None = None,
    on_slow_host: str | None = None,
    tensorboard: PathLike | None = None,
    callbacks: Callbacks | None = None,
    quiet: bool = False,
) -> Study:
    """Continue a study with its stored settings.

    Returns what `show` does.
    """
    overrides = overrides_among(locals())
    from nas_runner.api import launching

    return launching.resume(str(study), storage, overrides, callbacks or [], quiet=quiet)


@public
def optimize(
    study: "optuna.Study",
    objective: "Callable[[optuna.Trial], object]",
    n_trials: int | None = None,
    timeout: float | None = None,
    *,
    callbacks: Callbacks | None = None,
    n_jobs: int = -1,
    catch: object = (),
    gc_after_trial: bool = False,
    show_progress_bar: bool = False,
    storage: str = STORAGE,
    workers: int | None = None,
    isolation: str | None = None,
    trial_timeout: float | None = None,
    memory_limit: str | int | None = None,
    quiet: bool = False,
) -> Study:
    """Stand in for `study.optimize`, with each trial in a process of its own.

    A study that is in no database gets a copy in `storage`, which keeps its timings and models.
    Returns what `show` does.
    """
    from nas_runner.api import launching

    limits = {"trial_timeout": trial_timeout, "memory_limit": memory_limit}
    workers = workers or (n_jobs if n_jobs > 0 else None)
    overrides = overrides_among({"workers": workers, "isolation": isolation, **limits})
    overrides["timeout"] = timeout  # even None: as in Optuna, an earlier call's does not carry over
    return launching.optimize(study, objective, n_trials, callbacks or [], storage, overrides, quiet=quiet)


@public
def new(space: str, output: PathLike) -> dict[str, str]:
    """Copy a bundled space to a file of your own, to edit it."""
    from nas_runner.tuning.spaces.bundled import copy_bundled

    return {"space": space, "path": str(copy_bundled(space, Path(output).expanduser()))}
