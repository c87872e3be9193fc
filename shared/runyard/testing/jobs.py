"""A job from its enqueueing to its end, and the children of a parent flow, in memory."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any
from uuid import UUID, uuid4

import orjson

from runyard.caller import Caller
from runyard.errors import InvalidInput
from runyard.handlers.context import JobContext
from runyard.handlers.handler import Handler
from runyard.handlers.journal import Entry, Family
from runyard.jobs.codes import ASYNC_REQUEST, StateCode, StatusCode
from runyard.jobs.endings import ending_of
from runyard.jobs.models import Job
from runyard.jobs.requests import Row, checked_row
from runyard.runs.models import Run
from runyard.runs.requests import checked_request
from runyard.slots.attempt import Attempt, Result
from runyard.stores.tables import SYSTEM_USER
from runyard.testing.records import MemoryRecord
from runyard.testing.results import JobResult, ReplayMismatch
from runyard.testing.runs import MemoryRun
from runyard.testing.worker import MemoryHost, execute
from runyard.testing.world import MACHINE, World
from runyard.values import checked_rows

_OWNERS = ("owner_id", "owning_user", "owning_business_unit", "created_by", "modified_by")
_ENDING = {"error_code", "friendly_message", "message", "retry_count"}


class MemoryJob:
    def __init__(self, world: World, request: Row) -> None:
        self._world = world
        self._host = MemoryHost(world.vault)
        self._record = MemoryRecord()
        self._data = orjson.dumps(request["data"]).decode()
        self.row = _new_job(world, request)
        self._ledger = MemoryLedger(world, self.row)

    def work_as_child(self) -> None:
        world, row = self._world, self.row
        handler = world.handler(row.handler)
        world.now = max(row.created_on, row.postpone_until or row.created_on)
        self.work(handler, takes=world.stubs[handler.name].takes)

    def work(
        self,
        handler: Handler,
        pause_at: int | None = None,
        until: datetime | None = None,
        takes: timedelta = timedelta(0),
    ) -> None:
        """Until it has ended, is paused, or would wait past `until`."""
        world, record = self._world, self._record
        record.pause_at, record.paused = pause_at, False
        self._change(started_on=self.row.started_on or world.now, postpone_until=None)
        while not (self.row.completed_on or record.paused):
            result = self._attempt(handler)
            if result.outcome == "mismatched":
                raise ReplayMismatch(f"{handler.name}: {result.message}")
            if result.outcome != "waiting":
                world.now += takes
            self._end_attempt(handler, result)
            self._ledger.work_off()
            if result.outcome == "waiting" and not self._ledger.wake(result, until):
                break

    def result(self) -> JobResult:
        record, children = self._record, self._ledger.started.values()
        seen = {
            "log": self._host.log(),
            "attachments": self._host.attachments,
            "reports": record.reports,
            "checkpoints": [orjson.loads(state) for state in record.checkpoints],
            "stages": record.stages,
            "runs": [it.result() for it in children if isinstance(it, MemoryRun)],
            "jobs": [it.result() for it in children if isinstance(it, MemoryJob)],
        }
        return JobResult.model_validate(dict(self.row) | seen)

    def _attempt(self, handler: Handler) -> Result:
        record, number = self._record, self.row.attempt + 1

        def equip(context: JobContext) -> dict[str, Any]:
            record.interrupt = context.interrupt
            return {"client": self._world.client, "record": record, "ledger": self._ledger}

        said = len(record.reports)
        attempt = Attempt(str(self.row.id), number, handler.name, self._data, MACHINE)
        result = execute(handler, attempt, self._host, equip)
        self._change(
            attempt=number,
            friendly_message=record.reports[-1] if record.reports[said:] else None,
            workflow_stage_name=record.stages[-1] if record.stages else None,
        )
        return result

    def _end_attempt(self, handler: Handler, result: Result) -> None:
        before = StatusCode.PAUSING if self._record.paused else StatusCode.IN_PROGRESS
        retries_used = self.row.retry_count
        locked = SimpleNamespace(
            status_code=before, retry_count=retries_used, deaths=0, now=self._world.now
        )
        status, values = ending_of(locked, result, handler.retries)
        self._change(**{name: it for name, it in values.items() if name in _ENDING})
        self._change(status_code=status, state_code=status.state, modified_on=self._world.now)
        if status.state == StateCode.COMPLETED:
            self._change(
                completed_on=self._world.now, output=orjson.loads(result.output or b"null")
            )
        elif self.row.retry_count > retries_used:
            self._world.back_off(retries_used)

    def _change(self, **values: Any) -> None:
        self.row = self.row.model_copy(update=values)


class MemoryLedger:
    """A parent flow's `Ledger`, and its `Family` too."""

    def __init__(self, world: World, parent: Job) -> None:
        self._world = world
        self._caller = Caller(SYSTEM_USER, depth=parent.depth, parent_id=parent.id)
        self._entries: list[tuple[str, str, bytes]] = []
        self._awaited: list[UUID] | None = None
        self.started: dict[UUID, MemoryRun | MemoryJob] = {}

    def work_off(self) -> None:
        """Execute the children, which takes none of the parent's time."""
        now = self._world.now
        for child in self.started.values():
            if not child.row.started_on:
                child.work_as_child()
        self._world.now = now

    def wake(self, waiting: Result, latest: datetime | None) -> bool:
        """Move the clock to the end of the wait. Returns False if `latest` comes first."""
        _, alarm = orjson.loads(waiting.output or b"")
        ends = [child.completed_on for child in self.children(self._awaited or [])]
        due = max(filter(None, [self.now(), alarm and datetime.fromisoformat(alarm), *ends]))
        if latest and latest < due:
            self._world.now, self._awaited = max(latest, self.now()), None
            return False
        self._world.now = due
        return True

    def entries(self) -> Sequence[Entry]:
        return [Entry(call, digest, orjson.loads(it)) for call, digest, it in self._entries]

    def append(
        self, number: int, call: str, digest: str, act: Callable[[Family], bytes], done: bool
    ) -> Any:
        self._entries.append((call, digest, encoded := act(self)))
        self._awaited = None
        return orjson.loads(encoded)

    def announce_runs(self, runs: list[Run]) -> None:
        """No worker has to be woken."""

    def announce_jobs(self, jobs: list[Job]) -> None:
        """No worker has to be woken."""

    def submit(self, rows: list[Mapping[str, Any]], bulk: bool) -> list[Run]:
        requests = checked_rows("runs", rows, checked_request) if bulk else [checked_request(*rows)]
        family = {"parent_id": self._caller.parent_id}
        runs = [MemoryRun(self._world, request | family) for request in requests]
        return [it.row for it in self._start(runs, "run", "flow", "inputs")]

    def enqueue(self, rows: list[Mapping[str, Any]], bulk: bool) -> list[Job]:
        check = partial(checked_row, self._caller)
        requests = checked_rows("jobs", rows, check) if bulk else [check(*rows)]
        jobs = [MemoryJob(self._world, request) for request in requests]
        return [it.row for it in self._start(jobs, "job", "handler", "data")]

    def unfinished(self, ids: list[UUID]) -> set[UUID]:
        """All of them, the first time that a wait asks. So every wait ends in a replay."""
        first_time, self._awaited = self._awaited != ids, ids
        return set(ids) if first_time else set()

    def children(self, ids: list[UUID]) -> list[Run | Job]:
        return [self.started[id].row for id in ids if id in self.started]

    def now(self) -> datetime:
        return self._world.now

    def _start[Child: (MemoryRun, MemoryJob)](
        self, new: list[Child], kind: str, name: str, content: str
    ) -> list[Child]:
        """All or none. A key that is taken gives back the child that has it."""
        keys, started = dict(self._world.keys), []
        for child in new:
            row = child.row
            first = (
                keys.setdefault((kind, getattr(row, name), row.key), child) if row.key else child
            )
            if getattr(first.row, content) != getattr(row, content):
                raise InvalidInput(
                    f"key: {row.key!r} was already used for a {kind} with other {content}"
                )
            started.append(first)
        self._world.keys = keys
        self.started |= {child.row.id: child for child in started}
        return started


def _new_job(world: World, request: Row) -> Job:
    declared = world.app.handlers.get(request["handler"])
    stored = {
        "id": uuid4(),
        "name": request["handler"],
        "operation_type": declared.operation_type if declared else ASYNC_REQUEST,
        "state_code": StateCode.READY,
        "status_code": StatusCode.WAITING_FOR_RESOURCES,
        "sequence": next(world.sequence),
        "created_on": world.now,
        "modified_on": world.now,
        "is_waiting_for_event": False,
        "owning_extension_id": request["extension"],
        "primary_entity_type": request.get("entity"),
        "regarding_object_id": request.get("regarding"),
        **dict.fromkeys(("attempt", "retry_count", "execution_time_span"), 0),
        **dict.fromkeys(_OWNERS, UUID(int=0)),
    }
    given = orjson.loads(orjson.dumps(request))
    return Job.model_validate(dict.fromkeys(Job.model_fields) | stored | given)
