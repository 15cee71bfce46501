"""Load a saved model: a study's own with the code of its space, and any other in Keras's safe mode."""

import builtins
import sys
from pathlib import Path

import keras

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Predictor, SpaceSource
from nas_runner.utils.model_notes import code_file_of, foreign_parts, name_in, read_config
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.exceptions import one_line
from nas_runner.worker.formats.runtimes import load_keras


def load_members(predictor: Predictor) -> list[keras.Model]:
    return [load_member(member.model, predictor) for member in predictor.members]


def load_member(path: Path, predictor: Predictor) -> keras.Model:
    space = predictor.space
    try:
        if space:
            return keras.saving.load_model(path, custom_objects(path, space), compile=False, safe_mode=False)
        return load_keras(path, predictor.code)
    except UsageError:
        raise
    except Exception as error:
        code, cause = code_file_of(path), one_line(error)
        if space or predictor.code:
            raise UsageError(
                f"The model cannot be loaded with its code ({cause}). Define its layers and functions at the top of "
                "their file, not inside another function, and give each layer with settings a get_config()."
            ) from None
        if code.exists():
            raise UsageError(
                f"{path} cannot be loaded safely by stock Keras, since it needs the code in {code.name}. "
                "If you trust that code, pass --trust-code."
            ) from None
        raise UsageError(
            f"{path} cannot be loaded safely by stock Keras ({cause}). If `export` wrote code with it, put that "
            f"beside it as {code.name}, and pass --trust-code. Otherwise export it again."
        ) from None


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
