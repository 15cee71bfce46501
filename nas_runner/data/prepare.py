"""Turn a dataset into the arrays that trials map: number the classes, hold out rows, scale, and write."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nas_runner.data.checks import warnings_about
from nas_runner.data.copies import first_copies
from nas_runner.data.dataset import Dataset, Shape, Stream
from nas_runner.data.fold_units import with_statistics_of
from nas_runner.data.history import History
from nas_runner.data.manifest import ALL_WINDOWS, Manifest, partition_folder
from nas_runner.data.nested import Array, Nested, leaves, map_leaves, map_pairs
from nas_runner.data.overlap import without_training_rows
from nas_runner.data.partitions import Partition, lacks_a_class, latest_of_each_class, partitions, with_chosen_split
from nas_runner.data.problems import problem_of
from nas_runner.data.remarks import class_counts, remarks_on
from nas_runner.data.splits import Split, check_alike
from nas_runner.data.targets import Target, infer_target, is_ordered
from nas_runner.data.transforms.pieces import Vocabulary
from nas_runner.data.transforms.recipe import Wanted, fit_recipe
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.files import atomic_write
from nas_runner.utils.words import counted

_HOW = {"time": "the latest rows", "group": "whole groups"}


class NoEnsemble(UsageError):
    """The data can be searched, but not with an ensemble."""


def prepare(
    dataset: Dataset,
    folder: Path,
    options: DataOptions,
    notes: list[str],
    *,
    scale: str = "all",
    embeds: bool = False,
    tokens: bool = False,
    vocabulary: Vocabulary | None = None,
    float_type: str = "float32",
    holds_out: bool = True,
) -> Manifest:
    """Write a dataset to `folder`. `scale`, `embeds` and `tokens` are the space's traits.

    `vocabulary` is that of its sentence encoder. Unless it `holds_out` some rows for validation, all are for training.
    """
    train = dataset.splits["train"]
    for name, split in dataset.splits.items():
        if isinstance(train, Split) and isinstance(split, Split):
            check_alike(train, split, name)
    if options.data_format > 2:
        dataset = without_training_rows(dataset, notes)
    if dataset.layout and dataset.layout.is_split_in_time and options.how_to_split == "stratified":
        options = replace(options, split="time")
    targets = _targets(dataset, options.task or dataset.task or _task_by_order(dataset, options))
    _check_targets(dataset, targets, options)
    if options.quantiles and not options.forecast:
        _check_for_quantiles(dataset, targets)
    if options.chooses_split and isinstance(train, Split) and "validation" not in dataset.splits:
        options = with_chosen_split(options, len(dataset.usable.get("train", range(train.rows))), dataset.groups)
        if options.folds and options.needs_each_class and (fewest := _rows_of_rarest_class(dataset, targets)):
            options = replace(options, folds=min(options.folds, max(2, fewest)))
    twins = first_copies(dataset, of_any_row=options.data_format > 2 and options.how_to_split == "stratified")
    parts: list[Partition | None] = _partitions(dataset, targets, options, twins, notes) if holds_out else [None]
    if options.needs_each_class:
        _require_two_classes(dataset, targets, parts[: options.folds or 1])
    # An ensemble's models share their inputs, so its folds share one list of columns and words.
    trained_on = [part.train for part in parts[: options.folds or 1] if part]
    fit = partial(_fit, dataset, targets, options, scale, Wanted(embeds, tokens, vocabulary))
    shared = fit(np.unique(np.concatenate(trained_on))) if options.ensemble and options.folds else None
    with atomic_write(folder) as draft:
        for index, part in reversed(list(enumerate(parts))):
            own_folder = partition_folder(draft, index)
            own_folder.mkdir(parents=True, exist_ok=True)
            if shared and options.data_format < 3:
                manifest = copy.deepcopy(shared)
            else:
                manifest = fit(part.train if part else None)
                manifest = with_statistics_of(manifest, shared) if shared else manifest
            if options.pixel_budget and isinstance(train, Split):
                manifest.image_size = options.affordable_side(train.rows)
            for name in ("train", "validation", "test"):
                if name in dataset.splits and (name != "test" or index == 0):
                    _write(manifest, own_folder, dataset, name, part, float_type)
            if index == 0:
                manifest.sources += [str(source.absolute()) for source in dataset.sources]
                manifest.notes = [
                    *notes,
                    *remarks_on(manifest, options, scale, is_held_out=part is not None),
                    *class_counts(dataset, targets),
                    *warnings_about(dataset, targets, part, manifest.recipe),
                ]
                manifest.partitions, manifest.folds = len(parts), options.folds
                if options.folds and _ridge_may_fit_all_rows(options):
                    are_alone = options.how_to_split == "stratified" and twins is None
                    _write_fold_order(manifest, own_folder, [part for part in parts if part], are_alone=are_alone)
            manifest.write(own_folder)
    return manifest


def _targets(dataset: Dataset, task: str | None) -> Nested[Target]:
    train, rows = dataset.splits["train"], dataset.usable.get("train", slice(None))
    if fixed := problem_of(dataset.layout).fixed_target():
        return fixed

    def infer(y: Array) -> Target:
        target = infer_target(y[rows], task, renumber=dataset.layout is not None, whole_set=isinstance(train, Split))
        if isinstance(train, Stream) and target.renumbered:
            raise UsageError(
                f"{train.function}() gives labels such as {y.flat[0]!r}. Map them to 0, 1, 2… in the pipeline, "
                "or pass --task regression."
            )
        if dataset.layout and target.task == "regression" and len(y) > 1 and (y[rows] == y[rows][0]).all():
            raise UsageError(
                f"Every training row has the target {y[rows].flat[0]:.6g}: there is nothing to learn. "
                "Check the data, or choose another column with --target."
            )
        is_flag = y.dtype == bool or target.classes == ("False", "True")
        return replace(target, label_type=dataset.label_type or ("bool" if is_flag else None))

    return map_leaves(infer, train.first_targets if isinstance(train, Stream) else train.y)


def _task_by_order(dataset: Dataset, options: DataOptions) -> str | None:
    train = dataset.splits["train"]
    if options.data_format < 3 or not (dataset.layout and isinstance(train, Split) and isinstance(train.y, np.ndarray)):
        return None
    is_table = isinstance(train.x, dict) or np.ndim(train.x) == 2
    columns = train.x.values() if isinstance(train.x, dict) else np.asarray(train.x).T
    return "regression" if is_table and is_ordered(train.y, columns) else None


def _check_targets(dataset: Dataset, targets: Nested[Target], options: DataOptions) -> None:
    if options.ensemble and not (isinstance(targets, Target) and targets.has_one_answer):
        raise NoEnsemble("An ensemble needs one output, with one class or quantities for a row. Pass --no-ensemble.")
    if options.class_weight and not (isinstance(targets, Target) and targets.classes):
        raise UsageError("--class-weight needs one class for each row, which this target lacks. Leave it out.")
    if options.class_weight and isinstance(dataset.splits["train"], Stream):
        raise UsageError("--class-weight cannot count a pipeline's classes. Return class_weight from fit_options().")


def _check_for_quantiles(dataset: Dataset, targets: Nested[Target]) -> None:
    splits = [dataset.splits[name] for name in ("train", "validation") if name in dataset.splits]
    if not (isinstance(targets, Target) and targets.task == "regression"):
        raise UsageError(
            "--quantiles needs one output of quantities, but this target is read as classes or has several outputs. "
            "Leave it out, or pass --task regression."
        )
    if not all(isinstance(own, Split) and np.asarray(own.y).ndim <= 2 for own in splits):
        raise UsageError("--quantiles needs arrays with a value, or a row of values, for each sample. Leave it out.")


def _rows_of_rarest_class(dataset: Dataset, targets: Nested[Target]) -> int | None:
    train = dataset.splits["train"]
    if not (isinstance(train, Split) and isinstance(targets, Target) and len(targets.classes or ()) == 2):
        return None
    return int(np.unique(np.asarray(train.y)[dataset.usable.get("train", slice(None))], return_counts=True)[1].min())


def _require_two_classes(dataset: Dataset, targets: Nested[Target], parts: list[Partition | None]) -> None:
    train, fewest = dataset.splits["train"], _rows_of_rarest_class(dataset, targets)
    if not (fewest and isinstance(train, Split)):
        return
    for part in filter(None, parts):
        if len(np.unique(np.asarray(train.y)[part.validation])) < 2:
            raise UsageError(
                f"The --metric needs both classes among the validation rows, but the rarer has only "
                f"{counted(fewest, 'row')}, copies included, and some split has none. "
                "Give fewer --folds or another --split, or choose another metric."
            )


def _partitions(
    dataset: Dataset, targets: Nested[Target], options: DataOptions, twins: Array | None, notes: list[str]
) -> list[Partition | None]:
    """Share the train split's rows out, or give one None if the data brings its own validation rows."""
    train = dataset.splits["train"]
    if isinstance(train, Stream) or "validation" in dataset.splits:
        if options.folds:
            raise UsageError(
                "--folds splits the training arrays itself, so it cannot go with validation data or a pipeline."
            )
        return [None]
    rows = dataset.usable.get("train", np.arange(train.rows))
    outputs = zip(leaves(targets), leaves(train.y), strict=True)
    by_output = [target.strata(target.encode(y[rows])) for target, y in outputs]
    strata = next((strata for strata in by_output if strata is not None), None)
    words = _HOW.get(options.how_to_split) or ("at random" if strata is None else "with each class in proportion")
    if options.folds:
        notes.append(f"Each trial is scored on {options.folds} folds ({words}).")
    else:
        notes.append(f"No validation data was given, so {options.validation_split:.0%} is held out ({words}).")
    if twins is not None and options.how_to_split == "stratified":
        repeats = counted(int((twins != rows).sum()), "row")
        notes.append(f"An earlier text or row is repeated in {repeats}. The copies stay on one side of each split.")
        firsts = np.unique(twins)
        found = partitions(firsts, None if strata is None else strata[firsts], None, options)
        return [Partition(*(rows[np.isin(twins, side)] for side in part)) for part in found]
    found = problem_of(dataset.layout).split(dataset, rows, strata, options)
    is_plain_table = dataset.layout and dataset.layout.is_split_in_time and options.how_to_split == "time"
    if is_plain_table and options.data_format > 2 and strata is not None and lacks_a_class(strata, found[0]):
        notes.append("Some class comes only early or only late, so the latest rows of each class are held out.")
        found = latest_of_each_class(strata, options)
    return [*found]


def _fit(
    dataset: Dataset,
    targets: Nested[Target],
    options: DataOptions,
    scale: str,
    wanted: Wanted,
    rows: Array | None,
) -> Manifest:
    """Learn the scaling and the vocabularies from these rows of the train split, or else from all."""
    train, layout = dataset.splits["train"], dataset.layout
    if isinstance(train, Stream):
        return Manifest(train.input_shape, targets)
    rows = dataset.usable.get("train", np.arange(train.rows)) if rows is None else rows
    problem, y = problem_of(layout), map_leaves(lambda own: own[rows], train.y)
    if layout is None:
        return Manifest(map_leaves(_sample_shape, train.x), problem.fitted(targets, y, None, scale=False))
    inputs = problem.rows_to_fit_on(rows, train.rows)
    recipe = fit_recipe(layout, train.x, inputs, wanted, scale=scale in ("all", "inputs"))
    shape = _sample_shape(recipe.encode(map_leaves(lambda x: x[:1], train.x)))
    fitted = problem.fitted(targets, y, recipe, scale=scale in ("all", "target"))
    if options.data_format > 2 and scale in ("all", "target") and isinstance(fitted, Target):
        fitted = problem.in_its_own_range(fitted, np.asarray(y))
    return Manifest((problem.window, *shape) if problem.window else shape, fitted, recipe=recipe)


def _ridge_may_fit_all_rows(options: DataOptions) -> bool:
    """Intervals need held-out errors, which only an ensemble keeps of such a model."""
    return options.how_to_split != "time" and not options.is_log and (options.ensemble or not options.quantiles)


def _write_fold_order(manifest: Manifest, folder: Path, folds: list[Partition], *, are_alone: bool) -> None:
    """A ridge head leaves out one row at a time, unless rows have copies or groups that must be left out with them."""
    rows = np.concatenate(folds[0])
    if not are_alone and manifest.problem.layout.data_format < 3:
        return
    manifest.fold_sizes = [] if are_alone else [len(fold.validation) for fold in folds]
    place_of_row = np.zeros(rows.max() + 1, int)
    place_of_row[rows] = np.arange(len(rows))
    manifest.fold_order = "fold_order.npy"
    np.save(folder / manifest.fold_order, place_of_row[np.concatenate([fold.validation for fold in folds])])


def _sample_shape(x: Array) -> Shape:
    return x.shape[1:] or (1,)


def _write(
    manifest: Manifest, folder: Path, dataset: Dataset, name: str, part: Partition | None, float_type: str
) -> None:
    split = dataset.splits[name]
    if isinstance(split, Stream):
        manifest.splits[name] = split.function
        return
    x = manifest.recipe.encode(split.x) if manifest.recipe and not manifest.holds_bytes else split.x
    history, target, problem = dataset.histories.get(name), manifest.targets, manifest.problem
    y = split.y if name == "test" else problem.targets_to_learn(split.y, history)
    split = Split(x, map_pairs(Target.encode, target, y), split.weights)
    if name == "train" and part:
        manifest.add_held_out(folder, split, part.train, problem.thinned(part.validation, "validation"), float_type)
        if problem.output_shape and problem.layout.data_format > 2:
            manifest.add_subset(folder, ALL_WINDOWS, dataset.usable[name])
    else:
        manifest.add_arrays(folder, name, split, None, float_type)
        if (usable := dataset.usable.get(name)) is not None:
            manifest.add_subset(folder, name, usable if name == "train" else problem.thinned(usable, name))
    if history is not None and isinstance(target, Target) and (part or name != "train"):
        scored = "validation" if name == "train" else name
        history = History(target.numbers_of(history.values)) if target.classes else history
        manifest.histories |= history.write(folder, scored)
