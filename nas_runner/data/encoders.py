"""The pretrained sentence encoders: which suits some texts, and its vocabulary."""

import json
import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

import msgspec

from nas_runner.data.pretrained import ENGLISH, MULTILINGUAL, TOKENIZER, pretrained_file
from nas_runner.data.transforms.pieces import OTHER, UNKNOWN, Vocabulary
from nas_runner.errors import UsageError

_ENGLISH_SHARE = 0.6  # of the words, which that encoder knows whole. English has over 0.8, and its neighbours under 0.5
_WORDS_JUDGED = 20_000
_LAST_PLAIN_CHARACTER = 0x2FFF  # later ones have no capitals and no accents
_FULL_WIDTH = range(0xFF01, 0xFF5F)


def encoder_for(texts: Iterable[str], folder: str | None) -> str:
    words = re.findall(r"[^\W\d_]{3,}", " ".join(texts).lower())
    words = words[:: 1 + len(words) // _WORDS_JUDGED]
    english = vocabulary_of(ENGLISH, folder).pieces
    return ENGLISH if sum(f" {word}" in english for word in words) >= _ENGLISH_SHARE * len(words) else MULTILINGUAL


@cache
def vocabulary_of(encoder: str, folder: str | None) -> Vocabulary:
    path = pretrained_file(folder, encoder, TOKENIZER)
    try:
        pieces = json.loads(path.read_bytes())["model"]["vocab"]
    except (ValueError, KeyError):
        raise UsageError(f"{path} is damaged. Delete it, and fetch it again.") from None
    return _english(pieces) if encoder == ENGLISH else _multilingual(pieces)


def _english(rows: dict[str, int]) -> Vocabulary:
    """As BERT has it: no capitals and no accents, and each punctuation mark or Chinese character is a word."""

    def plain(character: str) -> str:
        return "".join(own for own in unicodedata.normalize("NFD", character.lower()) if not unicodedata.combining(own))

    marks = [rows[mark] for mark in ("[PAD]", "[CLS]", "[SEP]", "[UNK]")]
    alphabet = {piece for piece in rows if len(piece) == 1} | {OTHER}
    breaks = {
        own
        for own in alphabet
        if own in string.punctuation + OTHER or unicodedata.category(own)[0] == "P" or "\u3400" <= own <= "\u9fff"
    }
    letters = alphabet - breaks
    spelled = {(piece[2:] if piece.startswith("##") else f" {piece}"): row for piece, row in rows.items()}
    spelled = {piece: row for piece, row in spelled.items() if piece and letters.issuperset(piece.removeprefix(" "))}
    for own in sorted(alphabet):
        spelled[f" {own}"] = rows.get(own, marks[UNKNOWN])
        spelled[own] = spelled[f" {own}"] if own in breaks else spelled.get(own, marks[UNKNOWN])
    return _numbered(ENGLISH, marks, spelled, plain, "".join(sorted(breaks)))


def _multilingual(scored: list[tuple[str, float]]) -> Vocabulary:
    rows = {piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " "): row for row, (piece, _) in enumerate(scored)}
    *marks, _ = (rows.pop(mark) for mark in ("<pad>", "<s>", "</s>", "<unk>", "<mask>"))
    spelled = {piece: row for piece, row in rows.items() if " " not in piece[1:]} | {OTHER: marks[UNKNOWN]}
    vocabulary = _numbered(MULTILINGUAL, marks, spelled, _compatible, "")
    return msgspec.structs.replace(vocabulary, scores=[round(10 * scored[row][1]) for row in vocabulary.rows])


def _compatible(character: str) -> str:
    return unicodedata.normalize("NFKC", character)


def _numbered(
    encoder: str, marks: list[int], spelled: dict[str, int], plain: Callable[[str], str], breaks: str
) -> Vocabulary:
    rows = list(dict.fromkeys([*marks, *spelled.values()]))
    numbers = {row: number for number, row in enumerate(rows)}
    alphabet = {piece for piece in spelled if len(piece) == 1} - {" "}
    written = sorted(alphabet | {*map(chr, range(_LAST_PLAIN_CHARACTER)), *map(chr, _FULL_WIDTH)})
    characters = {own: read for own in written if own.isprintable() and (read := plain(own)) in alphabet}
    return Vocabulary(encoder, {piece: numbers[row] for piece, row in spelled.items()}, rows, characters, breaks, [])
