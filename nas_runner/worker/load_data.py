"""Run the space's `load_data` once, in a process that is thrown away afterwards."""

from dataclasses import replace
from typing import Any

import keras

from nas_runner.data.container import Data
from nas_runner.data.prepare import Stream, prepare
from nas_runner.errors import UsageError
from nas_runner.protocol import DataTask, Ending, Finished
from nas_runner.worker.adapters.importing import Space, import_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.pipelines.caching import open_split
from nas_runner.worker.pipelines.datasets import look_at
from nas_runner.worker.proxy import ProxyTrial


def load_data(task: DataTask, supervisor: SupervisorConnection) -> Finished:
    space = import_space(task.space)
    load = space.function("load_data")
    if load is None:
        raise UsageError(f"{task.space.path.name} has no load_data(). Add one, or pass --data FILE.")
    supervisor.enter("data", "load_data")
    keras.utils.set_random_seed(task.options.seed)
    data = _as_data(load())
    streams = {
        name: _as_stream(split, space, name, ProxyTrial(supervisor, 0))
        for name in ("train", "validation", "test")
        if callable(split := getattr(data, name))
    }
    changes: dict[str, Any] = streams
    supervisor.mark("conversion")
    prepare(
        replace(data, **changes),
        task.folder,
        task.options,
        [],
        keras.config.floatx(),
    )
    return Finished(Ending.COMPLETED)


def _as_data(result: Any) -> Data:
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


def _as_stream(function: Any, space: Space, split: str, trial: ProxyTrial) -> Stream:
    name = next((name for name, value in vars(space.module).items() if value is function), None)
    if name is None:
        raise UsageError(
            f"The {split} split must be a top-level function of the space, not a lambda or an inner "
            "function, since each trial calls it by name in its own process."
        )
    return look_at(open_split(function, name, trial), targets=split == "train")
