"""What a flow knows of its run."""

import logging
from functools import cache, cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from uuid import UUID

from runyard.errors import InvalidState
from runyard.slots.attempt import Attempt

if TYPE_CHECKING:
    from runyard.client import Client
    from runyard.flows.app import App

_LINE = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
_served: list["App"] = []


class Context:
    """The first argument of every flow, handler and step."""

    saw_stop = False
    # In a synchronous step: the SQLAlchemy connection whose transaction it runs in.
    transaction: Any = None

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

    @cached_property
    def client(self) -> "Client":
        return process_client()

    @cached_property
    def saved(self) -> Any:
        """The state of the job's latest checkpoint, or None."""
        return None

    def checkpoint(self, state: Any = None) -> None:
        """Save a job's progress. If it is to pause or stop, this does not return."""
        raise InvalidState("Only a job has checkpoints.")

    def progress(self, message: str) -> None:
        """Say how far the work is: in a job's `friendly_message`, and otherwise in the log."""
        self.log.info("%s", message)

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


def serve_app(app: "App") -> None:
    """Name the app whose steps `ctx.client` publishes to."""
    _served[:] = [app]


@cache
def process_client() -> "Client":
    from runyard.client import Client

    return Client(app=_served[0] if _served else None)
