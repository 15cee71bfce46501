"""Our tables, beside Optuna's, made from the classes of their rows."""

from dataclasses import fields
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

import sqlalchemy as sa

from nas_runner.store import rows

SqlType = type[sa.types.TypeEngine[Any]] | sa.types.TypeEngine[Any]
metadata = sa.MetaData()
TABLES: dict[type, sa.Table] = {}  # by the class of their rows
_SQL_TYPES: dict[object, SqlType] = {int: sa.Integer, float: sa.Double, str: sa.Text, bytes: sa.LargeBinary}


def _table(name: str, row: type, *keys: str) -> sa.Table:
    """Make a table keyed by the study and `keys`. The first is a UUID, as SQLite reuses Optuna's ids."""
    columns = [sa.Column(field.name, _sql_type(field.type), autoincrement=False) for field in fields(row)]
    study, key = sa.Column("study", sa.String(32)), sa.PrimaryKeyConstraint("study", *keys)
    TABLES[row] = sa.Table(name, metadata, study, *columns, key)
    return TABLES[row]


def _sql_type(annotation: object) -> SqlType:
    if get_origin(annotation) is Annotated:
        found: SqlType = get_args(annotation)[1]
    else:
        kinds = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
        found = _SQL_TYPES.get(next(kind for kind in kinds if kind is not NoneType), sa.JSON)
    return found


format_version = sa.Table(
    "nas_format", metadata, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False)
)
studies = _table("nas_studies", rows.StudyRow)
runs = _table("nas_runs", rows.RunRow, "run")
trials = _table("nas_trials", rows.TrialRow, "trial")
epochs = _table("nas_epochs", rows.EpochRow, "trial", "epoch")
readings = _table("nas_readings", rows.ReadingRow, "trial", "at")
remedies = _table("nas_remedies", rows.RemedyRow, "at")
results = _table("nas_results", rows.ResultRow, "name")
files = _table("nas_files", rows.FileRow, "name", "part")
