"""Find the code that an answer's models were trained with, since the user may have edited their layers since."""

from pathlib import Path

from nas_runner.errors import UsageError
from nas_runner.jobs.inputs import find_space
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.spaces.code import digest_of, reached_from
from nas_runner.tuning.spaces.file import SpaceFile, copy_of
from nas_runner.utils.model_notes import SPACE_DIGEST, foreign_parts, has_only_weights, name_in, read_config, read_note


def trained_code(study: StoredStudy, models: list[Path]) -> SpaceFile:
    """Give the space as it is now, unless it defines the models' own layers differently."""
    current, digests, names = find_space(study), set(), set[str]()
    for model in models:
        if parts := [*foreign_parts(read_config(model))]:
            digests.add(read_note(model, SPACE_DIGEST))
            names |= {name_in(part).rpartition(">")[2] for part in parts}
            names |= {current.source.entry or "build"} if has_only_weights(model) else set()
    versions = [_version(study, current, digest) for digest in digests]
    meanings = {_meaning(version, names) for version in versions}
    if len(meanings) > 1:
        raise UsageError(
            "The ensemble's models were trained with different versions of your own layers, so they cannot be one "
            f"model. Export one with --trial N, or train one anew with {study.command('retrain', '--trial', 'N')}."
        )
    return current if meanings <= {_meaning(current, names)} else versions[0]


def _version(study: StoredStudy, current: SpaceFile, digest: str | None) -> SpaceFile:
    """Up to format 2, a study kept only the version of its last run."""
    if digest == current.digest():
        return current
    folder = study.folder.space_version(digest) if digest and digest.isalnum() else study.folder.space
    study.files.fetch(folder)
    return current.copy_in(folder) if copy_of(current.source.path, folder).exists() else current


def _meaning(space: SpaceFile, names: set[str]) -> tuple[str, ...]:
    """Hash what these names stand for. A lambda may use whatever the function around it does."""
    roots = sorted(names | {"build"} if "__lambda__" in names else names)
    return tuple(
        digest_of([statement for name in roots for statement in reached_from(own.tree, name)], own.neighbours)
        for own in space.families or [space]
    )
