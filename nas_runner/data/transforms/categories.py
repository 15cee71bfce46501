"""A table's column of categories: one-hot, or numbered for a space that learns an embedding for each."""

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
MOST_WITHOUT_EMBEDDING = 16
_MOST_NUMBERED, _FEWEST_ROWS_NUMBERED = 10_000, 3
_UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"


class Categories(msgspec.Struct, frozen=True, tag="categories"):
    """The commonest become one-hot, and any other all zeros."""

    serves: ClassVar[tuple[str, ...]] = ("category",)
    input_type: ClassVar[str] = "string"

    column: str
    vocabulary: list[str]

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        return cls(column.name, sorted(word for word, _ in Counter(values.tolist()).most_common(MOST_CATEGORIES)))

    @property
    def levels(self) -> list[int]:
        return [2] * len(self.vocabulary)

    @property
    def has_every_word(self) -> bool:
        """Whether training had no rarer categories, which were left out."""
        return len(self.vocabulary) < MOST_CATEGORIES

    def unscaled(self) -> Self:
        return self

    def as_input(self, values: Array, notes: list[str]) -> Array:
        """Give a file's column as the exported model takes it."""
        words = spelled_as(values, self.vocabulary)
        known = {"", *self.vocabulary}
        unseen = [word for word in words.tolist() if word not in known]
        if unseen and (self.has_every_word or len(unseen) == len(words) > 10):
            notes.append(
                f"Warning: '{self.column}' has a category that the model never saw, such as '{unseen[0][:40]}', in "
                f"{len(unseen):,} of {len(words):,} rows. It is treated as none of the known ones."
            )
        return words

    def encode(self, values: Array) -> list[Array]:
        found = self._numbers(values)
        return [found == number for number in range(1, len(self.vocabulary) + 1)]

    def _numbers(self, values: Array) -> Array:
        numbers = {word: number for number, word in enumerate(self.vocabulary, start=1)}
        return np.array([numbers.get(word, 0) for word in spelled_as(values, self.vocabulary).tolist()])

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


class NumberedCategories(Categories, frozen=True, tag="numbered"):
    """Each has a number from 1. The rarest share 0 with the unseen, so that its embedding is trained too."""

    serves: ClassVar[tuple[str, ...]] = ()

    lacks_rare_words: bool = False

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        counts = Counter(values.tolist())
        words = [word for word, count in counts.most_common(_MOST_NUMBERED) if count >= _FEWEST_ROWS_NUMBERED]
        return cls(column.name, sorted(words), lacks_rare_words=len(words) < len(counts))

    @property
    def levels(self) -> list[int]:
        return [len(self.vocabulary) + 1]

    @property
    def has_every_word(self) -> bool:
        return not self.lacks_rare_words

    def encode(self, values: Array) -> list[Array]:
        return [self._numbers(values)]

    @classmethod
    def layers(cls, features: Sequence[Self], values: "KerasTensor") -> tuple["KerasTensor", list[list[int]]]:
        from keras import layers, ops

        numbers = [
            layers.StringLookup(vocabulary=each.vocabulary, oov_token=_UNSEEN)(ops.take(values, index, axis=-1))
            for index, each in enumerate(features)
        ]
        return ops.cast(ops.stack(numbers, axis=-1), "float32"), [[index] for index in range(len(features))]
