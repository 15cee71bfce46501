"""Print DataFrames as CSV or JSON."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def print_frame(frame: "pd.DataFrame", *, as_json: bool) -> None:
    sys.stdout.write(frame.to_json(orient="records", double_precision=15) + "\n" if as_json else as_csv(frame))


def as_csv(frame: "pd.DataFrame") -> str:
    texts = {name: column.map(_as_text) for name, column in frame.items() if column.dtype.kind not in "biuf"}
    return frame.assign(**texts).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")  # type: ignore[arg-type]


def _as_text(cell: object) -> object:
    """Mark text that starts like a formula, which a spreadsheet would run."""
    if isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS)):
        return f"'{cell}"
    return cell
