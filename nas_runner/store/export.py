"""Copy a kept model out of a study."""

import shutil
from pathlib import Path
from typing import Any

from nas_runner.data.cache import Manifest
from nas_runner.errors import UsageError
from nas_runner.files import published
from nas_runner.store import tables
from nas_runner.store.study import StoredStudy
from nas_runner.store.summary import ranked_outcomes


def export_model(study: StoredStudy, output: Path, trial: int | None) -> dict[str, Any]:
    if output.suffix != ".keras" or output.is_dir():
        raise UsageError(f"The model's file name must end in .keras, for Keras to load it, but is {output}.")
    ranked = ranked_outcomes(study, study.outcomes())
    if not ranked or study.key is None:
        raise UsageError(f"The study '{study.name}' has no finished model to export. See `nas-runner show`.")
    chosen = ranked[0]["number"] if trial is None else trial
    kept = [row["number"] for row in ranked if study.folder.model(row["number"]).exists()]
    row = next(iter(study.rows(tables.trials, trial=chosen)), {})
    if chosen not in kept:
        why = row.get("reason") or "only the best few complete trials keep theirs (--keep)"
        others = f" Use --trial with one of: {', '.join(map(str, kept))}." if kept else ""
        raise UsageError(f"Trial {chosen} has no saved model: {why}.{others}")
    try:
        with published(output) as draft:
            shutil.copyfile(study.folder.model(chosen), draft)
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error.strerror}.") from None
    manifest = Manifest.read(study.folder.data)
    return {
        "study": study.name,
        "trial": chosen,
        "path": str(output),
        "metric": study.settings["metric"],
        "value": next(outcome["value"] for outcome in ranked if outcome["number"] == chosen),
        "metrics": row.get("metrics"),
        "classes": manifest and manifest.spec.classes,
    }
