"""Choose which of a study's models are its answer."""

from dataclasses import dataclass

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
        members = [Member(path) for path in study.files.fetch(study.folder.retrained)]
        if members:
            return Selection(Predictor(members, data=study.manifest), retrained["trial"], retrained=True)
    chosen, kept = order[0] if trial is None else trial, [number for number in order if number in saved]
    if chosen not in kept:
        usual = "only the best few keep theirs (--keep); `nas-runner retrain --trial` makes one"
        others = f" Use --trial with one of: {', '.join(map(str, kept))}." if kept else ""
        raise UsageError(f"Trial {chosen} has no saved model: {study.trial_row(chosen).reason or usual}.{others}")
    members = [Member(path) for path in study.files.fetch(study.folder.model(chosen))]
    return Selection(Predictor(members, data=study.manifest), chosen, retrained=False)
