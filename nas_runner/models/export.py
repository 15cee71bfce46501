"""Write a study's winner as one `.keras` file."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_runner.errors import UsageError
from nas_runner.models.card import add_card
from nas_runner.models.jobs import run_job
from nas_runner.protocol import ExportTask
from nas_runner.settings.inputs import find_space
from nas_runner.store.study import StoredStudy
from nas_runner.store.summary import current_result, manifest_of
from nas_runner.utils.files import output_file


@dataclass(frozen=True)
class Winner:
    trial: int
    models: list[Path]
    retrained: bool


def find_winner(study: StoredStudy, trial: int | None = None) -> Winner:
    """What `retrain` made, or else the best trial's model; or that of `trial`."""
    order = study.ranked()
    if not order or study.key is None:
        raise UsageError(f"The study '{study.name}' has no finished model to export. See `nas-runner show`.")
    chosen, saved = order[0] if trial is None else trial, study.kept_models()
    retrained = current_result(study, "retrained", order[0])
    is_meant = trial is None or (retrained and retrained["trial"] == trial and trial not in saved)
    if retrained and is_meant and (members := study.files.fetch(study.folder.retrained)):
        return Winner(retrained["trial"], members, retrained=True)
    if chosen not in (kept := [number for number in order if number in saved]):
        row = study.trial_row(chosen)
        why = row.get("reason") or "only the best few keep theirs (--keep); `nas-runner retrain --trial` makes one"
        others = f" Use --trial with one of: {', '.join(map(str, kept))}." if kept else ""
        raise UsageError(f"Trial {chosen} has no saved model: {why}.{others}")
    return Winner(chosen, study.files.fetch(study.folder.model(chosen)), retrained=False)


def export_model(study: StoredStudy, output: Path, trial: int | None) -> dict[str, Any]:
    if output.suffix != ".keras" or output.is_dir():
        raise UsageError(f"The model's file name must end in .keras, for Keras to load it, but is {output}.")
    winner, manifest = find_winner(study, trial), manifest_of(study)
    row = study.trial_row(winner.trial)
    about = {
        "study": study.name,
        "trial": winner.trial,
        "retrained": winner.retrained,
        "ensemble": len(winner.models),
        "metric": study.settings["metric"][0],
        # The trial's scores are not those of a model that was trained anew.
        "value": None if winner.retrained else study.optuna.values()[winner.trial][0],
        "metrics": None if winner.retrained else row.get("metrics"),
        "classes": manifest and manifest.classes,
    }
    scales = manifest and (
        (manifest.recipe and manifest.recipe.changes_inputs) or getattr(manifest.targets, "scale", None)
    )
    with tempfile.TemporaryDirectory() as scratch:
        model = winner.models[0]
        if scales or winner.models[1:]:
            model = Path(scratch, "model.keras")
            task = ExportTask(find_space(study).source, winner.models, manifest.as_dict() if manifest else None, model)
            run_job("The export", task, Path(scratch))
        with output_file(output) as draft:
            shutil.copyfile(model, draft)
            add_card(draft, about, manifest)
    return about | {"path": str(output)}
