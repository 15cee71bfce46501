"""DataFrames as CSV or JSON."""

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(frame: pd.DataFrame) -> str:
    texts = {name: column.map(_as_text) for name, column in frame.items() if column.dtype.kind not in "biuf"}
    return frame.assign(**texts).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")  # type: ignore[arg-type]


def as_json(frame: pd.DataFrame) -> str:
    return frame.to_json(orient="records", double_precision=15)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and (cell[:1] in "\t\r" or cell.lstrip().startswith(_FORMULA_STARTS)) and cell
        else cell
    )
