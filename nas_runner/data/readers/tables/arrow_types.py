"""What the type of a Parquet file's or a DataFrame's column says of its values."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.table import cell_text

_ROWS_AT_ONCE = 100_000
_MICROSECONDS_IN_A_UNIT = {"date": 86_400e6, "time": 86_400e6, "duration": 1e6}
_IN_MICROSECONDS = {"date": pa.timestamp("us"), "time": pa.time64("us"), "duration": pa.duration("us")}


def kind_of(column: pa.ChunkedArray) -> str | None:
    """Give the kind of a column. Text has none, since pandas leaves dates and numbers with units as text."""
    own = _value_type(column)
    if pa.types.is_timestamp(own) or pa.types.is_date(own):
        return "date"
    if pa.types.is_time(own) or pa.types.is_duration(own):
        return "time" if pa.types.is_time(own) else "duration"
    if pa.types.is_dictionary(column.type) or pa.types.is_boolean(own):
        return "category"
    return "number" if _is_number(own) else None


def python_type_of(column: pa.ChunkedArray) -> str:
    own = _value_type(column)
    if _is_number(own):
        return "int" if pa.types.is_integer(own) else "float"
    return "bool" if pa.types.is_boolean(own) else "str"


def as_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give numbers as floats, and all else as the text that a CSV would hold."""
    column = column.cast(_value_type(column)) if pa.types.is_dictionary(column.type) else column
    if _is_number(column.type):
        return column.cast(pa.float64(), safe=False)
    pieces = (column.slice(start, _ROWS_AT_ONCE).to_pylist() for start in range(0, len(column), _ROWS_AT_ONCE))
    return pa.chunked_array(([*map(cell_text, piece)] for piece in pieces), pa.string())


def as_digits(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Write whole numbers out in full, since floats would round long ones. Any other column gives None."""
    own = _value_type(column)
    is_whole = pa.types.is_integer(own) or (pa.types.is_decimal(own) and own.scale == 0)
    return column.cast(own).cast(pa.string()).fill_null("") if is_whole else None


def as_times(column: pa.ChunkedArray, kind: str) -> Array:
    """Give dates in days since 1970, times in days since midnight, and durations in seconds."""
    counts = column.cast(_value_type(column)).cast(_IN_MICROSECONDS[kind], safe=False).cast(pa.int64())
    return np.asarray(counts.to_numpy() / _MICROSECONDS_IN_A_UNIT[kind])


def as_series(column: pa.ChunkedArray) -> "pd.Series[Any]":
    """Convert a column to pandas, which by itself would make floats of whole numbers with gaps."""
    nullable = {pa.bool_(): pd.BooleanDtype(), pa.uint64(): pd.UInt64Dtype()}
    has_gaps = column.null_count and (pa.types.is_integer(column.type) or column.type in nullable)
    series: pd.Series[Any] = column.to_pandas(
        types_mapper=(lambda own: nullable.get(own, pd.Int64Dtype())) if has_gaps else None
    )
    return series


def is_empty(column: pa.ChunkedArray) -> Array:
    column = column.cast(_value_type(column))
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    found = (
        pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if is_text else column.is_null(nan_is_null=True)
    )
    return np.asarray(found.to_numpy())


def _value_type(column: pa.ChunkedArray) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def _is_number(own: pa.DataType) -> bool:
    return bool(pa.types.is_floating(own) or pa.types.is_integer(own) or pa.types.is_decimal(own))
