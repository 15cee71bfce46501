"""Write a study's answer as one file."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from nas_runner.documents import Export, ModelOrigin
from nas_runner.errors import UsageError
from nas_runner.isolation.base import Slot
from nas_runner.jobs.inputs import find_space
from nas_runner.models.card import card_text
from nas_runner.models.formats import keras_file
from nas_runner.models.jobs import run_job
from nas_runner.models.selection import select
from nas_runner.models.test_scores import intervals_of
from nas_runner.protocol import ExportTask
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import output_file

FORMATS = [keras_file.FORMAT]


def export_model(study: StoredStudy, output: Path, trial: int | None) -> Export:
    by_suffix = {known.suffix: known for known in FORMATS}
    if output.suffix not in by_suffix or output.is_dir():
        raise UsageError(f"The model's file name must end in {' or '.join(by_suffix)}, but is {output}.")
    chosen, file_format = select(study, trial), by_suffix[output.suffix]
    predictor, ensemble = replace(chosen.predictor, intervals=intervals_of(study, chosen)), chosen.ensemble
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
            task = ExportTask(replace(predictor, space=find_space(study).source), file_format.save, model)
            run_job("The export", task, Path(scratch), Slot(gpu=""))  # which computes nothing
        with output_file(output) as draft:
            shutil.copyfile(model, draft)
            file_format.add_card(draft, card_text(origin, predictor.data))
    return {**origin, "path": str(output)}
