"""DataFrames as CSV or JSON."""

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(frame: pd.DataFrame) -> str:
    return frame.rename(columns=_as_text).map(_as_text).to_csv(index=False, lineterminator="\n")


def as_json(frame: pd.DataFrame) -> str:
    return frame.to_json(orient="records", double_precision=15)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
