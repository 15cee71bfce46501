"""Choose the families of `auto` that suit the data, and fetch the pretrained weights that they need."""

import logging
import math
from pathlib import Path
from typing import cast

from nas_runner.data.encoders import encoder_for
from nas_runner.data.pretrained import NONE, TOKENIZER, digest_of_weights, pretrained_file
from nas_runner.data.readers.registry import first_texts, kinds_of_data
from nas_runner.errors import UsageError
from nas_runner.options.calls import Overrides
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.options.table import DataOptions
from nas_runner.tuning.spaces.bundled import bundled_spaces
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.utils.stored import from_stored

_log = logging.getLogger("nas_runner")


def suited_families(overrides: Overrides) -> list[SpaceFile]:
    options = from_stored(DataOptions, overrides)
    kinds = kinds_of_data(Path(options.data), options) if options.data else ["images"]  # as the sample data is
    suited = [space for space in map(SpaceFile.read, bundled_spaces()) if space.traits.family_for in kinds]
    most = cast(float, overrides.get("max_params") or math.inf)
    suited = [space for space in suited if space.traits.fewest_parameters <= most]
    return [space for space in suited if _has_its_weights(space, overrides)]


def fetch_weights(space: SpaceFile, overrides: Overrides) -> Overrides:
    """Fetch what a space needs of pretrained models, and give the setting that names its sentence encoder."""
    folder, options = cast(str | None, overrides.get("pretrained")), from_stored(DataOptions, overrides)
    for name in space.traits.pretrained:
        pretrained_file(folder, name)
    if not (space.traits.sentence_encoder and options.data and (texts := first_texts(Path(options.data), options))):
        return {}
    encoder = encoder_for(texts, folder)
    pretrained_file(folder, encoder, TOKENIZER)
    pretrained_file(folder, encoder)
    return {"encoder": encoder}


def hold_to_weights(space: SpaceFile, settings: Settings, origin: Origin) -> None:
    """Record the pretrained weights that a study uses, and refuse others under the same name."""
    for name in filter(None, [*space.traits.pretrained, settings.encoder]):
        path = pretrained_file(settings.pretrained, name)
        if origin.weights.setdefault(name, digest := digest_of_weights(path)) != digest:
            raise UsageError(
                f"{path} holds other weights of {name} than the study began with. Give those with --pretrained FOLDER, "
                "or start another study with --study NAME."
            )


def _has_its_weights(space: SpaceFile, overrides: Overrides) -> bool:
    folder = overrides.get("pretrained")
    try:
        fetch_weights(space, overrides)
    except UsageError as error:
        if folder not in (None, NONE) and (space.traits.pretrained or not Path(str(folder)).is_dir()):
            raise
        if folder != NONE:
            _log.warning(f"auto goes on without the family {space.name}, so its model may be worse. {error}")
        return False
    return True
