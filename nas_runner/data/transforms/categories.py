"""A table's column of categories: the commonest become one-hot, and any other all zeros."""

from collections import Counter
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec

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

    def as_input(self, values: Array, notes: list[str]) -> Array:
        """Give a file's column as the exported model takes it."""
        words = spelled_as(values, self.vocabulary)
        if unseen := sorted({*words.tolist()} - {"", *self.vocabulary}):
            notes.append(
                f"'{self.column}' has {len(unseen)} categories that the model never saw, such as '{unseen[0]}'."
            )
        return words

    def encode(self, values: Array) -> list[Array]:
        values = spelled_as(values, self.vocabulary)
        return [values == word for word in self.vocabulary]

    def layers(self, values: "KerasTensor") -> list["KerasTensor"]:
        from keras import layers, ops

        index = layers.StringLookup(vocabulary=self.vocabulary, oov_token=_UNSEEN)(values)
        return [ops.one_hot(index, len(self.vocabulary) + 1)[..., 1:]]
