"""Split texts into the word pieces that a pretrained sentence encoder knows: in Python, and in stock Keras layers.

Both take the piece that gains most, again and again. A character gains more than any score, so without scores that
is the longest piece, as in WordPiece. With scores, the next few pieces of the word count too, which gives the
likeliest split, as in SentencePiece.
"""

import operator
import string
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.transforms.lookup import numbered_tokens

if TYPE_CHECKING:
    from keras import KerasTensor

OTHER = "\N{REPLACEMENT CHARACTER}"  # stands for each character that no piece has
BEGIN, END, UNKNOWN = 1, 2, 3  # the numbers of the encoder's own marks. 0 pads a short text
_COMMON_PIECES = 30_000  # of the multilingual encoder's 250,000, whose embeddings would take 384 MB
_GAIN_A_CHARACTER, _PIECES_AHEAD = 2000, 5
_CHARACTERS_A_PIECE = 8  # a text is cut at so many, on average


class Vocabulary(msgspec.Struct, frozen=True, dict=True):
    encoder: str  # its name on Hugging Face
    pieces: dict[str, int]  # the number of each. One that begins a word has a space in front
    rows: list[int]  # for each number, its row in the encoder's table of embeddings
    characters: dict[str, str]  # what each is read as, such as e for É
    breaks: str  # the characters after which a word begins without a space
    scores: list[int]  # for each number, ten times the logarithm of its probability. WordPiece has none

    def encode(self, texts: Iterable[str], length: int) -> Array:
        """Give each text so many numbers: BEGIN, its pieces, END, and then zeros."""
        known: dict[str, list[int]] = {}

        def numbers_of(text: str) -> list[int]:
            numbers = []
            for word in text[: _CHARACTERS_A_PIECE * length].split(" "):
                numbers += known.get(word) or known.setdefault(word, self.split(word))
            return [BEGIN, *numbers[: length - 2], END, *[0] * (length - 2 - len(numbers))]

        return np.fromiter(map(numbers_of, texts), (np.int32, length))

    def split(self, word: str) -> list[int]:
        word = " " + "".join(self.characters.get(own, OTHER) for own in word)
        choices = [self._pieces_at(word, start) for start in range(len(word))]
        ahead = [0] * (len(word) + 1)  # what can be gained from each character on
        for _ in range(self._rounds):
            ahead = [*(max(gain + ahead[end] for gain, end, _ in own) for own in choices), 0]
        numbers, start = [], 0
        while start < len(word) and choices[start]:
            _, start, number = max((gain + ahead[end], end, number) for gain, end, number in choices[start])
            numbers.append(number)
        return numbers

    def _pieces_at(self, word: str, start: int) -> list[tuple[int, int, int]]:
        """List the gain, the end and the number of each piece that fits there."""
        space = " " if start and word[start - 1] in self.breaks else ""
        ends = range(start + 1, min(len(word), start + self._longest) + 1)
        found = ((end, self.pieces.get(space + word[start:end])) for end in ends)
        return [(self._gain(number, end - start), end, number) for end, number in found if number]

    def _gain(self, number: int, size: int) -> int:
        return _GAIN_A_CHARACTER * size + (self.scores[number] if self.scores else 0)

    def cut_down(self, texts: Iterable[str]) -> "Vocabulary":
        """Keep the pieces that these texts use, and the commonest of their scripts. The rarer are split into those."""
        if len(self.rows) < 2 * _COMMON_PIECES:
            return self
        words = {word for text in texts for word in text.split()}
        used = {number for word in words for number in self.split(word)}
        written = {*"".join(words), *string.printable}
        alphabet = {" ", OTHER, *(self.characters.get(own, OTHER) for own in written)}
        suited = [piece for piece in self.pieces if alphabet.issuperset(piece)]  # the commonest first
        kept = [
            own for at, own in enumerate(suited) if at < _COMMON_PIECES or len(own) == 1 or self.pieces[own] in used
        ]
        numbers = sorted({*range(UNKNOWN + 1), *(self.pieces[piece] for piece in kept)})
        renumbered = {old: new for new, old in enumerate(numbers)}
        return msgspec.structs.replace(
            self,
            pieces={piece: renumbered[self.pieces[piece]] for piece in kept},
            rows=[self.rows[number] for number in numbers],
            scores=[self.scores[number] for number in numbers],
            characters={own: read for own, read in self.characters.items() if read in alphabet},
        )

    def layers(self, texts: "KerasTensor", length: int) -> "KerasTensor":
        """Give what `encode` does. Keras has no loop, so the best piece is found at every character at once."""
        from keras import ops

        count, longest, alphabet = _CHARACTERS_A_PIECE * length + 1, self._longest, self._alphabet
        spelled = {own: alphabet[read] for own, read in self.characters.items()} | {" ": alphabet[" "]}
        characters = numbered_tokens(texts, spelled, count - 1, None, "character")
        characters = ops.pad(characters, ((0, 0), (1, 0)), constant_values=alphabet[" "])
        numbers, gains = self._fitting(characters)  # by text, character and size
        totals = gains
        for _ in range(self._rounds):
            ahead = ops.where(ops.equal(characters, alphabet[" "]), 0, ops.max(totals, axis=2))
            totals = gains + _runs(ahead, longest + 1)[:, :, 1:] * ops.minimum(gains, 1)
        sizes = ops.mod(ops.max(totals * longest + np.arange(longest, dtype="int32"), axis=2), longest)  # less one
        best = ops.pad(ops.take_along_axis(numbers, ops.expand_dims(sizes, 2), axis=2)[:, :, 0], ((0, 0), (0, 1)))
        following = ops.pad(sizes * ops.minimum(best[:, :-1], 1), ((0, 0), (0, 1))) + np.arange(
            1, count + 2, dtype="int32"
        )
        pieces = ops.take_along_axis(best, _chain(ops.minimum(following, count), length - 2), axis=1)
        pieces = ops.pad(ops.pad(pieces, ((0, 0), (1, 0)), constant_values=BEGIN), ((0, 0), (0, 1)))
        is_end = ops.logical_and(ops.equal(pieces, 0), ops.pad(pieces[:, :-1], ((0, 0), (1, 0))) > 0)
        return ops.cast(ops.where(is_end, END, pieces), "float32")

    def _fitting(self, characters: "KerasTensor") -> tuple["KerasTensor", "KerasTensor"]:
        """Give the number and the gain of the piece of each size at each character, or 0 where there is none.

        A run of characters is known by a hash: the sum of their numbers, each times a factor for its place.
        """
        from keras import layers, ops

        *factors, after_break = np.random.default_rng(0).integers(2**43, 2**44, self._longest + 1).tolist()
        entries, alphabet = {}, self._alphabet
        for piece, number in self.pieces.items():
            spellings = [(piece, 0)]
            if self.breaks and piece.startswith(" "):
                spellings += [(piece, after_break), (piece[1:], after_break)]
            for spelling, first in spellings:
                key = first + sum(map(operator.mul, map(alphabet.__getitem__, spelling), factors))
                entries[key] = number, self._gain(number, len(spelling))
        starts = np.isin(np.arange(len(alphabet) + 1), [alphabet[own] for own in self.breaks]) * after_break
        first = ops.expand_dims(ops.pad(ops.take(starts, characters[:, :-1]), ((0, 0), (1, 0))), 2)
        runs = ops.cast(_runs(characters, self._longest), "int64")
        hashes = first + ops.cumsum(runs * np.array(factors), axis=2)
        table = layers.Embedding(len(entries) + 1, 2, trainable=False)  # as weights, which load faster than a constant
        found = ops.cast(table(layers.IntegerLookup(vocabulary=[*entries])(hashes)), "int32")
        table.set_weights([np.array([(0, 0), *entries.values()])])
        return found[..., 0], found[..., 1]

    @cached_property
    def _alphabet(self) -> dict[str, int]:
        """Number the characters of the pieces. 0 is for the padding, and 1 for the unknown."""
        return {own: number for number, own in enumerate([OTHER, *sorted({*"".join(self.pieces)} - {OTHER})], 1)}

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.pieces))

    @property
    def _rounds(self) -> int:
        return _PIECES_AHEAD if self.scores else 0


def _runs(values: "KerasTensor", size: int) -> "KerasTensor":
    """Give so many values from each place on, with zeros after the end."""
    from keras import ops

    return ops.extract_sequences(ops.pad(values, ((0, 0), (0, size - 1))), size, 1)


def _chain(following: "KerasTensor", count: int) -> "KerasTensor":
    """Give place 0, the place that follows it, and so on. Each round doubles both the list and the jumps."""
    from keras import ops

    places = following[:, :1] * 0
    while places.shape[1] < count:
        places = ops.concatenate([places, ops.take_along_axis(following, places, axis=1)], axis=1)
        following = ops.take_along_axis(following, following, axis=1)
    return places[:, :count]
