"""All the transforms of one study's inputs."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, get_args

import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array, Nested
from nas_runner.data.transforms.categories import MOST_WITHOUT_EMBEDDING, Categories, NumberedCategories
from nas_runner.data.transforms.numbers import Numbers
from nas_runner.data.transforms.pieces import Vocabulary
from nas_runner.data.transforms.resizing import resized
from nas_runner.data.transforms.scaling import Scaling
from nas_runner.data.transforms.texts import Pieces, Tokens, Words
from nas_runner.utils.stored import Document

if TYPE_CHECKING:
    from keras import KerasTensor

ColumnTransform = Numbers | Categories | NumberedCategories | Words | Tokens | Pieces
_BY_KIND = {kind: transform for transform in get_args(ColumnTransform) for kind in transform.serves}


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    features: tuple[ColumnTransform, ...] = ()  # of a table, one for each column
    scaling: Scaling | None = None  # of other data

    @staticmethod
    def upgrade(document: Document) -> Document:
        """Name each transform, and give each column of numbers a likely range. Format 1 had neither."""
        if "scaling" in document:
            return document
        features = [
            feature | {"type": "numbers" if feature["vocabulary"] is None else "categories"}
            for feature in document["features"]
        ]
        scaling = document["mean"] and {"mean": document["mean"], "scale": document["scale"]}
        extents = {
            feature["column"]: {
                "low": feature["mean"] - 3 * feature["scale"],
                "high": feature["mean"] + 3 * feature["scale"],
            }
            for feature in features
            if feature["type"] == "numbers" and feature["scale"]
        }
        columns = [
            column | {"extent": extents.get(column["name"])} if column["kind"] == "number" else column
            for column in document["layout"]["columns"]
        ]
        return document | {
            "layout": document["layout"] | {"columns": columns},
            "features": features,
            "scaling": scaling,
        }

    @property
    def changes_inputs(self) -> bool:
        return bool(self.features or self.scaling)

    @property
    def takes_text(self) -> bool:
        return any(each.input_type == "string" for each in self.features)

    @property
    def tokens(self) -> tuple[tuple[str, slice, int], ...]:
        return tuple(own for each, start in self.starts if isinstance(each, Tokens) for own in each.sequences(start))

    @property
    def pieces(self) -> tuple[tuple[str, slice, list[int]], ...]:
        texts = ((each, start) for each, start in self.starts if isinstance(each, Pieces))
        return tuple((each.vocabulary.encoder, each.places(start), each.vocabulary.rows) for each, start in texts)

    @property
    def starts(self) -> list[tuple[ColumnTransform, int]]:
        """Pair each column's transform with the place of its first value."""
        return [*zip(self.features, accumulate((len(each.levels) for each in self.features), initial=0), strict=False)]

    @property
    def input_names(self) -> dict[str, str]:
        """The name of each column's input in the exported model, where Keras allows no slash."""
        names: dict[str, str] = {}
        taken = set()
        for column in self.layout.columns:
            name = column.name.replace("/", "_")
            names[column.name] = f"{name}_{len(names)}" if name in taken else name
            taken.add(names[column.name])
        return names

    def as_inputs(self, x: Nested[Array], notes: list[str]) -> Nested[Array]:
        """Give a file's samples as the exported model takes them."""
        if not isinstance(x, dict):
            return x
        names = self.input_names
        return {names[feature.column]: feature.as_input(x[feature.column], notes) for feature in self.features}

    def encode_inputs(self, x: Nested[Array]) -> Array:
        """Encode what `as_inputs` gives, as the layers in front of an exported model would."""
        return self.encode({column: x[name] for column, name in self.input_names.items()} if isinstance(x, dict) else x)

    def encode(self, x: Nested[Array]) -> Array:
        if isinstance(x, dict):
            parts = [part for feature in self.features for part in feature.encode(x[feature.column])]
            return np.stack(parts, axis=-1, dtype=np.float32)
        return self.scaling.encode(np.asarray(x)) if self.scaling else np.asarray(x)

    def examples(self, count: int) -> tuple[dict[str, Array], Array]:
        """Make up samples of a table: as the exported model takes them, and encoded."""
        shape, random = (count, *([self.layout.window] if self.layout.window else [])), np.random.default_rng(0)
        columns, names = (
            {each.column: each.examples(math.prod(shape), random) for each in self.features},
            self.input_names,
        )
        given = {names[column]: values.reshape(shape) for column, values in columns.items()}
        return given, self.encode(columns).reshape(*shape, -1)

    def layers(self, *, resizes: bool = True) -> tuple[Nested["KerasTensor"], "KerasTensor"]:
        """Make the inputs for raw data, and the tensor that `encode` would make of them."""
        import keras

        if self.scaling and self.layout.is_decoded and resizes:
            raw = keras.Input((None, None, self.layout.shape[2]))
            return raw, self.scaling.layers(resized(raw, *self.layout.shape[:2]))
        if self.scaling:
            raw = keras.Input(self.layout.shape)
            return raw, self.scaling.layers(raw)
        shape, names = (self.layout.window,) if self.layout.window else (), self.input_names
        inputs = {
            each.column: keras.Input(shape, name=names[each.column], dtype=each.input_type) for each in self.features
        }
        blocks, places, start = [], {}, 0
        for transform in get_args(ColumnTransform):
            if features := [each for each in self.features if type(each) is transform]:
                stacked = keras.ops.stack([inputs[each.column] for each in features], axis=-1)
                block, own_places = transform.layers(features, stacked, self.layout)
                for each, own in zip(features, own_places, strict=True):
                    places[each.column] = [start + place for place in own]
                blocks.append(block)
                start += block.shape[-1]
        order = [place for each in self.features for place in places[each.column]]
        encoded = keras.ops.take(keras.ops.concatenate(blocks, axis=-1), order, axis=-1)
        return {names[column]: tensor for column, tensor in inputs.items()}, encoded


@dataclass(frozen=True)
class Wanted:
    """How a space wants a table's words: see its traits."""

    embeds: bool = False
    tokens: bool = False
    vocabulary: Vocabulary | None = None  # of its sentence encoder


def fit_recipe(layout: Layout, x: Nested[Array], rows: Array, wanted: Wanted, *, scale: bool) -> Recipe:
    if isinstance(x, dict):
        # A series' name gives nothing away, and the final model will learn from every series.
        features = [
            _fit_column(own, x[own.name] if own.name in layout.groups else x[own.name][rows], layout, wanted)
            for own in layout.columns
        ]
        raw = layout.scaled_by_window
        return Recipe(layout, tuple(each if scale and each.column not in raw else each.unscaled() for each in features))
    is_series = layout.kind == "series"
    if not scale:
        return Recipe(layout, scaling=Scaling([0.0], [1.0]) if is_series else None)  # which makes padding 0
    return Recipe(layout, scaling=Scaling.fit(np.asarray(x), rows, is_series=is_series))


def _fit_column(column: Column, values: Array, layout: Layout, wanted: Wanted) -> ColumnTransform:
    if wanted.tokens and column.kind == "text":
        tokens = Tokens.fit(column, values, layout)
        return Pieces.of(tokens, values, wanted.vocabulary.cut_down(values)) if wanted.vocabulary else tokens
    if wanted.embeds and column.kind == "category":
        numbered = NumberedCategories.fit(column, values, layout)
        if len(numbered.vocabulary) > MOST_WITHOUT_EMBEDDING:
            return numbered
    fitted: ColumnTransform = _BY_KIND[column.kind].fit(column, values, layout)
    return fitted
