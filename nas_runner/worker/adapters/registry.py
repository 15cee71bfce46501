"""Load a space through the adapter for its kind, once a process."""

from functools import cache

from nas_runner.jobs.protocol import SpaceKind, SpaceSource
from nas_runner.worker.adapters.base import SpaceAdapter
from nas_runner.worker.adapters.native import NativeSpace
from nas_runner.worker.adapters.optuna_script import OptunaScript, PickledObjective
from nas_runner.worker.adapters.space_list import SpaceList
from nas_runner.worker.adapters.tuner_script import TunerScript

ADAPTERS: dict[SpaceKind, type[SpaceAdapter]] = {
    SpaceKind.NATIVE: NativeSpace,
    SpaceKind.LIST: SpaceList,
    SpaceKind.OPTUNA_SCRIPT: OptunaScript,
    SpaceKind.TUNER_SCRIPT: TunerScript,
    SpaceKind.PICKLED_OBJECTIVE: PickledObjective,
}


@cache
def load_space(source: SpaceSource) -> SpaceAdapter:
    return ADAPTERS[source.kind](source)
