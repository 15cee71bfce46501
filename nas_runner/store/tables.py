"""Our tables, beside Optuna's. A change here needs a new `FORMAT_VERSION` and a migration."""

import sqlalchemy as sa

FORMAT_VERSION = 1

metadata = sa.MetaData()


def _study_key() -> sa.Column[str]:
    return sa.Column("study", sa.String(32), primary_key=True)


def _number_key(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, primary_key=True, autoincrement=False)


format_version = sa.Table("nas_format", metadata, _number_key("version"))

studies = sa.Table(
    "nas_studies",
    metadata,
    _study_key(),  # a UUID, since SQLite reuses Optuna's ids
    sa.Column("name", sa.String(512), nullable=False),
    sa.Column("folder", sa.String(128), nullable=False),
    sa.Column("settings", sa.JSON),
    sa.Column("origin", sa.JSON),
)

# A run is one launch of `search` or `resume`.
runs = sa.Table(
    "nas_runs",
    metadata,
    _study_key(),
    _number_key("run"),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("settings", sa.JSON),
    sa.Column("machine", sa.JSON),
    sa.Column("versions", sa.JSON),
    sa.Column("seconds", sa.JSON),  # of the work done once a run, such as loading data
    sa.Column("lease_until", sa.Double),  # by the server's clock; null once the run may write no more
)

trials = sa.Table(
    "nas_trials",
    metadata,
    _study_key(),
    _number_key("trial"),
    sa.Column("run", sa.Integer),
    sa.Column("ending", sa.String(32)),
    sa.Column("reason", sa.Text),
    sa.Column("phase", sa.String(32)),
    sa.Column("traceback", sa.Text),
    sa.Column("log_tail", sa.Text),
    sa.Column("trainer", sa.String(32)),
    sa.Column("trainer_reason", sa.Text),
    sa.Column("parameters", sa.BigInteger),
    sa.Column("layers", sa.Integer),
    sa.Column("operations", sa.Double),
    sa.Column("model_kind", sa.String(32)),
    sa.Column("params", sa.JSON),  # Optuna has them too, but is slow to give a thousand trials' worth
    sa.Column("pipeline", sa.JSON),  # advice on its stages
    sa.Column("measures", sa.JSON),
    sa.Column("architecture", sa.Text),
    sa.Column("host", sa.Text),  # if not the run's own
    sa.Column("slot", sa.Integer),
    sa.Column("process_age", sa.Integer),  # the trials that its process had run before
    sa.Column("steps", sa.Integer),  # of its last epoch
    sa.Column("epochs", sa.Integer),
    sa.Column("best_epoch", sa.Integer),
    sa.Column("metrics", sa.JSON),
    sa.Column("phase_seconds", sa.JSON),
    sa.Column("epoch_seconds", sa.Double),
    sa.Column("peak_memory_mb", sa.Double),
    sa.Column("runner_deaths", sa.JSON),  # the epochs done each time the runner died; null if it had not begun
)

epochs = sa.Table(
    "nas_epochs",
    metadata,
    _study_key(),
    _number_key("trial"),
    _number_key("epoch"),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("training_seconds", sa.Double),
    sa.Column("validation_seconds", sa.Double),
    sa.Column("steps", sa.Integer),
    sa.Column("ended_at", sa.Double),
    sa.Column("metrics", sa.JSON),
    sa.Column("cpu_seconds", sa.Double),
    sa.Column("traces", sa.Integer),
    sa.Column("trace_seconds", sa.Double),
    sa.Column("last_traced", sa.Text),
    sa.Column("step_seconds", sa.LargeBinary),
    sa.Column("input_wait_seconds", sa.Double),
    sa.Column("fetch_seconds", sa.Double),
    sa.Column("first_batch_seconds", sa.Double),
)

readings = sa.Table(
    "nas_readings",
    metadata,
    _study_key(),
    _number_key("trial"),
    sa.Column("at", sa.Double, primary_key=True),
    sa.Column("run", sa.Integer),
    sa.Column("epoch", sa.Integer),
    sa.Column("concurrency", sa.Integer),
    sa.Column("sensors", sa.JSON),  # so that a new sensor needs no migration
)

remedies = sa.Table(
    "nas_remedies",
    metadata,
    _study_key(),
    sa.Column("at", sa.Double, primary_key=True),
    sa.Column("trial", sa.Integer),
    sa.Column("action", sa.String(32), nullable=False),
    sa.Column("finding", sa.JSON),
)

# What is known of a study as a whole: its `data`, `health`, `retrained` model and `test` scores.
results = sa.Table(
    "nas_results",
    metadata,
    _study_key(),
    sa.Column("name", sa.String(32), primary_key=True),
    sa.Column("document", sa.JSON),
)

# On a database server, copies of the files that other hosts need, by their paths in the study's folder.
files = sa.Table(
    "nas_files",
    metadata,
    _study_key(),
    sa.Column("name", sa.String(512), primary_key=True),
    _number_key("part"),
    sa.Column("content", sa.LargeBinary),
)
