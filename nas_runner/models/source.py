"""The model behind `predict` and `evaluate`: an exported file, or a study's winner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.isolation.base import Slot
from nas_runner.jobs.inputs import find_space
from nas_runner.models.card import read_card
from nas_runner.models.formats import FORMATS, KERAS
from nas_runner.models.jobs import outputs_of
from nas_runner.models.quantiles import intervals_of
from nas_runner.models.selection import select
from nas_runner.protocol import Member, Predictor
from nas_runner.store.study import StoredStudy
from nas_runner.utils.model_notes import code_file_of


@dataclass(frozen=True)
class Source:
    name: str
    manifest: Manifest | None  # None if a script loaded its data itself
    run: Callable[[Nested[Array], Array | None], list[Array]]  # gives each output, for raw inputs and some rows


def is_file_name(model: str) -> bool:
    """Tell a model's file from a study's name."""
    path = Path(model).expanduser()
    return path.is_file() or path.suffix in (own.suffix for own in FORMATS)


def of_file(model: Path, *, trust_code: bool) -> Source:
    if model.suffix in (own.suffix for own in FORMATS if own is not KERAS):
        raise UsageError(
            f"{model} is for another runtime. Give a .keras file that `export` wrote, or the study's name."
        )
    manifest, code = read_card(model), code_file_of(model.absolute())
    predictor = Predictor([Member(model.absolute())], code=code if trust_code and code.exists() else None)
    return _source(str(model), replace(predictor, data=manifest))


def of_study(study: StoredStudy) -> Source:
    chosen = select(study)
    data = chosen.predictor.data
    if data and isinstance(data.targets, Target):
        data = replace(data, targets=replace(data.targets, threshold=chosen.threshold))
    space, intervals = find_space(study).source, intervals_of(study, chosen)
    return _source(study.name, replace(chosen.predictor, data=data, space=space, intervals=intervals, takes_raw=True))


def _source(name: str, predictor: Predictor) -> Source:
    window = predictor.data.window if predictor.data else None
    return Source(name, predictor.data, partial(outputs_of, predictor, window=window, slot=Slot()))
