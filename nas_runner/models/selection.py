"""Choose which of a study's models are its answer."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from nas_runner.errors import UsageError
from nas_runner.protocol import Member, Predictor
from nas_runner.store.study import StoredStudy


@dataclass(frozen=True)
class Selection:
    predictor: Predictor
    trial: int
    retrained: bool


def select(study: StoredStudy, trial: int | None = None) -> Selection:
    """Choose what `retrain` made, or else the best trial's model; or that of `trial`."""
    order = study.ranked()
    if not order or study.key is None:
        raise UsageError(f"The study '{study.name}' has no finished model to export. See `nas-runner show`.")
    saved, retrained = study.kept_models(), study.result_for_best("retrained", order[0])
    if retrained and (trial is None or (trial == retrained["trial"] and trial not in saved)):
        paths = study.files.fetch(study.folder.retrained)
        if len(paths) < retrained["ensemble"] or not all(map(_is_whole, paths)):
            others = _use_another([number for number in order if number in saved])
            raise UsageError(
                f"The retrained model in {study.folder.retrained} is gone or damaged. "
                f"`nas-runner retrain` makes it again.{others}"
            )
        return Selection(Predictor([*map(Member, paths)], data=study.manifest), retrained["trial"], retrained=True)
    chosen, kept = order[0] if trial is None else trial, [number for number in order if number in saved]
    cure = f"`nas-runner retrain --trial {chosen}` makes one.{_use_another([n for n in kept if n != chosen])}"
    if chosen not in kept:
        raise UsageError(f"Trial {chosen} has no saved model: {_why_no_model(study, chosen, order)}. {cure}")
    paths = study.files.fetch(study.folder.model(chosen))
    if not all(map(_is_whole, paths)):
        raise UsageError(f"The saved model {study.folder.model(chosen)} is damaged. {cure}")
    return Selection(Predictor([*map(Member, paths)], data=study.manifest), chosen, retrained=False)


def _why_no_model(study: StoredStudy, trial: int, order: list[int]) -> str:
    row = study.trial_row(trial)
    if row.reason or row.parameters is None:
        return row.reason or "nas-runner saw it train none"
    if trial in order[: study.settings.keep]:
        return f"{study.folder.model(trial)} is gone"
    return "only the best few keep theirs (--keep)"


def _use_another(kept: list[int]) -> str:
    return f" Or use --trial with one of: {', '.join(map(str, kept))}." if kept else ""


def _is_whole(model: Path) -> bool:
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False
