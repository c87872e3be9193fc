"""The timers of system jobs. Like the others, any number of schedulers may run them at once."""

from sqlalchemy import ColumnElement, delete, func, select, update

from runyard.fleet import happenings
from runyard.handlers.builtin import schedule_platform_jobs
from runyard.jobs.changes import NOT_WAITING, JobChange, change_jobs
from runyard.jobs.codes import StateCode, StatusCode
from runyard.jobs.wake import wake_workers
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job, token_outbox
from runyard.stores.tables import fleet_event, run
from runyard_scheduler.beat import Schedule

_PAGE = 500
_TIME_HAS_COME = (job.c.state_code == StateCode.SUSPENDED.value) & (
    job.c.postpone_until <= func.now()
)
_NEXT_POSTPONED = select(job).order_by(job.c.postpone_until)
_AWAITS_A_CHILD = job.c.awaiting.is_not(None)


class JobTimers:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    def schedule(self) -> Schedule:
        return {
            self.release_postponed_jobs: _NEXT_POSTPONED.where(_TIME_HAS_COME),
            self.wake_parents: select(job).where(_AWAITS_A_CHILD).order_by(job.c.awaiting),
            self.relay_tokens: select(token_outbox),
            self.relay_fleet_events: select(fleet_event),
            self.note_listeners: 60,
            self.schedule_platform_jobs: 10,
        }

    def release_postponed_jobs(self) -> None:
        self._make_ready(_TIME_HAS_COME)

    def wake_parents(self) -> None:
        """By looking, not by being told, so that no end of a child can be missed."""
        going = [
            func.coalesce(
                select(child.c.completed_on.is_(None))
                .where(child.c.id == job.c.awaiting)
                .scalar_subquery(),
                False,
            )
            for child in (run, job.alias("child"))
        ]
        self._make_ready(_AWAITS_A_CHILD, *(~it for it in going))

    def relay_tokens(self) -> None:
        def promote_page(change: JobChange) -> bool:
            page = (
                select(token_outbox.c.id)
                .order_by("id")
                .limit(_PAGE)
                .with_for_update(skip_locked=True)
            )
            taken = delete(token_outbox).where(
                token_outbox.c.id == func.any(func.array(page.scalar_subquery()))
            )
            if rows := change.connection.execute(
                taken.returning(*token_outbox.c["owner", "token"])
            ).all():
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

    def _make_ready(self, *which: ColumnElement[bool]) -> None:
        some = select(job.c.id).where(*which).limit(_PAGE).correlate(None)
        page = some.with_for_update(skip_locked=True, key_share=True, of=job).scalar_subquery()
        ready = {"state_code": StateCode.READY, "status_code": StatusCode.WAITING_FOR_RESOURCES}
        change = update(job).where(job.c.id == func.any(func.array(page))).returning(job.c.sequence)
        statement = change.values(modified_on=func.now(), **ready, **NOT_WAITING)
        while rows := self._stores.postgres.rows(statement):
            wake_workers(self._stores, min(rows)[0])
