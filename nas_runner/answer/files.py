"""Fetch an answer's files for a job that runs them, or say why one is missing and what to do."""

import zipfile
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.choosing import other_models
from nas_runner.answer.ensemble import files_of
from nas_runner.answer.logits import with_logits_marked
from nas_runner.answer.record import Answer, Member
from nas_runner.answer.trained_code import trained_code
from nas_runner.data.manifest import Manifest
from nas_runner.data.scoring.intervals import RowIntervals
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Predictor, WeightedModel
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import remove
from nas_runner.utils.model_notes import predicts_with_own_code
from nas_runner.utils.packed_weights import parts_of


def data_of(study: StoredStudy, answer: Answer) -> tuple[Manifest | None, Path]:
    """Describe the data that an answer was fitted to, and give its folder."""
    if later := answer.later_data:
        return Manifest.from_dict(later.manifest), study.folder.path / later.folder
    return study.manifest, study.folder.data


def predictor_for(study: StoredStudy, answer: Answer, *, trust_code: bool = True) -> Predictor:
    """Without `trust_code`, the models load in Keras's safe mode, and none of the study's code runs."""
    models = []
    for member in answer.members:
        path = study.folder.path / (member.latest or member.model)
        study.files.fetch(path)
        if not _is_whole(path):
            raise UsageError(_why_unusable(study, answer, member, path))
        models.append(WeightedModel(path, member.weight))
    manifest, folder = data_of(study, answer)
    data = with_logits_marked(manifest, models[0].model) if manifest else None
    if data and isinstance(data.targets, Target):
        quantiles = tuple(answer.intervals.quantiles) if isinstance(answer.intervals, RowIntervals) else ()
        data = replace(data, targets=replace(data.targets, threshold=answer.threshold, quantiles=quantiles))
    paths = [each.model for each in models]
    if not trust_code and any(map(predicts_with_own_code, paths)):
        raise UsageError("The model has code of its own, which could do anything. To run it, pass --trust-code.")
    space = trained_code(study, paths).source if trust_code else None
    return Predictor(models, space, data, answer.temperature, answer.intervals, data_folder=folder)


def remove_unused(study: StoredStudy, answer: Answer) -> None:
    """Remove the retrained models that the answer no longer has, and the work that led to them."""
    retrained = study.folder.retrained
    names = [name for member in answer.members for name in (member.model, member.latest) if name]
    used = {(study.folder.path / name).parent for name in names} | {data_of(study, answer)[1]}
    paths = {*retrained.iterdir(), *study.files.listed(retrained)}
    for folder in {retrained / path.relative_to(retrained).parts[0] for path in paths} - used:
        study.files.remove(folder)
    remove(study.folder.retraining)


def _why_unusable(study: StoredStudy, answer: Answer, member: Member, path: Path) -> str:
    trial = member.trial
    if answer.retrained or member.latest:
        return (
            f"The retrained model {path} is gone or damaged. "
            f"{study.command('retrain')} makes it again.{other_models(study)}"
        )
    if answer.ensemble:
        return (
            f"The ensemble's model {path} is gone or damaged. Delete {files_of(study, answer)[trial].held_out} to "
            "leave that trial out, or export one network with --trial."
        )
    row, others = study.trial_row(trial), other_models(study, but=trial)
    cure = f"{study.command('retrain', '--trial', str(trial))} makes one.{others}"
    if path.exists():
        return f"The saved model {path} is damaged. {cure}"
    if row.parameters is None:
        return f"Trial {trial} has no saved model, since nas-runner did not see it train one.{others}"
    is_among_the_best = trial in study.ranked()[: study.settings.keep]
    cause = f"{path} is gone" if is_among_the_best else "only the best few trials keep theirs (--keep)"
    return f"Trial {trial} has no saved model: {row.reason or cause}. {cure}"


def _is_whole(model: Path) -> bool:
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.testzip() is None and all(map(Path.exists, parts_of(model)))
    except (OSError, zipfile.BadZipFile):
        return False
