"""One turn of a job worker: it records what has ended, and claims more from Postgres."""

import socket
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import orjson
from sqlalchemy import Text, cast, func, select, update
from sqlalchemy.dialects.postgresql import insert

from runyard.errors import Unavailable
from runyard.fleet.membership import retire
from runyard.handlers.handler import Handler
from runyard.jobs.changes import JobChange, change_jobs
from runyard.jobs.codes import WORKFLOW, StateCode, StatusCode, extension_id
from runyard.jobs.endings import LOCKED, end_attempts, ending_of
from runyard.jobs.wake import job_channel, wake_workers
from runyard.queues.entries import among
from runyard.slots.attempt import CANCELED, RELEASED, Attempt
from runyard.slots.lease import Lease
from runyard.slots.loop import MOST_ENDS, RETRY_SECONDS, TICK_SECONDS
from runyard.slots.threads import warn
from runyard.stores import logs
from runyard.stores.connect import Stores
from runyard.stores.job_tables import handler, job
from runyard.stores.postgres import array_text
from runyard.stores.tables import worker

_CONTENDED_SECONDS = 0.005
# Of more enqueues than this between two turns, the first have committed or are found at a tick.
_MOST_COMMITTING = 256


class JobSource:
    def __init__(
        self, stores: Stores, lease: Lease, handlers: Mapping[str, Handler], slots: int
    ) -> None:
        self.patience = 0.0
        self.channel = job_channel(stores)
        self._stores = stores
        self._lease = lease
        self._handlers = handlers
        self._slots = slots
        self._host = socket.gethostname()
        self._wanted: dict[str, dict[str, Any]] = {
            name: {"name": name, "type": it.operation_type, "cap": it.concurrency, "floor": 0}
            for name, it in handlers.items()
        }
        self._capped = any(it.concurrency for it in handlers.values())
        self._canceling = select(cast(job.c.id, Text), job.c.attempt).where(
            job.c.status_code == StatusCode.CANCELING.value, job.c.worker_id == lease.worker_id
        )
        # Every attempt from its start until Postgres has its end.
        self._held: set[Attempt] = set()
        self._ends: list[Attempt] = []
        self._heard: list[int] = []
        self._committing: deque[str] = deque(maxlen=_MOST_COMMITTING)
        self._rescan_at = 0.0
        self._generation: int | None = None
        self._draining = False

    def turn(self, ended: list[Attempt]) -> list[Attempt]:
        self._ends += ended
        started: list[Attempt] = []
        try:
            if self._generation is None:
                started = self.join()
            started += self._record_ends_and_claim()
        except Unavailable as error:
            warn(error)
            # The lost reply may have been a start, so nothing is claimed before a rejoin.
            self._generation, self.patience = None, RETRY_SECONDS
        return started

    def hear(self, message: str) -> None:
        sequence, *call = message.split(" ")
        self._committing += call
        self._heard.append(int(sequence) if sequence.isdecimal() else 0)

    def settled(self) -> bool:
        return self._generation is not None and not self._held

    def drain(self) -> None:
        self._draining = True

    def keep_alive(self) -> dict[tuple[str, int], str]:
        if self._lease.renew(self._stores.postgres):
            return dict.fromkeys(self._stores.postgres.poll(self._canceling), CANCELED)
        self._generation = None
        return {(attempt.id, attempt.number): RELEASED for attempt in list(self._held)}

    def leave(self) -> None:
        retire(self._stores, self._lease.worker_id, "", lost=False)

    def join(self) -> list[Attempt]:
        """Void any turn still under way. Returns the jobs whose start this worker missed."""
        me = self._lease.worker_id
        declared = [
            {
                "name": name,
                "id": extension_id(name),
                "operation_type": it.operation_type,
                "concurrency": it.concurrency,
                "message": it.listens_for[0],
                "entity": it.listens_for[1],
            }
            for name, it in sorted(self._handlers.items())
        ]
        new = insert(handler).values(served_on=func.now())
        latest = {it.name: it for it in new.excluded if it.name not in ("name", "id")}
        mine = update(worker).where(worker.c.id == me).returning(worker.c.generation)
        columns = (cast(job.c.id, Text), *job.c["attempt", "handler", "sequence"])
        details = (cast(job.c.data, Text), job.c.series_id.is_not(None))
        with self._stores.postgres.transaction() as connection:
            self._lease.take(connection)
            generation = connection.scalar(
                mine.values(handlers=sorted(self._handlers), generation=worker.c.generation + 1)
            )
            connection.execute(
                new.on_conflict_do_update(index_elements=["name"], set_=latest), declared
            )
            rows = connection.execute(
                select(*columns, *details).where(LOCKED, job.c.worker_id == me)
            ).all()
        self.keep_alive()
        self._generation, self._rescan_at = generation, 0
        known = {(attempt.id, attempt.number) for attempt in self._held}
        return self._start([row for row in rows if (row[0], row[1]) not in known])

    def _record_ends_and_claim(self) -> list[Attempt]:
        ends, successes, others = self._ends[:MOST_ENDS], [], []
        for attempt in ends:
            declared, result = self._handlers[attempt.name], attempt.result
            assert result
            if (
                result.outcome != "succeeded"
                or attempt.recurs
                or declared.operation_type == WORKFLOW
            ):
                others.append(attempt)
                continue
            end: dict[str, Any] = {"id": attempt.id, "attempt": attempt.number}
            if result.output:
                end["output"] = orjson.Fragment(result.output)
            if declared.auto_delete:
                end["auto_delete"] = True
            successes.append(end)
        logs.save(self._stores.postgres, ends)
        if others:
            change_jobs(self._stores, None, lambda change: self._end_each(change, others))
        room = 0 if self._draining else self._slots - len(self._held) + len(ends)
        self.patience = TICK_SECONDS
        self._lower_floors()
        rows = self._take_turn(successes, room) if successes or room > 0 else []
        self._forget(ends)
        return self._start(rows)

    def _take_turn(self, successes: list[dict[str, Any]], room: int) -> Any:
        *rows, (_, contended, _, woken, _, joined) = self._stores.postgres.call(
            "take_job_turn",
            worker=str(self._lease.worker_id),
            generation=self._generation,
            successes=orjson.dumps(successes).decode() if successes else None,
            handlers=orjson.dumps(list(self._wanted.values())).decode(),
            capped=self._capped,
            room=room,
            calls=array_text(self._committing.popleft() for _ in range(len(self._committing))),
        )
        if not joined:
            self._generation, self.patience = None, RETRY_SECONDS
        elif contended:
            self.patience = _CONTENDED_SECONDS
        if woken is not None:
            self._heard.append(woken)
            if len(rows) >= room or not rows:  # What became ready may be for another worker.
                wake_workers(self._stores, woken)
        return rows

    def _lower_floors(self) -> None:
        if time.monotonic() >= self._rescan_at:
            self._rescan_at = time.monotonic() + TICK_SECONDS
            self._heard.append(0)
        if count := len(self._heard):
            lowest = min(self._heard[:count])
            del self._heard[:count]
            for wanted in self._wanted.values():
                wanted["floor"] = min(wanted["floor"], lowest)

    def _start(self, rows: Any) -> list[Attempt]:
        started = []
        for job_id, number, name, sequence, data, recurs in rows:
            attempt = Attempt(job_id, number, name, data or "", self._host, retryable=True)
            attempt.recurs = recurs
            self._wanted[name]["floor"] = sequence
            started.append(attempt)
        self._held.update(started)
        return started

    def _end_each(self, change: JobChange, attempts: list[Attempt]) -> None:
        by_key = {(attempt.id, attempt.number): attempt for attempt in attempts}
        endings = []
        for row in change.lock_all(among((attempt.id for attempt in attempts), job.c.id)):
            attempt = by_key.get((str(row.id), row.attempt))
            if attempt and attempt.result and row.state_code == StateCode.LOCKED:
                declared = self._handlers[attempt.name]
                ending = ending_of(row, attempt.result, declared.retries, declared.auto_delete)
                endings.append((row, ending))
                attempt.retryable = ending[0].state != StateCode.COMPLETED
                self._heard.append(0 if row.dependency_token or row.series_id else row.sequence)
        end_attempts(change, endings)

    def _forget(self, recorded: list[Attempt]) -> None:
        del self._ends[: len(recorded)]
        self._held.difference_update(recorded)
        for attempt in recorded:
            attempt.lighten()
        if self._ends:
            self.patience = 0
