"""What a flow knows of its run."""

import logging
from functools import cache, cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING
from uuid import UUID

from runyard.slots.attempt import Attempt

if TYPE_CHECKING:
    from runyard.client import Client

_LINE = logging.Formatter("%(asctime)s %(levelname)s %(message)s")


class Context:
    """The first argument of every flow."""

    saw_stop = False

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def id(self) -> UUID:
        return UUID(self._attempt.id)

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return self._attempt.number

    @property
    def machine(self) -> str:
        return self._attempt.machine

    @property
    def run_as(self) -> str | None:
        return self._attempt.run_as

    @property
    def canceled(self) -> bool:
        """Whether the run is to stop. A flow that has seen this and returns did not succeed."""
        self.saw_stop = self._attempt.stop_reason is not None
        return self.saw_stop

    @property
    def client(self) -> "Client":
        return _process_client()

    @cached_property
    def log(self) -> logging.Logger:
        """Writes to the run's log, from any thread."""
        write = self._attempt.write
        stream = SimpleNamespace(write=lambda text: write(text.encode(errors="backslashreplace")))
        handler = logging.StreamHandler(stream)
        handler.setFormatter(_LINE)
        logger = logging.Logger(self._attempt.name, logging.INFO)
        logger.addHandler(handler)
        return logger


@cache
def _process_client() -> "Client":
    from runyard.client import Client

    return Client()
