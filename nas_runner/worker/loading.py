"""Load a saved model: a study's own with the code of its space, and any other in Keras's safe mode."""

import builtins
import json
import runpy
import sys
from pathlib import Path
from typing import cast

import keras
from optuna.trial import FixedTrial

from nas_runner.compat.keras_hooks import quick_saving
from nas_runner.data.container import Spec
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Predictor, SpaceSource
from nas_runner.utils.collector import no_collections
from nas_runner.utils.model_notes import NO_CONFIG, PARAMS, code_file_of, foreign_parts, name_in, read_config, read_note
from nas_runner.utils.packed_weights import unpacked
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import one_line
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.saving import answers_as_recorded, load_weights

_CURE = (
    "Define its layers and functions at the top of their file, not inside another function. Give each layer a "
    "get_config() with all its settings, and keep what it learns in weights."
)


class StoredTrial(FixedTrial):
    """Gives a space the parameters that it once drew."""

    def __init__(self, params: dict[str, object]) -> None:
        super().__init__(params)
        self._drawn = params

    def with_prefix(self, prefix: str) -> "StoredTrial":
        return StoredTrial({name.removeprefix(prefix): value for name, value in self._drawn.items()})


def load_members(predictor: Predictor, supervisor: SupervisorConnection) -> list[keras.Model]:
    members = predictor.members
    with no_collections():
        counted = supervisor.counting(members, "models loaded") if len(members) > 1 else members
        return [load_member(member.model, predictor) for member in counted]


def load_keras(path: Path, code: Path | None, *, compile: bool = False) -> keras.Model:
    """Load in Keras's safe mode. `code` is the file that `export` wrote beside the model, which is run."""
    custom = runpy.run_path(str(code))["CUSTOM_OBJECTS"] if code else None
    with quick_saving():
        return keras.saving.load_model(path, custom, compile=compile)


def load_member(path: Path, predictor: Predictor) -> keras.Model:
    if predictor.space:
        with unpacked(path) as whole:
            return _as_trained(whole, predictor, predictor.space)
    try:
        with unpacked(path) as whole:
            return load_keras(whole, predictor.code)
    except Exception as error:
        code, cause = code_file_of(path), one_line(error)
        if predictor.code:
            raise UsageError(f"The model cannot be loaded with its code ({cause}). {_CURE}") from None
        if code.exists():
            raise UsageError(
                f"{path} cannot be loaded safely by stock Keras, since it needs the code in {code.name}. "
                "If you trust that code, pass --trust-code."
            ) from None
        raise UsageError(
            f"{path} cannot be loaded safely by stock Keras ({cause}). If `export` wrote code with it, put that "
            f"beside it as {code.name}, and pass --trust-code. Otherwise export it again."
        ) from None


def _as_trained(path: Path, predictor: Predictor, space: SpaceSource) -> keras.Model:
    """Load a model by its configuration. If that does not give the trained model back, let the space build it."""

    def by_config() -> keras.Model:
        if reason := read_note(path, NO_CONFIG):
            raise NotImplementedError(reason)
        with quick_saving():
            return keras.saving.load_model(path, custom_objects(path, space), compile=False, safe_mode=False)

    def built_anew() -> keras.Model:
        trial, data = StoredTrial(json.loads(read_note(path, PARAMS) or "{}")), predictor.data
        spec = data and data.spec(predictor.data_folder, data.rows.get("train"), 1)
        model = load_space(space).sample_model(cast(ProxyTrial, trial), cast(Spec, spec))
        load_weights(model, path)
        return model

    causes, failed_call = [], None
    for load in (by_config, built_anew) if read_note(path, PARAMS) else (by_config,):
        model = None
        try:
            if answers_as_recorded(model := load(), path):
                return model
            causes.append("it then answers otherwise than it did in training")
        except UsageError:
            raise
        except Exception as error:  # the user's code may raise anything
            causes.append(one_line(error))
            failed_call = failed_call or (None if model is None else error)
    if failed_call:  # it loads but does not run, as on another backend
        raise failed_call
    raise UsageError(f"The model cannot be loaded with its code ({causes[0]}). {_CURE}")


def custom_objects(model: Path, space: SpaceSource) -> dict[str, object]:
    """Find the user's classes and functions that a model names. The space is imported only if there are any."""
    parts = [*foreign_parts(read_config(model))]
    if not parts:
        return {}
    names = {name: value for module in load_space(space).modules for name, value in vars(module).items()}
    # Keras loads a lambda without its module's names, so this job lends them to it as builtins.
    vars(builtins).update(names | vars(builtins))
    folder = space.path.parent
    local = [own for own in [*sys.modules.values()] if Path(vars(own).get("__file__") or "/").is_relative_to(folder)]
    found = {}
    for part in parts:
        name = name_in(part)
        modules = filter(None, [sys.modules.get(part.get("module") or ""), *load_space(space).modules, *local])
        candidates = [keras.saving.get_registered_object(name), *(vars(module).get(name) for module in modules)]
        found[name] = next(filter(callable, candidates), None)
    return {name: value for name, value in found.items() if value}
