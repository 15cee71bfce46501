"""A table's column of free text: flags for its common words, and for a space that asks, its words and characters."""

import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec
import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array
from nas_runner.data.transforms.lookup import numbered_tokens
from nas_runner.data.transforms.pieces import Vocabulary
from nas_runner.utils.stored import Document, to_stored

if TYPE_CHECKING:
    from keras import KerasTensor

UNKNOWN = 1  # the number of a word or character that training did not have twice. 0 pads a short text
_MOST_WORDS, _MOST_CHARACTERS = 30_000, 5000  # in a vocabulary
_MOST_WORDS_A_TEXT, _MOST_CHARACTERS_A_TEXT = 256, 384
_MOST_PIECES_A_TEXT, _TEXTS_MEASURED = 128, 2000
_SHARE_READ_WHOLE = 0.95  # by a sentence encoder, for which padding costs much
_MOST_FLAGS, _MOST_FLAGS_BESIDE_TOKENS = 1000, 100
_PUNCTUATION = string.punctuation.encode()


class Words(msgspec.Struct, frozen=True, tag="words"):
    """A flag for each of the commonest words, which any space can learn from."""

    serves: ClassVar[tuple[str, ...]] = ("text",)
    input_type: ClassVar[str] = "string"

    column: str
    words: dict[str, int]  # each spelling's number, from 2 and the commonest first
    most_words: int  # of one text
    flags: int

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        words, length, rows_with = _fit_words(values, _MOST_FLAGS)
        return cls(column.name, words, length, max(1, len(rows_with)))

    @property
    def levels(self) -> list[int]:
        return [2] * self.flags

    def unscaled(self) -> Self:
        return self

    def as_input(self, values: Array, notes: list[str]) -> Array:
        """Give a file's column as the exported model takes it."""
        return values

    def encode(self, values: Array) -> list[Array]:
        return self._flags(self._word_numbers(values))

    def _word_numbers(self, values: Array) -> Array:
        return _numbered(map(words_in, values), self.words, self.most_words)

    def _flags(self, numbers: Array) -> list[Array]:
        flags = np.zeros((len(numbers), self.flags + 3), bool)
        np.put_along_axis(flags, np.minimum(numbers, self.flags + 2), True, axis=1)
        return [*flags[:, 2:-1].T]

    def examples(self, count: int, random: np.random.Generator) -> Array:
        """Make up texts of all lengths, with unseen words, capitals and punctuation."""
        words = [*list(self.words)[:200], "Unseen,", "?"]
        texts = [" ".join(random.choice(words, 3 * row)) for row in range(count)]
        return np.array([text.title() if row % 2 else text for row, text in enumerate(texts)], object)

    def describe(self, layout: Layout) -> Document:
        return {name: value for name, value in to_stored(self).items() if name not in ("column", "type")}

    def _layers(self, texts: "KerasTensor") -> list["KerasTensor"]:
        from keras import layers, ops

        numbers = numbered_tokens(texts, self.words, self.most_words, "lower_and_strip_punctuation", "whitespace")
        flags = layers.CategoryEncoding(self.flags + 3, "multi_hot")(ops.minimum(numbers, self.flags + 2))
        return [flags[:, 2:-1], ops.cast(numbers, "float32")]

    @classmethod
    def layers(
        cls, features: Sequence[Self], values: "KerasTensor", layout: Layout
    ) -> tuple["KerasTensor", list[list[int]]]:
        from keras import ops

        blocks, places, start = [], [], 0
        for index, each in enumerate(features):
            own = each._layers(values[:, index : index + 1])  # noqa: SLF001
            places.append([*range(start, start + len(each.levels))])
            start += sum(block.shape[-1] for block in own)
            blocks += own
        return ops.concatenate(blocks, axis=-1), places


class Tokens(Words, frozen=True, tag="tokens"):
    """Fewer flags, and then the number of each word and of each character, in the text's order.

    The characters serve a script that has no spaces, and words that training did not have.
    """

    serves: ClassVar[tuple[str, ...]] = ()

    characters: dict[str, int]
    most_characters: int

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        words, length, rows_with = _fit_words(values, _MOST_WORDS)
        flags = sum(rows >= max(5, len(values) / 100) for rows in rows_with[:_MOST_FLAGS_BESIDE_TOKENS])
        most = _enough(map(len, values), _MOST_CHARACTERS_A_TEXT)
        counts = Counter(character for text in values for character in text[:most] if character.isprintable())
        characters = dict(zip(_commonest(counts, _MOST_CHARACTERS), count(2)))
        return cls(column.name, words, length, max(1, flags), characters, most)

    @property
    def levels(self) -> list[int]:
        return [2] * self.flags + [1] * (self.most_words + self.most_characters)

    def sequences(self, start: int) -> list[tuple[str, slice, int]]:
        """Give what `Spec.tokens` says of this column, if its values begin at `start`."""
        words = slice(start + self.flags, start + self.flags + self.most_words)
        characters = slice(words.stop, words.stop + self.most_characters)
        counts = (max(own.values(), default=UNKNOWN) + 1 for own in (self.words, self.characters))
        return [*zip(("words", "characters"), (words, characters), counts, strict=True)]

    def encode(self, values: Array) -> list[Array]:
        words = self._word_numbers(values)
        return [*self._flags(words), *words.T, *_numbered(values, self.characters, self.most_characters).T]

    def _layers(self, texts: "KerasTensor") -> list["KerasTensor"]:
        from keras import ops

        characters = numbered_tokens(texts, self.characters, self.most_characters, None, "character")
        return [*super()._layers(texts), ops.cast(characters, "float32")]


class Pieces(Tokens, frozen=True, tag="pieces"):
    """All of that, and then the numbers of the word pieces that a sentence encoder reads."""

    vocabulary: Vocabulary
    most_pieces: int

    @classmethod
    def of(cls, tokens: Tokens, values: Array, vocabulary: Vocabulary) -> Self:
        some = vocabulary.encode(values[:: 1 + len(values) // _TEXTS_MEASURED], _MOST_PIECES_A_TEXT)
        length = np.quantile(
            [own for own in (some > 0).sum(axis=1) if own > 2] or [4], _SHARE_READ_WHOLE, method="higher"
        )
        return cls(*msgspec.structs.astuple(tokens), vocabulary, max(4, int(length)))  # type: ignore[call-arg]

    @property
    def levels(self) -> list[int]:
        return super().levels + [1] * self.most_pieces

    def places(self, start: int) -> slice:
        return slice(start + len(self.levels) - self.most_pieces, start + len(self.levels))

    def encode(self, values: Array) -> list[Array]:
        return [*super().encode(values), *self.vocabulary.encode(values, self.most_pieces).T]

    def _layers(self, texts: "KerasTensor") -> list["KerasTensor"]:
        return [*super()._layers(texts), self.vocabulary.layers(texts, self.most_pieces)]


def words_in(text: str) -> list[str]:
    """Split a text as Keras does, which knows only the capitals and the punctuation of ASCII."""
    return [word.decode() for word in text.encode().lower().translate(None, _PUNCTUATION).split()]


def _stem(spelling: str) -> str:
    """Do the same for the capitals and the punctuation of other scripts."""
    if spelling.isascii():
        return spelling
    return "".join(own for own in spelling.casefold() if unicodedata.category(own)[0] != "P") or spelling


def _fit_words(values: Array, most: int) -> tuple[dict[str, int], int, list[int]]:
    """Give each spelling's number, the words that a text may have, and how many texts have each numbered word."""
    length = _enough((len(words_in(text)) for text in values), _MOST_WORDS_A_TEXT)
    stems: dict[str, str] = {}
    rows_with = Counter[str]()
    for text in values:
        spellings = [word for word in words_in(text)[:length] if word.isprintable()]
        stems |= {word: _stem(word) for word in spellings if word not in stems}
        rows_with.update({stems[word] for word in spellings})
    numbers = dict(zip(_commonest(rows_with, most), count(2)))
    for stem in numbers:
        if not stem.isascii():
            stems |= dict.fromkeys(words_in(f"{stem} {stem.capitalize()} {stem.upper()}"), stem)
    spellings_numbers = sorted((numbers[stem], word) for word, stem in stems.items() if stem in numbers)
    return {word: number for number, word in spellings_numbers}, length, [rows_with[stem] for stem in numbers]


def _commonest(counts: Counter[str], most: int) -> list[str]:
    """Leave out what comes only once, so that the number for the unknown is trained too."""
    return sorted((key for key in counts if counts[key] > 1), key=lambda key: (-counts[key], key))[:most]


def _enough(lengths: Iterable[int], most: int) -> int:
    """Choose a length that cuts few of the texts, since padding costs as much as words do."""
    return int(np.clip(np.quantile([own for own in lengths if own] or [1], 0.98, method="higher"), 4, most))


def _numbered(texts: Iterable[Sequence[str]], numbers: dict[str, int], length: int) -> Array:
    rows = ([numbers.get(token, UNKNOWN) for token in text[:length]] for text in texts)
    return np.fromiter((row + [0] * (length - len(row)) for row in rows), (np.int16, length))
