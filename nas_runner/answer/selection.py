"""Choose which of a study's models are its answer."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.answer.ensemble import ensemble_of
from nas_runner.api.results import Ensemble
from nas_runner.data.scoring.metrics import TUNED
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Member, Predictor
from nas_runner.store.study import StoredStudy


@dataclass(frozen=True)
class Selection:
    predictor: Predictor
    trial: int  # of an ensemble, its weightiest member
    threshold: float | None
    retrained: bool = False
    ensemble: Ensemble | None = None


def select(study: StoredStudy, trial: int | None = None) -> Selection:
    """Choose the ensemble, or what `retrain` made, or else the best trial's model; or that of `trial`."""
    order = study.ranked()
    if not order or study.key is None:
        raise UsageError(f"The study '{study.name}' has no finished model to export. See {study.command('show')}.")
    if trial is None and (ensemble := ensemble_of(study)):
        return _select_ensemble(study, ensemble)
    saved, retrained = study.kept_models(), study.result_for_best("retrained", order[0])
    # Beside an ensemble, only its trial's number can name the retrained model.
    is_named = retrained and trial == retrained["trial"] and (trial not in saved or study.settings.ensemble)
    if not retrained or not (trial is None or is_named):
        return select_trial(study, order[0] if trial is None else trial)
    paths = study.files.fetch(study.folder.retrained)
    if len(paths) < retrained["ensemble"] or not all(map(_is_whole, paths)):
        others = _use_another([number for number in order if number in saved])
        raise UsageError(
            f"The retrained model in {study.folder.retrained} is gone or damaged. "
            f"{study.command('retrain')} makes it again.{others}"
        )
    return replace(_of_trial(study, retrained["trial"], paths), retrained=True)


def select_trial(study: StoredStudy, trial: int) -> Selection:
    order, saved = study.ranked(), study.kept_models()
    kept = [number for number in order if number in saved]
    others, row = _use_another([number for number in kept if number != trial]), study.trial_row(trial)
    cure, lack = f"{study.command('retrain', '--trial', str(trial))} makes one.", f"Trial {trial} has no saved model"
    if trial not in order:
        raise UsageError(f"{lack}, since it is not a complete trial of '{study.name}'.{others}")
    if trial not in kept and row.parameters is None:
        raise UsageError(f"{lack}, since nas-runner did not see it train one.{others}")
    if trial not in kept:
        raise UsageError(f"{lack}: {row.reason or _why_not_kept(study, trial, order)}. {cure}{others}")
    paths = study.files.fetch(study.folder.model(trial))
    if not all(map(_is_whole, paths)):
        raise UsageError(f"The saved model {study.folder.model(trial)} is damaged. {cure}{others}")
    return _of_trial(study, trial, paths)


def _of_trial(study: StoredStudy, trial: int, paths: list[Path]) -> Selection:
    is_tuned = any(name.removeprefix("val_") in TUNED for name in study.settings.metric)
    threshold = (study.trial_row(trial).metrics or {}).get("threshold") if is_tuned else None
    return Selection(Predictor([*map(Member, paths)], data=study.manifest), trial, threshold)


def _select_ensemble(study: StoredStudy, ensemble: Ensemble) -> Selection:
    members = []
    for entry in ensemble["members"]:
        files = study.folder.member(entry["trial"])
        for path in map(files.model, entry["folds"]):
            study.files.fetch(path)
            if not _is_whole(path):
                raise UsageError(
                    f"The ensemble's model {path} is gone or damaged. Delete {files.held_out} to leave that trial "
                    "out, or export one network with --trial."
                )
            members.append(Member(path, entry["weight"] / len(entry["folds"])))
    predictor = Predictor(members, data=study.manifest, temperature=ensemble["temperature"])
    return Selection(predictor, ensemble["members"][0]["trial"], ensemble["threshold"], ensemble=ensemble)


def _why_not_kept(study: StoredStudy, trial: int, order: list[int]) -> str:
    if trial in order[: study.settings.keep]:
        return f"{study.folder.model(trial)} is gone"
    return "only the best few trials keep theirs (--keep)"


def _use_another(kept: list[int]) -> str:
    return f" You can choose a trial that has one with --trial: {', '.join(map(str, kept))}." if kept else ""


def _is_whole(model: Path) -> bool:
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False
