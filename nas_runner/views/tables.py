"""Print DataFrames as CSV or JSON."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)?")  # which a spreadsheet only reads


def print_frame(frame: "pd.DataFrame", *, as_json: bool) -> None:
    text = frame.to_json(orient="records", double_precision=15, date_format="iso") + "\n" if as_json else as_csv(frame)
    sys.stdout.write(text)


def as_csv(frame: "pd.DataFrame") -> str:
    texts = {name: column.map(_as_text) for name, column in frame.items() if column.dtype.kind not in "biufMm"}
    return frame.assign(**texts).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")  # type: ignore[arg-type]


def _as_text(cell: object) -> object:
    """Mark text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(cell, str) or _SIGNED_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS) else cell
