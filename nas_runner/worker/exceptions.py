"""Put an exception into words, with the user's frames and none of ours."""

import bdb
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Ending, Finished
from nas_runner.utils.files import is_disk_full

_PACKAGE = Path(__file__).parents[1]
# As TensorFlow, PyTorch, JAX and NVIDIA's libraries say it.
_OUT_OF_MEMORY = re.compile(
    r"^(ResourceExhausted|OutOfMemory)Error|RESOURCE_EXHAUSTED|Out of memory allocating|can't allocate memory"
    r"|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|_STATUS_ALLOC_FAILED"
)
NO_TERMINAL = "A search gives its trials no terminal. `nas-runner debug` runs one in yours."
_LONGEST_REASON = 400
_LONGEST_TRACEBACK = 20_000


class TrialEnded(Exception):
    """Raised to end the trial for a reason that the runner itself has found."""

    def __init__(self, ending: Ending, reason: str) -> None:
        super().__init__(reason)
        self.ending = ending


def describe_exception(error: BaseException, phase: str, space: Path) -> Finished:
    if isinstance(error, TrialEnded):
        return Finished(error.ending, str(error))
    if isinstance(error, UsageError):
        return Finished(Ending.BAD_INPUT, str(error))
    if any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__):
        return Finished(Ending.PRUNED, str(error) or "the space raised TrialPruned")
    text = users_traceback(error, space)
    if isinstance(error, bdb.BdbQuit):
        return Finished(Ending.ERROR, f"it started pdb. {NO_TERMINAL}", text)
    with suppress(OSError):
        print(text, file=sys.stderr)
    return Finished(_classify(error, phase), one_line(error), text)


def one_line(error: BaseException) -> str:
    words = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split("Arguments received by")[0].split()
    text = " ".join(words)
    if len(text) > _LONGEST_REASON:  # TensorFlow's graph errors give the cause last
        text = f"{text[: _LONGEST_REASON // 2]} … {text[-_LONGEST_REASON // 2 :]}"
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def users_traceback(error: BaseException, space: Path) -> str:
    report = traceback.TracebackException.from_exception(error)
    cause: traceback.TracebackException | None = report
    while cause is not None:
        cause.stack[:] = [frame for frame in cause.stack if not _is_ours(Path(frame.filename), space)]
        cause = cause.__cause__ or cause.__context__
    return "".join(report.format()).rstrip()[-_LONGEST_TRACEBACK:]


def _is_ours(file: Path, space: Path) -> bool:
    return file != space and file.is_relative_to(_PACKAGE)


def _classify(error: BaseException, phase: str) -> Ending:
    if is_disk_full(error):
        return Ending.DISK_FULL
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"):
        return Ending.OUT_OF_MEMORY
    if "all elements of input should be between 0 and 1" in str(error):
        return Ending.DIVERGED  # PyTorch's cross-entropy on NaN, since Keras clips all else
    about_shapes = ("negative", "output size", "incompatible", "matching shapes", "compatible shapes")
    if phase in ("build", "trace") and isinstance(error, ValueError):
        innermost = traceback.extract_tb(error.__traceback__)[-1].filename
        from_keras = {"keras", "tensorflow"} & set(Path(innermost).parts)
        if from_keras and any(words in str(error).lower() for words in about_shapes):
            return Ending.INVALID
    return Ending.ERROR
