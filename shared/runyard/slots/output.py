"""Captures what attempts print, within a fixed amount of memory."""

import sys
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from runyard.slots import masking
from runyard.values import KEPT_LOG_BYTES
lazy from runyard.slots.attempt import Attempt

_CHUNK_BYTES = 64 * 1024
_creating = threading.Lock()

current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)


class LogBuffer:
    """Output that is not stored yet. Of a flood, it keeps what the log's two ends would."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sealed: dict[int, bytes] = {}
        self._open = bytearray()
        self._size = 0
        self._held = b""

    @classmethod
    def of(cls, attempt: Attempt) -> LogBuffer:
        with _creating:
            attempt.log = attempt.log or cls()
            return attempt.log

    def write(self, data: bytes, last: bool = False) -> None:
        with self._lock:
            if (mask := masking.everything) and last:
                data, self._held = mask.data(self._held + data), b""
            elif mask:
                data, self._held = mask.split(self._held + data)
            self._open += data
            self._size += len(data)
            if len(self._open) >= _CHUNK_BYTES:
                self._seal()

    def unsaved(self) -> list[tuple[int, bytes]]:
        """Chunks by their offset. Each stays the same until it is saved, so it can be resent."""
        with self._lock:
            self._seal()
            return list(self._sealed.items())

    def saved(self, starts: Iterable[int]) -> None:
        with self._lock:
            for start in starts:
                self._sealed.pop(start, None)

    def _seal(self) -> None:
        first = self._size - len(self._open)
        for offset in range(0, len(self._open), _CHUNK_BYTES):
            self._sealed[first + offset] = bytes(self._open[offset : offset + _CHUNK_BYTES])
        self._open.clear()
        for start in [s for s in self._sealed if KEPT_LOG_BYTES <= s < self._size - KEPT_LOG_BYTES]:
            del self._sealed[start]


class _Routed:
    """A standard stream that sends what an attempt writes to that attempt's log."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        if not (attempt := current_attempt.get()):
            return int(self._stream.write(data))
        attempt.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        return len(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def isatty(self) -> bool:
        return not current_attempt.get() and self._stream.isatty()

    @property
    def buffer(self) -> _Routed:
        return _Routed(self._stream.buffer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def route_standard_streams() -> None:
    """Call this before importing users' code, whose log handlers may keep hold of a stream."""
    sys.stdout, sys.stderr = _Routed(sys.stdout), _Routed(sys.stderr)
