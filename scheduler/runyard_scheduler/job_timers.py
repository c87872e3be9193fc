"""The timers of system jobs. Like the others, any number of schedulers may run them at once."""

import time
from collections import deque

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Update,
    func,
    select,
    update,
)

from runyard.fleet import happenings
from runyard.handlers.builtin import schedule_platform_jobs
from runyard.jobs.changes import NOT_WAITING, JobChange, change_jobs
from runyard.jobs.codes import StateCode, StatusCode
from runyard.jobs.wake import wake_workers
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job, token_outbox
from runyard.stores.postgres import Rows, array_text, in_first_argument, taking_page
from runyard.stores.tables import fleet_event, run
from runyard_scheduler.beat import Schedule

_PAGE = 500
_TIME_HAS_COME = (job.c.state_code == StateCode.SUSPENDED.value) & (
    job.c.postpone_until <= func.now()
)
_NEXT_POSTPONED = select(job).order_by(job.c.postpone_until)
_AWAITS_A_CHILD = job.c.awaiting.is_not(None)
# A new wait gets a look whenever it has grown by a quarter, until the timer's looks are as close.
_FIRST_LOOK_SECONDS, _NEW_WAIT_SECONDS = 0.005, 1.0


def _has_ended(child: FromClause) -> ColumnElement[bool]:
    """A child that has been deleted has ended too."""
    going = select(child.c.completed_on.is_(None)).where(child.c.id == job.c.awaiting)
    return ~func.coalesce(going.scalar_subquery(), False)


def _making_ready(*which: ColumnElement[bool]) -> Update:
    some = select(job.c.id).where(*which).limit(_PAGE).correlate(None)
    page = some.with_for_update(skip_locked=True, key_share=True, of=job).scalar_subquery()
    ready = {"state_code": StateCode.READY, "status_code": StatusCode.WAITING_FOR_RESOURCES}
    change = update(job).where(job.c.id == func.any(func.array(page)))
    change = change.values(modified_on=func.now(), **ready, **NOT_WAITING)
    return change.returning(job.c.sequence, job.c.id)


_WAIT_IS_OVER = (_AWAITS_A_CHILD, _has_ended(run), _has_ended(job.alias("child")))
_RELEASE_POSTPONED = _making_ready(_TIME_HAS_COME)
_WAKE_PARENTS = _making_ready(*_WAIT_IS_OVER)
_WAKE_THESE = _making_ready(in_first_argument(job.c.id), *_WAIT_IS_OVER)


class JobTimers:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self.new_waits: deque[str] = deque()

    def schedule(self) -> Schedule:
        return {
            self.release_postponed_jobs: _NEXT_POSTPONED.where(_TIME_HAS_COME),
            self.wake_parents: select(job).where(_AWAITS_A_CHILD).order_by(job.c.awaiting),
            self.relay_tokens: select(token_outbox),
            self.relay_fleet_events: select(fleet_event),
            self.note_listeners: 60,
            self.schedule_platform_jobs: 60,
        }

    def release_postponed_jobs(self) -> None:
        self._make_ready(_RELEASE_POSTPONED)

    def wake_parents(self) -> None:
        """By looking, not by being told, so that no end of a child can be missed."""
        self._make_ready(_WAKE_PARENTS)

    def follow_new_waits(self) -> None:
        """Wake the parents in `new_waits` sooner than `wake_parents` would after a short child."""
        waits: dict[str, tuple[float, float]] = {}
        while waits or self.new_waits:
            now = time.monotonic()
            while self.new_waits:
                waits[self.new_waits.popleft()] = now, now
            due = {id: began for id, (began, look) in waits.items() if look <= now}
            for id, began in due.items():
                waits[id] = began, now + (now - began) / 4
                if now - began > _NEW_WAIT_SECONDS:
                    del waits[id]
            if due:
                for _, woken in self._make_ready(_WAKE_THESE, array_text(due)):
                    waits.pop(str(woken), None)
            time.sleep(_FIRST_LOOK_SECONDS)

    def relay_tokens(self) -> None:
        def promote_page(change: JobChange) -> bool:
            taking = taking_page(token_outbox, _PAGE).returning(*token_outbox.c["owner", "token"])
            if rows := change.connection.execute(taking).all():
                owners, tokens = map(list, zip(*rows, strict=True))
                [(woken,)] = self._stores.postgres.call(
                    "promote_tokens", change.connection, owners=owners, tokens=tokens
                )
                change.woke(woken)
            return len(rows) == _PAGE

        while change_jobs(self._stores, None, promote_page):
            pass

    def relay_fleet_events(self) -> None:
        while change_jobs(self._stores, None, happenings.relay_page):
            pass

    def note_listeners(self) -> None:
        with self._stores.postgres.connect() as connection:
            happenings.note_listeners(connection)

    def schedule_platform_jobs(self) -> None:
        schedule_platform_jobs(self._stores)

    def _make_ready(self, statement: Update, *arguments: str) -> Rows:
        """Returns the last page."""
        while True:
            if rows := self._stores.postgres.poll(statement, *arguments):
                wake_workers(self._stores, min(rows)[0])
            if len(rows) < _PAGE:
                return rows
