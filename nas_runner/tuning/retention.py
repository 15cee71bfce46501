"""Keep the leading trials' models and checkpoints where every runner finds them, and drop the others."""

import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

from nas_runner.answer.current import stored_answer
from nas_runner.answer.ensemble import MOST_CANDIDATES, most_useful
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Best, SpaceKind
from nas_runner.options.settings.settings import Settings
from nas_runner.store.artifacts import withdraw_model
from nas_runner.store.ranking import worth_keeping
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.continuations import may_go_on
from nas_runner.tuning.leaderboard import Leaderboard
from nas_runner.utils import packed_weights
from nas_runner.utils.files import atomic_write, changed_files, remove
from nas_runner.utils.model_notes import has_frozen_layers

_SHARE_OF_A_LEASE = 0.25  # between two copies of a checkpoint to the server
_NEWCOMER = 2**62


class ModelRetention:
    def __init__(self, stored: StoredStudy, settings: Settings, kind: SpaceKind, leaders: Leaderboard) -> None:
        self._stored, self._settings, self._leaders, self._may_continue = stored, settings, leaders, kind.is_native
        self._shared: dict[int, tuple[float, dict[Path, int]]] = {}  # when last, and each file's time then
        self._drop_spare_files()  # since a kill may have come between telling and clearing up

    def is_worth_keeping(self, best: Best) -> bool:
        return _NEWCOMER in self._to_keep(self._leaders.values | {_NEWCOMER: best.values(self._settings.metric)})

    def share_checkpoints(self, trial: int, *, at_once: bool = False) -> None:
        since, known = self._shared.get(trial, (0.0, {}))
        is_due = at_once or time.monotonic() - since > _SHARE_OF_A_LEASE * self._settings.lease
        if is_due and self._stored.location.is_shared:
            for path in changed_files(self._stored.folder.checkpoints(trial), known):
                self._stored.files.share(path)
                self._shared[trial] = (time.monotonic(), known)

    def fetch_checkpoints(self, trial: int) -> None:
        """Have a trial's checkpoints lie here, whole. One that does already is as late as the server's."""
        stored = self._stored
        for path in stored.files.listed(stored.folder.checkpoint(trial).parent):
            if path.name.startswith(f"{trial}.") and not path.exists():
                stored.files.fetch(path)
        for path in filter(packed_weights.parts_of, stored.folder.checkpoints(trial)):  # of the trial that it continues
            with suppress(UsageError), atomic_write(path) as draft:  # which then starts again
                packed_weights.unpack(path, draft)

    def settle_files(self, trial: int, *, keep_model: bool) -> None:
        """Share or drop a trial's model. Do this before it is told, so that a complete trial never lacks one."""
        (self._stored.files.share if keep_model else remove)(self._stored.folder.model(trial))
        for path in self._stored.folder.member(trial).on_disk() if self._settings.ensemble else []:
            (self._stored.files.share if keep_model else remove)(path)
        if keep_model and self._may_continue:
            self.share_checkpoints(trial, at_once=True)

    def clear_up(self, trial: int) -> None:
        stored = self._stored
        for path in stored.folder.checkpoints(trial) if trial not in self._leaders.values else []:
            stored.files.remove(path)
        remove(stored.folder.stack(trial))
        self._shared.pop(trial, None)
        kept = stored.kept_models()
        if trial in kept:
            saved = {number: values for number, values in self._leaders.values.items() if number in kept}
            for number in ({trial} | saved.keys()) - self._to_keep(saved):
                withdraw_model(stored, number)
        self._drop_spare_files()
        self._pack(trial)

    def _pack(self, trial: int) -> None:
        """Keep one copy of the frozen weights. Runners on several hosts each need whole files."""
        folder = self._stored.folder
        if self._stored.location.is_shared:
            return
        members = [path for path in folder.member(trial).on_disk() if path.suffix == ".keras"]
        models = (path for path in (*members, folder.model(trial)) if path.exists() and packed_weights.is_large(path))
        if any(map(has_frozen_layers, models)):
            for path in (*members, *folder.checkpoints(trial)):
                packed_weights.pack(path)
        archives = chain(folder.members.glob("*.keras"), folder.checkpoint(trial).parent.glob("*.npz"))
        packed_weights.remove_unused(folder.weights, archives)

    def _drop_spare_files(self) -> None:
        """Bound the disk's use."""
        stored, order = self._stored, self._leaders.order
        checkpoints = {n: paths for n, paths in stored.kept_checkpoints().items() if n in self._leaders.values}
        for number in checkpoints.keys() - (may_go_on(stored, order) if checkpoints and self._may_continue else set()):
            for path in checkpoints[number]:
                stored.files.remove(path)
        if self._settings.ensemble:
            self._drop_spare_members(order)

    def _drop_spare_members(self, order: list[int]) -> None:
        """Keep the files of the trials that an ensemble has most use for, and of the last ensemble's members."""
        stored, files = self._stored, self._stored.kept_members()
        most, superseded = max(MOST_CANDIDATES, self._settings.keep), stored.superseded()
        needed = [number for number in order if number in files and number not in superseded]
        if len(needed) > most:
            needed = most_useful(stored, needed, self._settings.keep)[:most]
        spare = (files.keys() & set(order)) - set(needed)
        answer = stored_answer(stored) if spare else None
        for number in spare - set(answer.trials if answer else []):
            for path in reversed(files[number]):  # the predictions first, so that no half of a trial is chosen
                stored.files.remove(path)

    def _to_keep(self, values: dict[int, list[float]]) -> set[int]:
        return worth_keeping(values, self._settings.direction, self._settings.keep)
