"""The two data types that a space's author meets: what `load_data` returns and what `build` gets."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Data:
    """What `load_data` returns.

    A split is `(x, y)` or `(x, y, weights)`, each an array or a dict or list of arrays, or else a
    top-level function of the space, which may take `trial`, that returns a `tf.data.Dataset`, a
    `keras.utils.PyDataset` or a generator. Without `validation`, a share of array data
    is held out. `task` overrides the guess made from `y`. `sources` lists the files or
    folders behind the data, so that a resumed study notices when they change.
    """

    train: Any
    validation: Any = None
    test: Any = None
    _: KW_ONLY
    task: str | None = None
    sources: Sequence[str | os.PathLike[str]] = ()


@dataclass(frozen=True)
class Spec:
    """What `build` needs to know about the data.

    With several inputs, `input_shape` is a dict or list laid out as `x` is. With several outputs,
    the fields from `task` to `classes` are laid out as `y` is. `rows` and `epochs` are what this model
    will train on, for a learning-rate schedule; `rows` is None for a pipeline.
    """

    input_shape: Any
    task: Any
    outputs: Any
    activation: Any
    loss: Any
    metrics: Any
    classes: Any
    rows: int | None = None
    epochs: int = 1
