"""Write data that a Python caller has in memory to a file, so that it is read, checked and split as any file is."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nas_runner.data.nested import Array
from nas_runner.data.readers.named_arrays import by_name, keyed
from nas_runner.data.readers.tables.arrow_types import as_series
from nas_runner.data.readers.tables.table import cell_text, folded
from nas_runner.data.splits import as_dense, as_part, checked_split
from nas_runner.errors import UsageError, list_choices

Given = Any  # a DataFrame, arrays or a dict of arrays


@dataclass(frozen=True)
class Expected:
    """What is known beforehand of the data."""

    targets: tuple[str, ...] = ()
    is_table: bool | None = None  # whether columns by name make a table; None leaves that to the data
    columns: tuple[str, ...] = ()  # of a table that comes as a plain array
    labelled: bool = True
    dropped: tuple[str, ...] = ()  # columns whose values are not written, since they may be private


def write(given: Given, folder: Path, option: str, expected: Expected) -> tuple[Path, pd.DataFrame | None]:
    """Give the file, and its table if it is one. The file is named so that messages about it read well."""
    folder.mkdir(parents=True)
    given = as_table(given, option, expected)
    if isinstance(given, pd.DataFrame):
        path = folder / ("DataFrame" if option == "data" else option)
        pq.write_table(as_arrow(given, option, expected.dropped), path)
        return path, given
    path = folder / f"{option}.npz"
    np.savez(path, allow_pickle=False, **_arrays_by_key(given, option, expected))
    return path, None


def target_name(given: Given) -> str | None:
    """Name the column that the y of `(x, y)` becomes, if the two make a table."""
    if not isinstance(given, tuple | list) or len(given) != 2 or not isinstance(given[1], pd.Series):
        return None
    return None if given[1].name is None else str(given[1].name)


def as_table(given: Given, option: str, expected: Expected) -> Given:
    """Make a DataFrame of whatever is a table, and leave all else as it is."""
    if records := _as_records(given, option, expected):
        return pd.DataFrame(records, index=[given.name or 0] if isinstance(given, pd.Series) else None)
    if not isinstance(given, tuple | list) or len(given) != 2 or not (expected.labelled or isinstance(given, tuple)):
        return _as_frame(given, option, expected, is_alone=True)
    x, y = _as_frame(given[0], option, expected, is_alone=False), given[1]
    has_several_outputs = isinstance(y, Mapping) or (isinstance(y, tuple | list) and any(map(np.ndim, y[:1])))
    if not isinstance(x, pd.DataFrame) or has_several_outputs or np.shape(y)[1:] not in ((), (1,)):
        return given
    if np.shape(y)[:1] != (len(x),):
        raise UsageError(f"{option} has {len(x)} rows of x, but y is shaped {np.shape(y)}. Give one y for each row.")
    labels = y.array if isinstance(y, pd.Series) else np.ravel(y)
    name = next(iter(expected.targets), "target")
    if name in x and not x[name].equals(pd.Series(labels, x.index)):
        raise UsageError(
            f"The x of {option} has a column '{name}', which is also the name of its y. Rename the column."
        )
    return x.assign(**{name: labels})


def _as_records(given: Given, option: str, expected: Expected) -> list[dict[object, object]]:
    """Give rows that come as values by name: a dict, a row of a DataFrame, or a list of dicts. Others give none."""
    if isinstance(given, list) and not given:
        raise UsageError(f"{option} has no rows.")
    if isinstance(given, pd.Series) and given.index.isin(expected.columns).any():
        given = given.to_dict()
    rows = given if isinstance(given, list) else [given]
    if all(isinstance(row, Mapping) and row and all(map(pd.api.types.is_scalar, row.values())) for row in rows):
        return [*map(dict, rows)]
    return []


def _as_frame(given: Given, option: str, expected: Expected, *, is_alone: bool) -> Given:
    given = as_dense(given, option)
    if hasattr(given, "to_arrow"):  # as Polars has
        given = given.to_arrow()
    if isinstance(given, pa.Table):
        given = pd.concat(map(as_series, given.columns), axis=1, keys=given.column_names)
    elif hasattr(given, "to_pandas"):
        given = given.to_pandas()
    if isinstance(given, pd.DataFrame):
        return given.to_numpy() if expected.is_table is False else given
    if isinstance(given, Mapping) and expected.is_table is not False and (is_alone or expected.is_table):
        are_columns = all(np.ndim(part) == 1 for part in given.values())
        if are_columns and given and not (is_alone and _is_like_an_npz(given)):
            if len({len(part) for part in given.values()}) > 1:
                raise UsageError(f"The columns of {option} differ in length. Give each one value a row.")
            return pd.DataFrame({name: _as_column(part) for name, part in given.items()})
    is_flat = isinstance(given, pd.Series | list) or (isinstance(given, np.ndarray) and given.ndim == 1)
    if expected.is_table and is_flat and pd.api.types.infer_dtype(given) == "string":
        return pd.DataFrame({expected.columns[0] if len(expected.columns) == 1 else "text": given})
    if expected.columns and not isinstance(given, Mapping) and np.shape(given)[1:] == (len(expected.columns),):
        return pd.DataFrame(given, columns=list(expected.columns))
    return given


def _as_column(values: Given) -> Given:
    """Keep the type of pandas' own columns, and drop their index."""
    return getattr(values, "array", values) if hasattr(values, "isna") else np.asarray(values)


def _is_like_an_npz(given: Mapping[object, Any]) -> bool:
    return all(str(key).lower().replace("_", " ").split()[:1] in (["x"], ["y"]) for key in given) and any(
        np.ndim(part) > 1 for part in given.values()
    )


def _arrays_by_key(given: Given, option: str, expected: Expected) -> dict[str, Array]:
    if isinstance(given, Mapping) and expected.labelled:
        if _is_like_an_npz(given):
            return {str(key): np.asarray(as_part(part, f"{option}[{key!r}]")) for key, part in given.items()}
        given = _parted(given, option, expected.targets)
    if not expected.labelled and not (isinstance(given, tuple) and len(given) in (2, 3)):
        return keyed("x", as_part(dict(given) if isinstance(given, Mapping) else given, option))
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise UsageError(f"{option} has no labels. Give (x, y), or a DataFrame that has the target as a column.")
    x, y, weights = checked_split(given, option)
    arrays = keyed("x", x) | keyed("y", y)
    if isinstance(weights, np.ndarray):  # which then count for each output
        return arrays | {f"weights.{name or 0}": weights for name in by_name(y)}
    return arrays if weights is None else arrays | keyed("weights", weights)


def _parted(arrays: Mapping[str, object], option: str, targets: tuple[str, ...]) -> tuple[object, object]:
    """Part a dict of arrays into the inputs and the outputs."""
    absent = [name for name in targets if name not in arrays]
    if absent or not 0 < len(targets) < len(arrays):
        choices = list_choices(next(iter(absent), ""), map(str, arrays), "It has")
        raise UsageError(f"{option} is a dict of arrays, so --target must name those to predict. {choices}")
    x, y = ({name: part for name, part in arrays.items() if (name in targets) == is_y} for is_y in (False, True))
    return x if len(x) > 1 else x.popitem()[1], y if len(y) > 1 else y.popitem()[1]


def as_arrow(frame: pd.DataFrame, option: str, dropped: tuple[str, ...]) -> pa.Table:
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    has_dates = any(isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) for level in levels)
    index = [
        (own.name or (f"level_{level}" if level else "index"), own.to_series())
        for level, own in enumerate(levels)
        if has_dates and own.name not in frame.columns
    ]
    # As for --drop, a name that is no column's may list several, in any case.
    loose = {folded(part) for name in dropped if name not in frame for part in name.split(",")}
    columns: dict[str, pa.Array] = {}
    for label, values in [*index, *frame.items()]:
        name = " ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        if name in columns:
            raise UsageError(f"{option} has two columns named '{name}'. Rename one of them.")
        is_dropped = name in dropped or folded(name) in loose
        columns[name] = pa.nulls(len(values), pa.string()) if is_dropped else _as_cells(values)
    return pa.table(columns)


def _as_cells(values: "pd.Series[Any]") -> pa.Array:
    if isinstance(values.dtype, pd.CategoricalDtype):
        plain = _as_cells(values.astype(object))
        return plain if pa.types.is_null(plain.type) else plain.dictionary_encode()
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    elif isinstance(values.dtype, pd.StringDtype):
        return pa.array(values.array.to_numpy(object, na_value=None).tolist())
    elif isinstance(values.dtype, pd.api.extensions.ExtensionDtype):
        values = values.astype(object)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    try:
        return pa.array(values.to_numpy() if values.dtype.kind in "biuf" else values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # it mixes types, which a file would all hold as text
        if {isinstance(cell, str) for cell in values.dropna()} == {False, True}:
            with suppress(ValueError, TypeError, pa.ArrowException, OverflowError):
                return pa.array(pd.to_numeric(values, dtype_backend="numpy_nullable"), from_pandas=True)
        return pa.array(["" if gap else cell_text(cell) for cell, gap in zip(values, values.isna(), strict=True)])
