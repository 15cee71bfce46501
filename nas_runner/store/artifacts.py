"""Offer a trial's files to optuna-dashboard, as links in one folder where Optuna would put copies."""

import os
from contextlib import suppress
from pathlib import Path

from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import remove
from nas_runner.utils.model_notes import PICTURE, read_note

_KINDS = {
    "log": ("txt", "text/plain"),
    "summary": ("txt", "text/plain"),
    "model": ("keras", "application/zip"),
    "picture": ("svg", "image/svg+xml"),
}


def offer_artifacts(stored: StoredStudy, trial: int, architecture: str | None) -> None:
    folder = stored.folder
    files = {"log": folder.log(trial), "summary": folder.log(f"{trial}.summary"), "model": folder.model(trial)}
    files["picture"] = folder.picture(trial)
    if architecture:
        files["summary"].write_text(architecture, "utf-8", "replace")
    if picture := read_note(folder.model(trial), PICTURE):
        files["picture"].write_text(picture, "utf-8")
    stored.location.artifacts.mkdir(exist_ok=True)
    for kind, (suffix, mimetype) in _KINDS.items():
        link = _link(stored, trial, kind)
        with suppress(OSError):  # the file is not there, or this file system has no links
            if files[kind].stat().st_size:
                remove(link)
                link.symlink_to(os.path.relpath(files[kind], link.parent))
                stored.optuna.add_artifact(trial, link.name, f"trial-{trial}-{kind}.{suffix}", mimetype)


def withdraw_model(stored: StoredStudy, trial: int) -> None:
    link = _link(stored, trial, "model")
    stored.optuna.drop_artifact(link.name)
    remove(link)
    stored.files.remove(stored.folder.model(trial))


def _link(stored: StoredStudy, trial: int, kind: str) -> Path:
    """Name a link as the dashboard needs: only in hexadecimal digits and hyphens."""
    return stored.location.artifacts / f"{stored.key}-{trial}-{list(_KINDS).index(kind)}"
