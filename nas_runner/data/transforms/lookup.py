"""Look words up inside a model, whatever their case and their spaces, with stock Keras layers."""

import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nas_runner.data.text import loose_key

if TYPE_CHECKING:
    from keras import KerasTensor

_UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"


def spellings_of(word: str) -> set[str]:
    """List the usual spellings of a word as a model sees them, which can put only A to Z into lower case."""
    key, stem = loose_key(word), word.removesuffix(".")
    forms = [stem, stem.upper(), stem.lower(), stem.title(), stem.capitalize(), unicodedata.normalize("NFD", stem)]
    forms += [f"{key:.15g}", str(key)] if isinstance(key, float) else [f"{form}." for form in forms]
    alike = (" ".join(form.split()) for form in (word, *forms) if loose_key(form) == key)
    return {form.encode().lower().decode() for form in alike}


def exact_numbers(values: "KerasTensor", words: Iterable[str]) -> "KerasTensor":
    """Number the words from 1 as they are written. Any other text is 0."""
    from keras import layers, ops

    return ops.cast(layers.StringLookup(vocabulary=list(words), oov_token=_UNSEEN)(values), "float32")


def loose_numbers(values: "KerasTensor", numbers: dict[str, int]) -> "KerasTensor":
    """Give each text the number of its spelling, once it is in lower case and without needless spaces; or 0."""
    from keras import layers, ops

    spellings = sorted(numbers.keys() - {""}) or [_UNSEEN]
    # Only splitting drops spaces. The longest run of words, which comes last, is then the whole text.
    runs = max(len(spelling.split()) for spelling in spellings) + 1
    vectorize = layers.TextVectorization(standardize="lower", ngrams=runs, vocabulary=spellings, encoding="utf-8")
    found = vectorize(ops.reshape(values, (-1, 1)))
    count = ops.sum(ops.minimum(found, 1), axis=1, keepdims=True)
    whole = ops.take_along_axis(ops.pad(found, ((0, 0), (1, 0))), count, axis=1)
    table = np.array([numbers.get("", 0), 0, *(numbers.get(spelling, 0) for spelling in spellings)], np.float32)
    return ops.reshape(ops.take(table, whole), (-1, *values.shape[1:]))


def numbered_tokens(
    texts: "KerasTensor", numbers: dict[str, int], length: int, standardize: str | None, split: str
) -> "KerasTensor":
    """Give the numbers of each text's first words or characters: 1 for the unknown, and 0 after its end."""
    from keras import layers, ops

    numbers = numbers or {"\N{REPLACEMENT CHARACTER}": 1}  # Keras refuses an empty vocabulary
    vectorize = layers.TextVectorization(
        standardize=standardize, split=split, output_sequence_length=length, vocabulary=[*numbers], encoding="utf-8"
    )
    table = layers.Embedding(len(numbers) + 2, 1, trainable=False)  # as weights, which load faster than a constant
    found = table(vectorize(texts))
    table.set_weights([np.array([0, 1, *numbers.values()])[:, None]])
    return ops.cast(ops.reshape(found, (-1, length)), "int32")
