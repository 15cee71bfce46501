"""Foresee which parameters a conditional space will ask for, from the order in which trials drew theirs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from nas_runner.tuning.samplers.wrapper import Params


class Branches:
    """The configurations that began with the same `depth` parameters, the best first, and how they went on."""

    def __init__(self, configurations: Sequence[Params], depth: int = 0) -> None:
        self._configurations, self._depth = configurations, depth
        self.best = configurations[0]

    def completed(self, wanted: Params) -> Params:
        """Drop the parameters that these values switch off. Those that they switch on come from the best trial."""
        found: Params = {}
        node = self
        while (name := node.following(found, wanted)) is not None:
            node = node.onward[name]
            found[name] = wanted.get(name, node.best[name])
        return found

    def following(self, found: Params, wanted: Params) -> str | None:
        if len(self.onward) == 1:
            return next(iter(self.onward))
        switch, by_value = self._switch
        if switch and found[switch] in by_value:
            return by_value[found[switch]]
        as_before = next((name for name in wanted if name not in found and name in self.onward), None)
        return as_before if as_before or None in self.onward else next(iter(self.onward))

    @cached_property
    def _names(self) -> list[str | None]:
        return [[*own, None][self._depth] for own in self._configurations]

    @cached_property
    def onward(self) -> dict[str | None, "Branches"]:
        groups = defaultdict(list)
        for name, own in zip(self._names, self._configurations, strict=True):
            groups[name].append(own)
        return {name: Branches(group, self._depth + 1) for name, group in groups.items()}

    @cached_property
    def _switch(self) -> tuple[str | None, dict[object, str | None]]:
        """Find the earlier parameter whose value alone tells what comes next. Of several, that with fewest values."""
        switches = []
        for name in reversed(list(self.best)[: self._depth]):
            pairs = {(own[name], after) for own, after in zip(self._configurations, self._names, strict=True)}
            if len(dict(pairs)) == len(pairs):
                switches.append((name, dict(pairs)))
        return min(switches, key=lambda switch: len(switch[1]), default=(None, {}))
