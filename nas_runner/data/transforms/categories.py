"""A table's column of categories: the commonest become one-hot, and any other all zeros."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec
import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array
from nas_runner.data.text import spelled_as

if TYPE_CHECKING:
    from keras import KerasTensor

MOST_CATEGORIES = 100
_UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"


class Categories(msgspec.Struct, frozen=True, tag="categories"):
    serves: ClassVar[tuple[str, ...]] = ("category",)
    input_type: ClassVar[str] = "string"

    column: str
    vocabulary: list[str]

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        return cls(column.name, sorted(word for word, _ in Counter(values.tolist()).most_common(MOST_CATEGORIES)))

    def unscaled(self) -> Self:
        return self

    def as_input(self, values: Array, notes: list[str]) -> Array:
        """Give a file's column as the exported model takes it."""
        words = spelled_as(values, self.vocabulary)
        known = {"", *self.vocabulary}
        unseen = [word for word in words.tolist() if word not in known]
        # Where the vocabulary is full, training too had rarer categories that were left out of it.
        if unseen and (len(self.vocabulary) < MOST_CATEGORIES or len(unseen) == len(words) > 10):
            notes.append(
                f"Warning: '{self.column}' has a category that the model never saw, such as '{unseen[0][:40]}', in "
                f"{len(unseen):,} of {len(words):,} rows. It is treated as none of the known ones."
            )
        return words

    def encode(self, values: Array) -> list[Array]:
        numbers = {word: number for number, word in enumerate(self.vocabulary)}
        found = np.array([numbers.get(word, -1) for word in spelled_as(values, self.vocabulary).tolist()])
        return [found == number for number in numbers.values()]

    @classmethod
    def layers(cls, features: Sequence[Self], values: "KerasTensor") -> tuple["KerasTensor", list[list[int]]]:
        from keras import layers, ops

        words = sorted({word for each in features for word in each.vocabulary})
        number_of = {word: float(number) for number, word in enumerate(words, start=1)}  # 0 is for the unseen
        found = ops.cast(layers.StringLookup(vocabulary=words, oov_token=_UNSEEN)(values), "float32")
        # Each output compares the number of its column's word with the number of its own.
        columns = [index for index, each in enumerate(features) for _ in each.vocabulary]
        own = [-number_of[word] for each in features for word in each.vocabulary]
        difference = layers.Rescaling(1.0, own)(ops.take(found, columns, axis=-1))
        outputs = count()
        return ops.cast(ops.equal(difference, 0.0), "float32"), [
            [next(outputs) for _ in each.vocabulary] for each in features
        ]
