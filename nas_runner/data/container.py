"""The two types that a space's author meets. Stored objectives name this module, so it must not move."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from nas_runner.errors import require_type

# Laid out as the data is: one value, or a dict or list of them. Only the space's author knows which.
LikeTheData = Any


@dataclass(frozen=True)
class Data:
    """What a space's `load_data` returns.

    Args:
        train: `(x, y)` or `(x, y, weights)`, each an array or a dict or list of arrays. Or a top-level function of
            the space, which may take `trial`, and returns a `tf.data.Dataset`, a `DataLoader`, a `PyDataset`
            or a generator.
        validation: The same. Without it, a share of array data is held out.
        test: The same. It is scored once, by the winner.
        task: Overrides the guess that is made from `y`.
        sources: The files or folders behind the data, so that a resumed study notices when they change.
    """

    train: LikeTheData
    validation: LikeTheData = None
    test: LikeTheData = None
    _: KW_ONLY
    task: str | None = None
    sources: Sequence[str | os.PathLike[str]] = ()

    def __post_init__(self) -> None:
        require_type("task", self.task, str | None, "text")
        require_type("sources", self.sources, Iterable, "a list of paths")


@dataclass(frozen=True)
class Spec:
    """What a space's `build` is told about the data.

    With several outputs, the fields from `task` to `classes` are laid out as `y` is.

    Args:
        input_shape: One sample's shape. With several inputs, a dict or list that is laid out as `x` is.
        task: "binary", "multiclass" or "regression".
        outputs: The units of the last layer.
        activation: The activation of the last layer.
        loss: A loss for `compile`.
        metrics: Metrics for `compile`.
        classes: The labels, in the order in which they are numbered.
        rows: How many rows this model trains on, for a learning-rate schedule. None for a pipeline.
        epochs: How many epochs it trains for.
        levels: For each input of a table, how many values it can take: 2 for a flag, more for the number of a
            category, 0 for a quantity, and 1 for a place in `tokens`. None for other data.
        sample: A function that gives `(x, y)`: a copy of at most so many of the rows that this model trains on.
            None for a pipeline.
        forecast: For a forecast, `(steps, targets)`. The targets are the first channels of the input, and the model
            gives `steps * targets` values in one axis, step after step. None for other data.
        tokens: Under the trait `tokens`, `(unit, places, count)` for the "words" and then the "characters" of each
            column of text. `x[:, places]` holds their numbers, which are below `count`: 0 pads, and 1 is unknown.
        image_size: Under the trait `pretrained`, the longer side that `--image-size` asks for or the time allows.
            Smaller images are given as they are, unless `--image-size` is set.
        pretrained: A function that gives the weights of a model that the trait `pretrained` names, as a dict of arrays.
        epochs_are_fixed: Whether `epochs` holds whatever `fit_options` returns, as it does under `--epochs`.
        season: For a forecast, after how many rows the series repeat themselves, if a window holds as many.
        known: How many of the input's last channels come from `--known`. In a window's last `steps` rows, they hold
            the values of the forecast's own steps.
        pieces: Under the trait `sentence_encoder`, `(encoder, places, rows)` for each column of text. `x[:, places]`
            holds the numbers of its word pieces, where 0 pads. The embedding of number `n` is row `rows[n]` in the
            weights that `pretrained(encoder)` gives.
        most_parameters: How many parameters `--max-params` allows, so that a space can leave out what cannot fit.
    """

    input_shape: LikeTheData
    task: LikeTheData
    outputs: LikeTheData
    activation: LikeTheData
    loss: LikeTheData
    metrics: LikeTheData
    classes: LikeTheData
    rows: int | None = None
    epochs: int = 1
    levels: tuple[int, ...] | None = None
    sample: Callable[[int], tuple[LikeTheData, LikeTheData]] | None = None
    forecast: tuple[int, int] | None = None
    tokens: tuple[tuple[str, slice, int], ...] = ()
    image_size: int | None = None
    pretrained: Callable[[str], dict[str, Any]] | None = None
    epochs_are_fixed: bool = False
    season: int | None = None
    known: int = 0
    pieces: tuple[tuple[str, slice, list[int]], ...] = ()
    most_parameters: float = math.inf
