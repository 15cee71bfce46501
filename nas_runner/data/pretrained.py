"""Find pretrained weights: in a folder that the user chose, or on Hugging Face's hub, which are then kept on disk."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError

NONE = "none"  # as --pretrained
WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SECONDS_TO_CONNECT = 5
# The revision of each model that the bundled spaces were made for, and the SHA-256 of its files.
_PINNED = {
    "timm/mobilenetv3_small_100.lamb_in1k": (
        "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        {WEIGHTS: "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697"},
    ),
    "timm/resnet18.a1_in1k": (
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        {WEIGHTS: "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"},
    ),
    "facebook/dinov2-small": (
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        {WEIGHTS: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"},
    ),
    ENGLISH: (
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        {
            WEIGHTS: "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
            TOKENIZER: "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
        },
    ),
    MULTILINGUAL: (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        {
            WEIGHTS: "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
            TOKENIZER: "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
        },
    ),
}
_log = logging.getLogger("nas_runner")


def read_weights(folder: str | None, name: str) -> dict[str, Array]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = pretrained_file(folder, name)
    try:
        return dict(load_file(path))
    except SafetensorError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it, and fetch it again.") from None


def pretrained_file(folder: str | None, name: str, file: str = WEIGHTS) -> Path:
    """Give a file of a model such as timm/resnet18.a1_in1k, and download it if need be."""
    if folder == NONE:
        raise UsageError(f"--pretrained none rules out the weights of {name}. Leave it out, or choose another space.")
    if folder is None:
        return _from_the_hub(name, file)
    path = Path(folder, name, file)
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Copy it there from the model {name} on Hugging Face.")
    return path


def digest_of_weights(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _from_the_hub(name: str, file: str) -> Path:
    import huggingface_hub as hub

    revision, digests = _PINNED.get(name, (None, {}))
    if isinstance(kept := hub.try_to_load_from_cache(name, file, revision=revision), str):
        return Path(kept)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its advice to log in is not for public models
    cure = f"pass --pretrained FOLDER with the file FOLDER/{name}/{file}"
    try:
        # With no network, this fails at once, where the download would try for half a minute.
        with suppress(hub.errors.HfHubHTTPError):
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=revision), timeout=_SECONDS_TO_CONNECT)
        _log.warning(
            f"Downloading the {'pretrained weights' if file == WEIGHTS else 'vocabulary'} of {name} from Hugging Face, "
            f"once, into {hub.constants.HF_HUB_CACHE}. To do without, pass --pretrained none."
        )
        path = Path(str(hub.hf_hub_download(name, file, revision=revision)))  # which tries again while the hub is busy
    except Exception as error:  # the hub passes on those of whichever library it connects with
        raise UsageError(
            f"The pretrained weights of {name} cannot be downloaded ({type(error).__name__}). Connect to the network, "
            f"or {cure}."
        ) from None
    if file in digests and digest_of_weights(path) != digests[file]:
        for own in (path.resolve(), path):  # or the next call would find them in the cache
            own.unlink(missing_ok=True)
        raise UsageError(f"What was downloaded for {name} is not its published weights. Try again, or {cure}.")
    return path
