"""Changes to jobs under their row locks, and what has to follow from them."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, FromClause, column, delete, func, select, update

from runyard.errors import Unavailable
from runyard.jobs import series, transitions
from runyard.jobs.codes import JobError, StateCode, StatusCode
from runyard.jobs.requests import Row
from runyard.jobs.transitions import Action
from runyard.jobs.wake import wake_workers
from runyard.queues.entries import among
from runyard.queues.index import CHECK_STOPS
from runyard.stores.access_tables import system_user
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.postgres import Rows, as_json, is_deadlock

_BULKY = ("data", "saved", "output", "message")
LIGHT_COLUMNS = [it.label(it.key) for it in job.c if it.key not in _BULKY]
_LOCKED = select(*LIGHT_COLUMNS, func.now().label("now"))
NOT_WAITING = frozendict[str, Any](postpone_until=None, awaiting=None, is_waiting_for_event=False)


class JobChange:
    def __init__(self, stores: Stores, connection: Connection, user: str | None = None) -> None:
        self.stores = stores
        self.connection = connection
        self._user = user
        self._ended: list[UUID] = []
        self._woken: list[int] = []
        self._stopping = False

    def lock_all(self, *conditions: ColumnElement[bool]) -> Rows:
        statement = _LOCKED.where(*conditions).order_by(job.c.id).with_for_update(key_share=True)
        return self.connection.execute(statement).all()

    def act(self, row: Any, action: Action, until: datetime | None = None) -> None:
        status = transitions.after(action, StatusCode(row.status_code), row.operation_type)
        if action == Action.CANCEL:
            self.cancel([row])
        else:
            self.set_status([row], status, (), **NOT_WAITING | {"postpone_until": until})

    def delete(self, *rows: Any) -> None:
        if blocked := [row.id for row in rows if row.blocked]:
            self.connection.execute(delete(job).where(among(blocked, job.c.id)))
        ended = [row for row in rows if row.state_code == StateCode.COMPLETED]
        for status in {row.status_code for row in ended}:
            alike = [row for row in ended if row.status_code == status]
            self.set_status(alike, StatusCode(status), deleted=True)
        unfinished = [row for row in rows if row.state_code != StateCode.COMPLETED]
        self.cancel([row for row in unfinished if not row.blocked], deleted=True, key=None)

    def cancel(self, rows: Rows, **values: Any) -> None:
        """They must be unfinished."""
        for row in rows:
            if row.series_id:
                series.end(self.connection, row.id)
        if running := [row for row in rows if row.state_code == StateCode.LOCKED]:
            self.set_status(running, StatusCode.CANCELING, postpone_until=None, **values)
        if waiting := [row for row in rows if row.state_code != StateCode.LOCKED]:
            self.set_status(waiting, StatusCode.CANCELED, error_code=JobError.CANCELED, **values)

    def set_status(
        self, rows: Rows, status: StatusCode, each: Sequence[Row] = (), **values: Any
    ) -> None:
        """`each` has further values for each row, all under the same names."""
        which = among((row.id for row in rows), job.c.id)
        if each:
            own = _table_of([it | {"id": row.id} for row, it in zip(rows, each, strict=True)])
            which &= job.c.id == own.c.id
            values |= {name: own.c[name] for name in each[0]}
        now = func.statement_timestamp()
        values |= {"state_code": status.state, "status_code": status, "modified_on": now}
        if self._user:
            by_name = select(system_user.c.id).where(system_user.c.name == self._user)
            values["modified_by"] = by_name.scalar_subquery()
        if status.state == StateCode.COMPLETED:
            values |= NOT_WAITING | {"completed_on": now, "blocked": False}
            # A blocked job holds nothing, and taking its token's lock now could deadlock.
            self._ended += [row.id for row in rows if not row.blocked]
        elif status.state == StateCode.READY:
            values |= NOT_WAITING
            self.woke(min(row.sequence for row in rows))
        self._stopping |= status == StatusCode.CANCELING
        self.connection.execute(update(job).where(which).values(values))

    def woke(self, sequence: int | None) -> None:
        if sequence is not None:
            self._woken.append(sequence)

    def settle(self) -> None:
        """Call this last in the transaction."""
        if self._ended:
            self.woke(
                self.stores.postgres.call("settle_jobs", self.connection, ids=self._ended)[0][0]
            )

    def announce(self) -> None:
        """Call this after the commit."""
        wake_workers(self.stores, min(self._woken, default=None))
        wake_workers(self.stores, CHECK_STOPS if self._stopping else None)


def _table_of(rows: list[Row]) -> FromClause:
    columns = (column(name, job.c[name].type) for name in rows[0])
    records = func.json_to_recordset(as_json(rows)).table_valued(*columns)
    return records.render_derived("own", with_types=True)


def change_jobs[T](stores: Stores, user: str | None, work: Callable[[JobChange], T]) -> T:
    """Do `work` in a transaction. Tokens and families can deadlock, so it may be done again."""
    while True:
        try:
            with stores.postgres.transaction() as connection:
                change = JobChange(stores, connection, user)
                result = work(change)
                change.settle()
        except Unavailable as error:
            if not is_deadlock(error):
                raise
        else:
            change.announce()
            return result
