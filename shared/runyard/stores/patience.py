"""How long to wait for a Postgres that neither answers nor closes the connection."""

import time
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg

from runyard.processes import posix

_LONGEST_SECONDS = 60.0


class Patience:
    """Shared by a worker's connections. Others have one each, with the longest wait."""

    def __init__(self, seconds: float | None = _LONGEST_SECONDS) -> None:
        self._usual = self._stretched = seconds
        self._stretched_until = 0.0
        self._connections: WeakSet[ImpatientConnection] = WeakSet()

    @property
    def seconds(self) -> float | None:
        return self._stretched if time.monotonic() < self._stretched_until else self._usual

    def watch(self, connection: ImpatientConnection) -> None:
        connection.patience = self
        self._connections.add(connection)

    def run_out(self, waited: float) -> None:
        """The other connections are likely dead too. Or the statement was slow, and gets longer."""
        self._stretched = max(waited, min(2 * waited, _LONGEST_SECONDS))
        self._stretched_until = time.monotonic() + self._stretched + 1
        for connection in list(self._connections):
            with suppress(psycopg.Error, OSError):
                posix.hang_up(connection.fileno())


class ImpatientConnection(psycopg.Connection[Any]):
    patience = Patience()

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        if timeout is not None or (seconds := self.patience.seconds) is None:
            return super().wait(gen, interval, timeout)
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.errors._WaitTimeout:
            self.close()
            self.patience.run_out(seconds)
            raise psycopg.OperationalError(f"no reply in {seconds:g} s") from None
