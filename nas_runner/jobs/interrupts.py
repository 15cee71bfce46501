"""Make SIGTERM and a closed terminal stop a search as Ctrl-C does."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self


class Interrupts:
    """Raises `KeyboardInterrupt` wherever the search is, which is safe since it must survive SIGKILL too."""

    def __init__(self) -> None:
        self._received = False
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

    def raise_if_received(self) -> None:
        """Raise the interrupt again, since Python drops one that is raised inside a finaliser."""
        if self._received:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        self._received = True
        raise KeyboardInterrupt
