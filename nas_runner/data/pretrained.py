"""Find pretrained weights: in a folder that the user chose, or on Hugging Face's hub, which are then kept on disk."""

import logging
from pathlib import Path

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError

NONE = "none"  # as --pretrained
_FILE, _SECONDS_TO_CONNECT = "model.safetensors", 5
_log = logging.getLogger("nas_runner")


def read_weights(folder: str | None, name: str) -> dict[str, Array]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = weights_file(folder, name)
    try:
        return dict(load_file(path))
    except SafetensorError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it, and fetch it again.") from None


def weights_file(folder: str | None, name: str) -> Path:
    """Give the file of a model such as timm/resnet18.a1_in1k, and download it if need be."""
    if folder == NONE:
        raise UsageError(f"--pretrained none rules out the weights of {name}. Leave it out, or choose another space.")
    if folder is None:
        return _from_the_hub(name)
    path = Path(folder, name, _FILE)
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Copy it there from the model {name} on Hugging Face.")
    return path


def _from_the_hub(name: str) -> Path:
    import huggingface_hub as hub

    if isinstance(kept := hub.try_to_load_from_cache(name, _FILE), str):
        return Path(kept)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its advice to log in is not for public models
    try:
        size = hub.get_hf_file_metadata(hub.hf_hub_url(name, _FILE), timeout=_SECONDS_TO_CONNECT).size or 0
        _log.warning(
            f"Downloading the pretrained weights of {name} ({size / 10**6:.0f} MB) from Hugging Face, once, into "
            f"{hub.constants.HF_HUB_CACHE}. To do without, pass --pretrained none."
        )
        return Path(str(hub.hf_hub_download(name, _FILE)))
    except Exception as error:  # the hub passes on those of whichever library it connects with
        raise UsageError(
            f"The pretrained weights of {name} cannot be downloaded ({type(error).__name__}). Connect to the network, "
            f"or pass --pretrained FOLDER with the file FOLDER/{name}/{_FILE}."
        ) from None
