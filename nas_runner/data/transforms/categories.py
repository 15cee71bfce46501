"""A table's column of categories: one-hot, or numbered for a space that learns an embedding for each."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec
import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array
from nas_runner.data.text import MISSING_MARKS, WORDS_TOO, loose_key, spelled_as
from nas_runner.data.transforms.lookup import exact_numbers, loose_numbers, spellings_of
from nas_runner.utils.stored import Document

if TYPE_CHECKING:
    from keras import KerasTensor

MOST_CATEGORIES = 100
MOST_WITHOUT_EMBEDDING = 16
MOST_NUMBERED, _FEWEST_ROWS_NUMBERED = 10_000, 3


class Categories(msgspec.Struct, frozen=True, tag="categories"):
    """The commonest become one-hot, and any other all zeros."""

    serves: ClassVar[tuple[str, ...]] = ("category",)
    input_type: ClassVar[str] = "string"

    column: str
    vocabulary: list[str]
    lacks_rare_words: bool = False

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        counts = Counter(values.tolist())
        fewest = 2 if layout.data_format > 2 else 1  # what one row holds may be private, and teaches nothing
        words = [word for word, count in counts.most_common(MOST_CATEGORIES) if count >= fewest]
        return cls(column.name, sorted(words) or [""], lacks_rare_words=len(words) < len(counts))

    @property
    def levels(self) -> list[int]:
        return [2] * len(self.vocabulary)

    @property
    def has_every_word(self) -> bool:
        """Whether training had no rarer categories, which were left out."""
        return not self.lacks_rare_words and len(self.vocabulary) < MOST_CATEGORIES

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

    def examples(self, count: int, random: np.random.Generator) -> Array:
        """Make up a column with gaps, unseen words and other spellings."""
        words = random.choice([*self.vocabulary, ""], count).tolist()
        forms = [(word, word.upper(), word.lower(), f"{word} unseen") for word in words]
        return np.array([own[row % len(own)] for row, own in enumerate(forms)], object)

    def describe(self, layout: Layout) -> Document:
        numbers = {word: number for number, word in enumerate(self.vocabulary, start=1)}
        return {"one_hot": type(self) is Categories, "numbers": numbers, "spellings": self.spellings(layout)}

    def spellings(self, layout: Layout) -> dict[str, int]:
        """Number each spelling that can stand for only one of the words."""
        marks = (MISSING_MARKS | {mark.strip().lower() for mark in layout.na_values}) - WORDS_TOO
        found = dict.fromkeys(sorted(marks), self.vocabulary.index("") + 1) if "" in self.vocabulary else {}
        words_alike = Counter(map(loose_key, self.vocabulary))
        for number, word in enumerate(self.vocabulary, start=1):
            if words_alike[loose_key(word)] == 1:
                found |= dict.fromkeys(sorted(spellings_of(word)), number)
        return found

    @classmethod
    def layers(
        cls, features: Sequence[Self], values: "KerasTensor", layout: Layout
    ) -> tuple["KerasTensor", list[list[int]]]:
        from keras import layers, ops

        # All the columns share two lookups. A word that another differs from only in its case takes the exact one.
        words = {word: n for n, word in enumerate(sorted({w for each in features for w in each.vocabulary}), start=1)}
        keys: dict[object, int] = {}
        spellings: dict[str, int] = {}
        places, own_numbers = [], []
        for index, each in enumerate(features):
            key_numbers = [keys.setdefault(loose_key(word), len(keys) + 1) for word in each.vocabulary]
            own_spellings = each.spellings(layout)
            spellings |= {spelling: key_numbers[number - 1] for spelling, number in own_spellings.items()}
            for word, number in zip(each.vocabulary, key_numbers, strict=True):
                is_loose = key_numbers.count(number) == 1
                places.append(index if is_loose else len(features) + index)
                own_numbers.append(-float(number if is_loose else words[word]))
        found = ops.concatenate([loose_numbers(values, spellings), exact_numbers(values, words)], axis=-1)
        # Each output compares the number of its column's word with the number of its own.
        difference = layers.Rescaling(1.0, own_numbers)(ops.take(found, places, axis=-1))
        outputs = count()
        return ops.cast(ops.equal(difference, 0.0), "float32"), [
            [next(outputs) for _ in each.vocabulary] for each in features
        ]


class NumberedCategories(Categories, frozen=True, tag="numbered"):
    """Each has a number from 1. The rarest share 0 with the unseen, so that its embedding is trained too."""

    serves: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        counts = Counter(values.tolist())
        words = [word for word, count in counts.most_common(MOST_NUMBERED) if count >= _FEWEST_ROWS_NUMBERED]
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
    def layers(
        cls, features: Sequence[Self], values: "KerasTensor", layout: Layout
    ) -> tuple["KerasTensor", list[list[int]]]:
        from keras import ops

        numbers = []
        for index, each in enumerate(features):
            words = ops.take(values, index, axis=-1)
            loose = loose_numbers(words, each.spellings(layout))
            numbers.append(
                ops.maximum(exact_numbers(words, each.vocabulary), loose)
            )  # the two are equal unless one is 0
        return ops.stack(numbers, axis=-1), [[index] for index in range(len(features))]
