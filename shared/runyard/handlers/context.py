"""What a handler knows of its job. The stores are loaded only if it needs them."""

import logging
import socket
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import uuid4

from runyard.flows.context import Context, process_client
from runyard.slots.attempt import Attempt, Result

if TYPE_CHECKING:
    from runyard.client import Client
    from runyard.handlers.progress import Progress


class Interrupted(BaseException):
    """Unwinds a handler whose job is to be suspended or stopped. `except Exception` misses it."""


class JobContext(Context):
    interruption: Result | None = None

    @cached_property
    def client(self) -> "Client":
        return process_client().inside(depth=self._attempt.depth)

    @cached_property
    def saved(self) -> Any:
        return self.record.saved()

    def checkpoint(self, state: Any = None) -> None:
        self.saved = self.record.checkpoint(state)

    def progress(self, message: str) -> None:
        self.record.say(message)

    def prepare(self) -> None:
        """Fetch data that is in a blob, and give up an occurrence that is too late."""
        self.record.prepare()

    def interrupt(self, result: Result) -> NoReturn:
        self.interruption = self.interruption or result
        raise Interrupted

    @cached_property
    def record(self) -> "Progress":
        from runyard.handlers.progress import Progress

        return Progress(process_client().stores, self._attempt, self.interrupt)


class StepContext(Context):
    """That of a synchronous step, which is no job: it runs inside `publish`."""

    def __init__(self, name: str, client: "Client", transaction: Any) -> None:
        super().__init__(Attempt(str(uuid4()), 1, name, "", socket.gethostname()))
        self.client = client
        self.transaction = transaction
        self.log = logging.getLogger(f"runyard.step.{name}")
