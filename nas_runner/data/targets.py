"""Work out from `y` what kind of problem this is, and number its classes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.text import spelled_as
from nas_runner.data.transforms.scaling import is_near_unit_scale, scale_for
from nas_runner.errors import UsageError, list_choices
from nas_runner.options.table import TASKS
from nas_runner.utils.stored import Document

_FEW_CLASSES = 20
_UNEVEN_SPREADS = 3  # times
_FEWEST_FOR_A_FLOOR = 50  # rows
_LABEL_TYPES: dict[str, Callable[[Any], int | float]] = {
    "bool": lambda label: label in ("True", 1),
    "int": int,
    "float": float,
}


@dataclass(frozen=True)
class Target:
    """One output of the model."""

    task: str
    outputs: int
    loss: str
    classes: tuple[int | float | str, ...] | None = None
    renumbered: bool = False
    usual: list[float] | None = None  # of the training rows: each class's share, or the mean
    scale: float | list[float] | None = None  # if set, the model learns (y - usual) / scale
    threshold: float | None = None  # if set, the second of two classes is chosen above this probability
    label_type: str | None = None  # bool, int, float or str, if the data had types
    is_never_negative: bool = False  # then no prediction is either
    gives_logits: bool = False  # the answer's model does, and not probabilities
    quantiles: tuple[float, ...] = ()  # which the answer's model gives after each prediction, in a last axis

    @property
    def labels(self) -> tuple[int | float | str, ...] | None:
        """The classes, in the type that they came in."""
        convert = _LABEL_TYPES.get(self.label_type or "")
        return tuple(map(convert, self.classes)) if convert and self.classes else self.classes

    @property
    def has_one_answer(self) -> bool:
        """Whether each row has one class, or quantities, and not several flags."""
        return self.task == "regression" or bool(self.classes)

    @property
    def activation(self) -> str | None:
        return {"binary": "sigmoid", "multiclass": "softmax"}.get(self.task)

    @property
    def metrics(self) -> list[str]:
        if self.task == "regression":
            return ["mae"]
        return ["binary_accuracy" if self.task == "binary" and self.outputs > 1 else "accuracy"]

    @staticmethod
    def upgrade(document: Document) -> Document:
        """Drop a mean that was NaN, which the database keeps as null."""
        return document | {"usual": None} if None in (document["usual"] or []) else document

    def fitted(self, y: Array, *, scale: bool) -> "Target":
        """Add what the training rows tell: the usual value, and the scale if `scale` allows one."""
        strata = self.strata(self.encode(y))
        if strata is not None:
            shares = np.bincount(strata.astype(int), minlength=len(self.classes or ())) / len(y)
            return replace(self, usual=shares.tolist())
        flat = y.reshape(-1, self.outputs if y.size % self.outputs == 0 else 1)
        mean, spread = flat.mean(axis=0, dtype=float), flat.std(axis=0, dtype=float)
        scaled = scale and self.task == "regression" and spread.any() and not is_near_unit_scale(mean, spread)
        divisor = scale_for(float(np.abs(mean).mean()), float(spread.mean()))
        return replace(self, usual=mean.tolist(), scale=divisor if scaled else None)

    def in_its_own_range(self, y: Array) -> "Target":
        """Give quantities of very different sizes a scale each, and note those that are never negative."""
        if self.task != "regression" or y.shape[1:] not in ((), (self.outputs,)):
            return self
        flat = y.reshape(len(y), -1)
        mean, spread = flat.mean(axis=0, dtype=float), flat.std(axis=0, dtype=float)
        is_uneven = spread.max() > _UNEVEN_SPREADS * spread.min()
        scale = [*map(scale_for, mean.tolist(), spread.tolist())] if is_uneven else self.scale
        return replace(self, scale=scale, is_never_negative=len(y) >= _FEWEST_FOR_A_FLOOR and bool(flat.min() >= 0))

    def encode(self, y: Array) -> Array:
        if self.scale:
            return np.asarray((y - np.array(self.usual)) / np.array(self.scale))
        if not self.renumbered:
            return y.astype(np.uint8) if y.dtype == bool else y
        classes = np.array(self.classes)
        y = plain_labels(y)
        if classes.dtype.kind == "U":
            y = spelled_as(y.astype(str), classes.tolist()).astype(str)
        unknown = y[~np.isin(y, classes)]
        if unknown.size:
            raise UsageError(
                f"The label {unknown.flat[0].item()!r} is in the validation or test data but not in the "
                "train data. Move some of its rows there, or drop them."
            )
        return np.searchsorted(classes, y).astype(np.int32)

    def decode(self, values: Array) -> Array:
        """Bring quantities back into their own units."""
        return values * np.array(self.scale) + np.array(self.usual) if self.scale else values

    def as_probabilities(self, outputs: Array) -> Array:
        if not self.gives_logits or self.task == "regression":
            return outputs
        if self.task == "binary" and outputs.shape[-1] == self.outputs:
            return np.asarray(np.exp(-np.logaddexp(0, -outputs)))
        return np.asarray(np.exp(outputs - np.logaddexp.reduce(outputs, axis=-1, keepdims=True)))

    def numbers_of(self, labels: Array) -> Array:
        """Give each label's class number, or -1 if it is none of the classes."""
        classes: Sequence[object] = self.classes or ()
        keys = plain_labels(labels).ravel()
        if keys.dtype.kind == "U" or isinstance(classes[0], str):
            classes = [*map(str, classes)]
            keys = spelled_as(keys.astype(str), [*map(str, classes)])
        numbers = {label: number for number, label in enumerate(classes)}
        return np.array([numbers.get(key, -1) for key in keys.tolist()])

    def strata(self, encoded: Array) -> Array | None:
        """Give each row's class number, if each row has one class."""
        if self.loss == "categorical_crossentropy" and encoded.ndim == 2:
            return np.asarray(encoded.argmax(axis=1))
        return encoded.ravel() if self.classes and encoded.size == len(encoded) else None


def infer_target(y: Array, task: str | None, *, renumber: bool, whole_set: bool = True) -> Target:
    """Describe one output. Unless `renumber`, labels that can serve as class numbers stay as they are."""
    if task is not None and task not in TASKS:
        raise UsageError(f"The task '{task}' is unknown. {list_choices(task, TASKS, 'Tasks')}")
    y = plain_labels(y)
    is_text = y.dtype.kind == "U"
    width = y.shape[-1] if y.ndim > 1 else 1
    if is_text and task == "regression":
        raise UsageError(f"The task is regression, but y holds text such as {y.flat[0].item()!r}.")
    if task == "regression" or (task is None and not is_text and not looks_like_classes(y)):
        return Target("regression", width, "mse")
    labels = np.unique(y)
    if width > 1 and not is_text and set(labels.tolist()) <= {0, 1}:
        if task != "binary" and (y.sum(axis=-1) == 1).all():
            return Target("multiclass", width, "categorical_crossentropy", tuple(range(width)))
        return Target("binary", width, "binary_crossentropy")
    renumber = renumber or is_text or not _is_whole(y) or labels[0] < 0
    classes = tuple(labels.tolist()) if renumber else tuple(range(max(2, int(labels[-1]) + 1)))
    if len(classes) < 2 or (len(labels) < 2 and whole_set):
        raise UsageError(f"Every training row has the label {labels[0].item()!r}: there is nothing to learn.")
    if task == "binary" and len(labels) > 2:
        raise UsageError(f"The task is binary, but y has {len(labels)} different labels. Use multiclass.")
    if task == "binary" and len(classes) > 2:
        classes, renumber = tuple(labels.tolist()), True
    if len(classes) == 2 and task != "multiclass":
        return Target("binary", 1, "binary_crossentropy", classes, bool(renumber))
    return Target("multiclass", len(classes), "sparse_categorical_crossentropy", classes, bool(renumber))


def plain_labels(y: Array) -> Array:
    """Turn bytes into text and whole floats into integers, so that labels compare and print as people wrote them."""
    if y.dtype.kind == "S":
        return np.char.decode(y, "utf-8", "replace")
    if y.dtype.kind == "b" or (y.dtype.kind == "f" and _is_whole(y)):
        return y.astype(np.int64)
    return y


def is_missing(y: Array) -> Array:
    """Mark a table's rows that have no label."""
    return np.asarray(y == "" if y.dtype.kind == "U" else np.isnan(y))


def _is_whole(y: Array) -> bool:
    if y.dtype.kind != "f":
        return y.dtype.kind in "iu"
    return all(np.isfinite(part).all() and (part == np.round(part)).all() for part in (y[:100], y))


def is_ordered(y: Array, columns: Iterable[Array]) -> bool:
    """Tell many whole numbers that are a quantity from numbered classes: neighbours are alike in some column."""
    if y.ndim != 1 or y.dtype.kind not in "iuf" or not looks_like_classes(y):
        return False
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) <= _FEW_CLASSES:
        return False
    for column in (own.astype(float) for own in columns if own.dtype.kind in "iuf"):
        means = np.bincount(labels, np.nan_to_num(column, nan=float(np.nanmean(column)))) / counts
        # Von Neumann's ratio: for labels in no order it is about 1, give or take 1 / sqrt(labels).
        if (np.diff(means) ** 2).mean() < 2 * means.var() * min(0.5, 1 - 4 / np.sqrt(len(counts))):
            return True
    return False


def looks_like_classes(y: Array) -> bool:
    if not _is_whole(y):
        return False
    labels = np.unique(y)
    if y.size > len(y):
        return set(labels.tolist()) <= {0, 1}
    counted_from_start = labels[0] in (0, 1) and labels[-1] - labels[0] + 1 == len(labels)
    repeats = len(labels) <= max(2, len(y) // 2)
    return bool(repeats and (len(labels) <= _FEW_CLASSES or counted_from_start))
