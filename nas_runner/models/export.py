"""Write a study's answer as one file."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from nas_runner.documents import Export, ModelOrigin
from nas_runner.errors import UsageError
from nas_runner.isolation.base import Slot
from nas_runner.jobs.inputs import find_space
from nas_runner.models.card import CARD_NAME, card_text
from nas_runner.models.jobs import run_job
from nas_runner.models.selection import select
from nas_runner.models.test_scores import intervals_of
from nas_runner.protocol import ExportTask
from nas_runner.spaces.file import split_entry
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import output_file
from nas_runner.utils.model_notes import add_notes

SUFFIXES = (".keras", ".py", ".svg")  # each has a writer in worker/exporting.py


def export_model(study: StoredStudy, output: Path, trial: int | None) -> Export:
    if output.suffix not in SUFFIXES or output.is_dir():
        raise UsageError(f"The model's file name must end in {' or '.join(SUFFIXES)}, but is {output}.")
    chosen = select(study, trial)
    if output.resolve() in [
        Path(name).resolve() for name in study.settings.families or [split_entry(study.settings.space)[0]]
    ]:
        raise UsageError(f"{output} is the study's own space, which would be lost. Choose another name.")
    intervals = None if output.suffix == ".svg" else intervals_of(study, chosen)  # a picture shows only the network
    predictor, ensemble = replace(chosen.predictor, intervals=intervals), chosen.ensemble
    origin: ModelOrigin = {
        "study": study.name,
        "trial": chosen.trial,
        "retrained": chosen.retrained,
        "ensemble": len(predictor.members),
        "trials": [member["trial"] for member in ensemble["members"]] if ensemble else [chosen.trial],
        "threshold": chosen.threshold,
        "metric": study.settings.metric[0],
        # The trial's scores are not those of a model that was trained anew.
        "value": None if chosen.retrained else study.optuna.values()[chosen.trial][0],
        "metrics": None if chosen.retrained else study.trial_row(chosen.trial).metrics,
        "classes": predictor.data and predictor.data.classes,
    }
    if ensemble:
        origin |= {"metric": ensemble["metric"], "value": ensemble["value"], "metrics": None}
    with tempfile.TemporaryDirectory() as scratch:
        model = predictor.members[0].model
        if not predictor.is_its_first_model or model.suffix != output.suffix:
            model = Path(scratch, f"model{output.suffix}")
            # An ensemble's members are saved without their optimizer, but its best trials are kept whole too.
            trained = study.folder.model(ensemble["best_trial"]) if ensemble else predictor.members[0].model
            study.files.fetch(trained)
            task = ExportTask(
                replace(predictor, space=find_space(study).source), model, trained if trained.exists() else None
            )
            run_job("The export", task, Path(scratch), Slot(gpu=""))  # which computes nothing
        with output_file(output) as draft:
            shutil.copyfile(model, draft)
            if output.suffix == ".keras":
                add_notes(draft, {CARD_NAME: card_text(origin, predictor.data)})
    return {**origin, "path": str(output)}
