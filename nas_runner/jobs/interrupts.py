"""Make SIGTERM and a closed terminal stop a search as Ctrl-C does."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

_MOST_DEFERRED_SECONDS = 1.0


class Interrupts:
    """Raises `KeyboardInterrupt` wherever the search is, which is safe since it must survive SIGKILL too."""

    def __init__(self) -> None:
        self._received = self._is_deferring = False
        self._second_signal: threading.Timer | None = None
        self._earlier: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # nohup
                    self._earlier[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._received and not isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt from None  # a library has turned it into an error of its own

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Give the code in here a moment to reach `raise_if_received`, so that no database write is cut in half."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
            if self._second_signal:
                self._second_signal.cancel()

    def raise_if_received(self) -> None:
        if self._received:
            raise KeyboardInterrupt

    def _handle(self, number: int, _: object) -> None:
        is_first, self._received = not self._received, True
        if not (is_first and self._is_deferring):
            raise KeyboardInterrupt
        # In case the code is stuck, as on a locked database.
        self._second_signal = threading.Timer(
            _MOST_DEFERRED_SECONDS, signal.pthread_kill, [threading.get_ident(), number]
        )
        self._second_signal.start()
