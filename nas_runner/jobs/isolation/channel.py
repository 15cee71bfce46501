"""Messages between two of our own processes."""

import pickle
import socket
import struct
from collections import deque
from contextlib import suppress
from typing import Any

_HEADER = struct.Struct("!Q")


class Channel:
    """A socket that carries pickled messages.

    Unlike `multiprocessing.Connection` it can read without blocking, so a process that is stopped
    halfway through a message cannot hold up the supervisor.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.ended = False
        self._buffer = bytearray()
        self._messages: deque[object] = deque()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object) -> None:
        """Send, if anyone listens: the other side's death is for the reader to notice."""
        content = pickle.dumps(message)
        with suppress(BrokenPipeError, ConnectionResetError):
            self.socket.sendall(_HEADER.pack(len(content)) + content)

    def receive(self) -> Any:  # whatever was pickled
        """Wait for the next message. Raises `EOFError` if the other side has gone."""
        while not self._messages:
            if self.ended:
                raise EOFError
            self._read(0)
        return self._messages.popleft()

    def has_message(self) -> bool:
        return bool(self._messages)

    def receive_ready(self) -> list[object]:
        """Take the messages that have arrived, without waiting."""
        with suppress(BlockingIOError):
            self._read(socket.MSG_DONTWAIT)
        messages = list(self._messages)
        self._messages.clear()
        return messages

    def close(self) -> None:
        self.socket.close()

    def _read(self, flags: int) -> None:
        try:
            content = self.socket.recv(2**20, flags)
        except ConnectionResetError:
            content = b""
        self.ended = not content
        self._buffer += content
        while len(self._buffer) >= _HEADER.size:
            end = _HEADER.size + _HEADER.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            self._messages.append(pickle.loads(self._buffer[_HEADER.size : end]))
            del self._buffer[:end]
