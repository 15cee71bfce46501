"""Decide what to standardise in a data file, where neither --scale nor the space has said."""

from pathlib import Path

from nas_runner.data.manifest import Manifest
from nas_runner.jobs.isolation.base import Job, Slot
from nas_runner.jobs.protocol import OwnScaling, ScalingTask
from nas_runner.jobs.runner import PendingJob, RunJob
from nas_runner.store.folder import StudyFolder
from nas_runner.tuning.spaces.file import SpaceFile


def scale_for_models(
    space: SpaceFile,
    manifest: Manifest,
    data: Path,
    folder: StudyFolder,
    run: RunJob,
    pretrained: str | None,
    notes: list[str],
) -> str:
    """Build a few models for data that is scaled in full, and leave unscaled what they need as it is."""
    if manifest.scale == "none":
        return "all"
    job = Job(ScalingTask(space.source, data, pretrained), folder.log("data"), folder.stack("data"), Slot(gpu=""))
    messages = run(PendingJob("Building a sample model", job), None).messages
    models = [message for message in messages if isinstance(message, OwnScaling)]
    if not models:
        notes.append("No model could be built beforehand to see whether it scales its data itself. --scale can say so.")
    scaled = []
    for part, subject in (("inputs", "inputs are"), ("target", "target is")):
        reasons = [getattr(model, part) for model in models]
        reason = next(filter(None, reasons), None)
        if reason is None or manifest.scale not in (part, "all"):
            scaled.append(part)
        elif all(reasons):
            notes.append(f"The {subject} not standardised for this model, since {reason}. --scale overrides that.")
        else:
            notes.append(
                f"Warning: the {subject} not standardised, since in some of the space's models {reason}. "
                "Others may train poorly: let each model scale for itself, or choose with --scale."
            )
    return "all" if len(scaled) == 2 else "".join(scaled) or "none"
