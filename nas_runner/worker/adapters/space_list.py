"""Several spaces that are searched as one. A trial first chooses its family, whose parameters carry its name."""

from types import ModuleType

import keras

from nas_runner.data.container import Spec
from nas_runner.jobs.protocol import FAMILY
from nas_runner.worker.adapters.native import NativeSpace
from nas_runner.worker.proxy import ProxyTrial


class SpaceList(NativeSpace):
    @property
    def modules(self) -> list[ModuleType]:
        return [family.module for family in self._families.values()]

    def build(self, trial: ProxyTrial, spec: Spec) -> keras.Model:
        family, own_trial = self._chosen(trial)
        keras.config.set_dtype_policy(family.dtype_policy)
        return family.build(own_trial, spec)

    def fit_options(self, trial: ProxyTrial, spec: Spec) -> dict[str, object]:
        family, own_trial = self._chosen(trial)
        return family.fit_options(own_trial, spec)

    def _load(self) -> None:
        self._families, usual = dict[str, NativeSpace](), keras.config.dtype_policy()
        for source in self.source.families:
            self._families[source.path.stem] = NativeSpace(source)
            keras.config.set_dtype_policy(usual)  # one family's choice must not carry over to the next
        self.module = self._families[self.source.path.stem].module

    def _chosen(self, trial: ProxyTrial) -> tuple[NativeSpace, ProxyTrial]:
        name = trial.suggest_categorical(FAMILY, list(self._families))
        return self._families[name], trial.with_prefix(f"{name}.")
