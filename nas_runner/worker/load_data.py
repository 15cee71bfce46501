"""Run the space's `load_data` once, in a process that is thrown away afterwards."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

import keras

from nas_runner.data.container import Data
from nas_runner.data.dataset import Stream
from nas_runner.data.prepare import prepare
from nas_runner.data.sources import from_load_data
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import DataTask
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.files_read import FilesRead
from nas_runner.worker.pipelines.opening import open_split
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.user_functions import function_in


def load_data(task: DataTask, supervisor: SupervisorConnection) -> None:
    space = load_space(task.space)
    if space.brings_its_data and not (task.options.folds or task.options.split or task.options.quantiles):
        return
    module, load = space.module, function_in(space.module, "load_data")
    if load is None:
        raise UsageError(f"{task.space.path.name} has no load_data(). Add one, or pass --data FILE.")
    supervisor.enter("data", "load_data")
    keras.utils.set_random_seed(task.options.seed)
    files, trial = FilesRead(task.space, task.folder), ProxyTrial(supervisor, 0)
    with files.watching():
        data = _as_data(load())
        train, validation, test = (
            _as_stream(split, module, name, trial) if callable(split) else split
            for name, split in (("train", data.train), ("validation", data.validation), ("test", data.test))
        )
    supervisor.mark("conversion")
    dataset = from_load_data(
        replace(data, train=train, validation=validation, test=test, sources=data.sources or files.sources())
    )
    prepare(dataset, task.folder, task.options, [], float_type=keras.config.floatx())


def _as_data(result: object) -> Data:
    if isinstance(result, Data):
        return result
    if isinstance(result, tuple) and len(result) == 2 and all(isinstance(part, tuple) for part in result):
        lengths = [{len(array) for array in part if hasattr(array, "shape")} for part in result]
        if lengths[0] != lengths[1]:
            raise UsageError(
                "load_data() returned two splits without saying what they are. "
                "Return nas_runner.Data(train=(x, y), validation=(x_val, y_val))."
            )
    return Data(train=result)


def _as_stream(function: Callable[..., object], module: ModuleType, split: str, trial: ProxyTrial) -> Stream:
    name = next((name for name, value in vars(module).items() if value is function), None)
    if name is None:
        raise UsageError(
            f"The {split} split must be a top-level function of the space, not a lambda or an inner "
            "function, since each trial calls it by name in its own process."
        )
    return open_split(function, name, trial).look_at(targets=split == "train")
