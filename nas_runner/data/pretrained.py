"""Find pretrained weights: in a folder that the user chose, or on Hugging Face's hub, which are then kept on disk."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError

NONE = "none"  # as --pretrained
_FILE, _SECONDS_TO_CONNECT = "model.safetensors", 5
# The revision and the SHA-256 of the weights that the bundled spaces were made for.
_PINNED = {
    "timm/resnet18.a1_in1k": (
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "facebook/dinov2-small": (
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
}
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


def digest_of_weights(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _from_the_hub(name: str) -> Path:
    import huggingface_hub as hub

    revision, digest = _PINNED.get(name, (None, None))
    if isinstance(kept := hub.try_to_load_from_cache(name, _FILE, revision=revision), str):
        return Path(kept)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its advice to log in is not for public models
    cure = f"pass --pretrained FOLDER with the file FOLDER/{name}/{_FILE}"
    try:
        # With no network, this fails at once, where the download would try for half a minute.
        with suppress(hub.errors.HfHubHTTPError):
            hub.get_hf_file_metadata(hub.hf_hub_url(name, _FILE, revision=revision), timeout=_SECONDS_TO_CONNECT)
        _log.warning(
            f"Downloading the pretrained weights of {name} from Hugging Face, once, into "
            f"{hub.constants.HF_HUB_CACHE}. To do without, pass --pretrained none."
        )
        path = Path(str(hub.hf_hub_download(name, _FILE, revision=revision)))  # which tries again while the hub is busy
    except Exception as error:  # the hub passes on those of whichever library it connects with
        raise UsageError(
            f"The pretrained weights of {name} cannot be downloaded ({type(error).__name__}). Connect to the network, "
            f"or {cure}."
        ) from None
    if digest and digest_of_weights(path) != digest:
        for file in (path.resolve(), path):  # or the next call would find them in the cache
            file.unlink(missing_ok=True)
        raise UsageError(f"What was downloaded for {name} is not its published weights. Try again, or {cure}.")
    return path
