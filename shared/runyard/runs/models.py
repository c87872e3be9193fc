"""What the client returns for runs."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Self
from uuid import UUID

from pydantic import BaseModel


class _AnyCase(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper())


class State(_AnyCase):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def final(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


class Mode(_AnyCase):
    ATTENDED = "attended"
    UNATTENDED = "unattended"


class Priority(_AnyCase):
    NORMAL = "normal"
    HIGH = "high"


class QueueStatus(StrEnum):
    RUNNING = "running"
    NEXT_TO_RUN = "next_to_run"
    QUEUED = "queued"


class LateResult(BaseModel, frozen=True):
    """How an attempt really ended, after its machine had been given up for lost."""

    attempt: int
    state: State
    output: Any
    error_code: str | None
    error_message: str | None


class Progress(BaseModel, frozen=True):
    """What a flow last said of itself."""

    message: str
    done: float | None = None
    total: float | None = None


class Run(BaseModel, frozen=True):
    id: UUID
    flow: str
    target: str
    run_as: str | None = None
    mode: Mode
    priority: Priority
    state: State = State.QUEUED
    machine: str | None = None
    attempt: int = 0
    inputs: dict[str, Any]
    output: Any = None
    error_code: str | None = None
    error_message: str | None = None
    key: str | None = None
    batch: str | None = None
    requires: tuple[str, ...] = ()
    timeout: float | None = None
    parent_id: UUID | None = None
    owner: str
    enqueued_on: datetime
    started_on: datetime | None = None
    completed_on: datetime | None = None
    moved_to_top: bool = False
    retry_at: datetime | None = None
    stop_reason: str | None = None
    late_result: LateResult | None = None
    progress: Progress | None = None
    app_version: str | None = None
    retry_of: UUID | None = None
    retried_as: UUID | None = None


class Batch(BaseModel, frozen=True):
    """A run that was retried counts under `retried` alone, and its successor in its place."""

    name: str
    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    canceled: int
    retried: int
    enqueued_on: datetime

    @property
    def done(self) -> bool:
        return not (self.queued or self.running)


class QueueEntry(BaseModel, frozen=True):
    """`position` counts the waiting runs from 1, and is None for a running one."""

    run: Run
    status: QueueStatus
    position: int | None


class HistoryEntry(BaseModel, frozen=True):
    at: datetime
    event: str
    actor: str
    attempt: int | None = None
    detail: str = ""


RunRef = Run | UUID | str
