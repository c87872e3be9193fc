"""What a handler knows of its job. The stores are loaded only for its `client`."""

import logging
import socket
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn
from uuid import uuid4

from runyard.errors import InvalidState
from runyard.flows.context import Context, process_client
from runyard.handlers.progress import Progress
from runyard.slots.attempt import Attempt, Result
from runyard.slots.output import current_attempt
from runyard.slots.vault import Vault
lazy from runyard.client import Client


class Interrupted(BaseException):
    """Unwinds a handler whose job is to be suspended or stopped. `except Exception` misses it."""


class JobContext(Context):
    interruption: Result | None = None

    @cached_property
    def client(self) -> Client:
        return self.record.patiently(lambda: process_client().for_job(self.id))

    @cached_property
    def saved(self) -> Any:
        return self.record.saved()

    def checkpoint(self, state: Any = None) -> None:
        self.saved = self.record.checkpoint(state)

    def _report(self, message: str, done: float | None, total: float | None) -> None:
        count = " of ".join(f"{it:,.15g}" for it in (done, total) if it is not None)
        self.record.say(f"{message} ({count})" if message and count else message or count)

    def prepare(self) -> None:
        """Fetch data that is in a blob, and give up a late or forbidden occurrence."""
        self.record.prepare()

    def interrupt(self, result: Result) -> NoReturn:
        self.interruption = self.interruption or result
        raise Interrupted

    @cached_property
    def record(self) -> Progress:
        return Progress(self._attempt, self.interrupt)


class StepContext(Context):
    """That of a synchronous step, which is no job: it runs inside `publish`."""

    def __init__(self, name: str, client: Client, transaction: Any) -> None:
        super().__init__(Attempt(str(uuid4()), 1, name, "", socket.gethostname()))
        self.client = client
        self.transaction = transaction
        self.log = logging.getLogger(f"runyard.step.{name}")

    def secret(self, name: str) -> str:
        if outer := current_attempt.get():
            return Context(outer).secret(name)
        return Vault(self.client.settings.secrets_folder).read(name)

    @cached_property
    def folder(self) -> Path:
        raise InvalidState("A synchronous step is no job, so it has no attachments.")

    def attach(self, file: str | Path, content: bytes | str | None = None) -> None:
        _ = self.folder

    def _report(self, message: str, done: float | None, total: float | None) -> None:
        self.log.info("%s", message)
