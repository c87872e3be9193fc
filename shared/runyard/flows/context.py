"""What a flow knows of its run."""

import logging
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from runyard.errors import InvalidInput, InvalidState
from runyard.slots import masking
from runyard.slots.attempt import Attempt
from runyard.values import MAX_DATA_BYTES, MAX_MESSAGE, checked, checked_name, escaped
lazy from runyard.client import Client
lazy from runyard.flows.app import App
lazy from runyard.stores.patience import Patience

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
_LINE = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
_served: list[App] = []


class Context:
    """The first argument of every flow, handler and step."""

    saw_stop = False
    _said = ""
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

    def wait_for_cancel(self, seconds: float) -> bool:
        """Sleep, but no longer than until `canceled`, which it returns."""
        self._attempt.wait_for_stop(seconds)
        return self.canceled

    @cached_property
    def client(self) -> Client:
        """It acts as the owner of the run or job."""
        return process_client().for_run(self.id)

    @cached_property
    def saved(self) -> Any:
        """The state of the job's latest checkpoint, or None."""
        return None

    def checkpoint(self, state: Any = None) -> None:
        """Save a job's progress. If it is to pause or stop, this does not return."""
        raise InvalidState("Only a job has checkpoints.")

    def progress(
        self, message: str = "", *, done: float | None = None, total: float | None = None
    ) -> None:
        """Say how far the work is, in a run's `progress` or a job's `friendly_message`."""
        text = escaped(masking.everything.text(str(message)), MAX_MESSAGE)
        self._report(text, checked("done", _Amount, done), checked("total", _Amount, total))

    def secret(self, name: str) -> str:
        """From the worker's `RUNYARD_SECRET_*` variables or its secrets folder."""
        return masking.remember(self._attempt.name, self._attempt.ask("secret", name))

    @cached_property
    def folder(self) -> Path:
        """An empty folder, whose files are attached when the attempt ends, however it does."""
        return Path(self._attempt.ask("folder"))

    def attach(self, file: str | Path, content: bytes | str | None = None) -> None:
        """Store a file now: the one at this path, or `content` under this name."""
        name = checked_name("file", Path(file).name if content is None else str(file))
        if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).parts:
            raise InvalidInput(f"file: {name!r} must be a plain or a relative name")
        if content is None:
            with Path(file).open("rb") as source:
                content = source.read(MAX_DATA_BYTES + 1)
        if len(data := checked("content", bytes, content)) > MAX_DATA_BYTES:
            raise InvalidInput(f"{name}: is over the limit of {MAX_DATA_BYTES >> 20} MiB")
        self._attempt.ask("attach", name, data)

    def _report(self, message: str, done: float | None, total: float | None) -> None:
        if message and message != self._said:
            self._said = message
            self.log.info("%s", message)
        self._attempt.ask("progress", {"message": message, "done": done, "total": total})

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


def serve_app(app: App) -> None:
    """Name the app whose steps `ctx.client` publishes to."""
    _served[:] = [app]


@cache
def process_client() -> Client:
    """Its caller holds a slot, so it gives up on a silent connection sooner than others do."""
    yard = Client(app=_served[0] if _served else None)
    yard.stores.patience = Patience(max(5.0, yard.settings.lease_seconds))
    return yard
