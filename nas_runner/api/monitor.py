"""`nas_runner.Monitor`."""

import logging
import os
import time
from typing import ClassVar

import keras
from rich.console import Console

from nas_runner.api.results import Diagnosis, FindingReport
from nas_runner.diagnosis.detectors.finding import as_warning
from nas_runner.diagnosis.monitoring.history import BRIEF_SECONDS, History, history_of
from nas_runner.diagnosis.monitoring.watched_fit import WatchedFit
from nas_runner.store.rows import EpochRow
from nas_runner.views.diagnosis import print_diagnosis
from nas_runner.views.notebook import shown
from nas_runner.views.words import plain_console

_Logs = dict[str, object] | None
_log = logging.getLogger("nas_runner")


class Monitor(keras.callbacks.Callback):
    """Say when `model.fit` slows down, and why: `model.fit(x, y, callbacks=[nas_runner.Monitor()])`.

    It warns while the model trains, and prints its findings at the end. Each fit is also compared with the earlier
    ones of this process, whichever `Monitor` watched them.
    """

    # Keras tells a callback nothing when `fit` raises, so the next fit ends the measuring.
    _unclosed: ClassVar[WatchedFit | None] = None

    def __init__(self) -> None:
        super().__init__()
        self._numbers: set[int] = set()
        self._warned: list[FindingReport] = []
        self._fit: WatchedFit | None = None

    def diagnose(self) -> Diagnosis:
        """Give the diagnosis of the fits that it has watched, in the form of `nas_runner.diagnose`."""
        return shown(self._history.diagnose(self._numbers, self._warned, []), _print)

    def on_train_begin(self, logs: _Logs = None) -> None:
        if Monitor._unclosed:
            Monitor._unclosed.close()
        is_read = self._history.is_reading_due()
        self._fit = Monitor._unclosed = WatchedFit(self.model, self._history.new_fit())
        self._numbers.add(self._fit.record.row.trial)
        self._began, self._news_from = time.perf_counter(), len(self._warned)
        if is_read:
            self._fit.sensors.read(None)

    def on_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        if self._fit:
            self._fit.begin_epoch()
            self._since, self._steps = time.perf_counter(), 0

    def on_train_batch_end(self, batch: int, logs: _Logs = None) -> None:
        if (fit := self._fit) is None:
            return
        now, steps = time.perf_counter(), batch + 1 - self._steps
        fit.clock.add_equal_steps(now - self._since, steps)
        if fit.sensors.read_if_due(len(fit.record.epochs)):
            self._check([fit.epoch_so_far()])
            fit.leave_out(time.perf_counter() - now)
        self._since, self._steps = time.perf_counter(), batch + 1

    def on_test_begin(self, logs: _Logs = None) -> None:
        self._validation_began = time.perf_counter()

    def on_test_end(self, logs: _Logs = None) -> None:
        if self._fit:
            self._fit.clock.validation_seconds += time.perf_counter() - self._validation_began

    def on_epoch_end(self, epoch: int, logs: _Logs = None) -> None:
        if self._fit:
            self._fit.end_epoch()

    def on_train_end(self, logs: _Logs = None) -> None:
        if (fit := self._fit) is None:
            return
        if fit.record.readings or time.perf_counter() - self._began > BRIEF_SECONDS:
            fit.sensors.read(max(0, len(fit.record.epochs) - 1))
        fit.close()
        diagnosis = self._check([], is_last_chance=True)
        self._fit = Monitor._unclosed = None
        latest = [finding["trials"][-1] for finding in diagnosis["findings"]] if diagnosis else []
        if diagnosis and (fit.record.row.trial in latest or self._warned[self._news_from :]):
            _print(plain_console(stderr=True), diagnosis)

    @property
    def _history(self) -> History:
        return history_of(os.getpid())

    def _check(self, running: list[EpochRow], *, is_last_chance: bool = False) -> Diagnosis | None:
        history = self._history
        latest = history.fits[-1]
        owes_a_word = is_last_chance and self._warned[self._news_from :]
        if not (owes_a_word or history.is_check_due([*latest.epochs[-50:], *running], is_last_chance=is_last_chance)):
            return None
        try:
            diagnosis = history.diagnose(self._numbers, self._warned, running)
        except Exception as error:  # a fault in the diagnosis must not end the training
            _log.warning(f"nas-runner could not diagnose this fit: {error!r}")
            return None
        for finding in [] if is_last_chance else diagnosis["findings"]:
            if not any(
                own["cause"] == finding["cause"] and own["trials"][-1] >= finding["trials"][0] for own in self._warned
            ):
                self._warned.append(finding)
                _log.warning(as_warning(finding))
        return diagnosis


def _print(console: Console, diagnosis: Diagnosis) -> None:
    print_diagnosis(console, diagnosis, "fit")
