"""Tell free text and the paths of images from categories."""

import re
from collections.abc import Sequence

from nas_runner.data.readers.images import SUFFIXES

# The families of `auto` are chosen before the whole file is read, so only its first rows may count.
ROWS_JUDGED = 5000
_FEWEST_TEXTS = 20
# Scripts that put no spaces between words: Thai to Myanmar, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")


def kind_of_words(cells: Sequence[str]) -> str:
    """Say what the first cells of a column hold, if that is no numbers, dates or times: image, text or category."""
    known = [cell for cell in cells if cell]
    distinct = set(known)
    is_varied = len(distinct) > min(_FEWEST_TEXTS, len(known) / 2)  # as the names of a few icons are not
    if is_varied and sum(cell.lower().endswith(SUFFIXES) for cell in known) > 0.9 * len(known):
        return "image"
    if len(distinct) < _FEWEST_TEXTS:
        return "category"
    words, share = sum(len(_WORD.findall(cell)) for cell in distinct) / len(distinct), len(distinct) / len(known)
    # A name of two words may well be a category that repeats, and a sentence seldom is.
    return "text" if (words >= 1.8 and share > 0.7) or (words >= 4 and share > 0.1) else "category"
