"""The timers. Each makes one pass, which any number of schedulers may make at the same time."""

from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, Update, case, func, literal_column, select, update

from runyard.fleet import membership
from runyard.queues import outbox
from runyard.queues.entries import IN_QUEUE, QUEUED
from runyard.queues.index import PAGE, Stale
from runyard.queues.queue import Queue
from runyard.queues.verdicts import fail_unplaced, with_events
from runyard.slots.threads import logger
from runyard.stores.connect import Stores
from runyard.stores.tables import group, installation, run, worker
from runyard_scheduler.beat import Schedule

# A lease only counts while Postgres was there for its holder to renew it.
_WATCH = installation.c
_BROKEN = (_WATCH.watched_on < func.now() - literal_column("$1")) | (
    func.pg_postmaster_start_time() > _WATCH.watched_since
)
_WATCHING = update(installation).values(
    watched_since=case((_BROKEN, func.now()), else_=_WATCH.watched_since), watched_on=func.now()
)
_UNBROKEN = select(_WATCH.watched_on - _WATCH.watched_since).scalar_subquery()
_EXPIRED = (
    worker.c.lease_until < select(_WATCH.watched_on).scalar_subquery(),
    worker.c.lease_until - worker.c.renewed_on < _UNBROKEN,
)
_LOST_WORKERS = select(worker.c.id, worker.c.host).where(*_EXPIRED)
_DELAY_IS_OVER = run.c.retry_at <= func.now()
_OLDEST_WAIT = select(func.min(run.c.waiting_since)).where(run.c.target == group.c.name, QUEUED)
_GROUPS = select(group.c.name, group.c.version, _OLDEST_WAIT.scalar_subquery().is_not(None))
_OVERDUE_GROUPS = select(group.c.name, group.c.queue_timeout).where(
    group.c.queue_timeout > 0,
    group.c.queue_timeout < func.date_part("epoch", func.now() - _OLDEST_WAIT.scalar_subquery()),
)
_SWEPT_AT_ONCE = 50


class Timers:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._stale: set[str] = set()
        self._ticked: dict[str, int] = {}
        self._swept_to: dict[str, int | None] = {}

    def schedule(self) -> Schedule:
        return {
            self.settle_lost_workers: min(1, self._stores.settings.lease_seconds / 4),
            self.end_retry_delays: select(run).where(_DELAY_IS_OVER).order_by(run.c.retry_at),
            self.enforce_queue_timeouts: _OVERDUE_GROUPS,
            self.relay_outbox: outbox.DUE,
            self.tick_queues: 0.5,
            self.rebuild_queues: 0.5,
            self.sweep_queues: 10,
            self._stores.recheck: 10,
        }

    def settle_lost_workers(self) -> None:
        postgres = self._stores.postgres
        postgres.poll(_WATCHING, timedelta(seconds=self._stores.settings.lease_seconds / 2))
        for worker_id, host in postgres.poll(_LOST_WORKERS):
            why = "Its agent died, or went silent for a whole lease. The outcome is unknown."
            if membership.retire(self._stores, worker_id, why, *_EXPIRED):
                logger.warning("Lost a worker on %s.", host)

    def end_retry_delays(self) -> None:
        requeue = update(run).values(retry_at=None, version=run.c.version + 1)
        self._change_runs(requeue, _DELAY_IS_OVER)

    def enforce_queue_timeouts(self) -> None:
        for name, seconds in self._stores.postgres.rows(_OVERDUE_GROUPS):
            self._change_runs(
                fail_unplaced(f"No machine took it within the queue timeout of {seconds:g} s."),
                run.c.target == name,
                IN_QUEUE,
                run.c.waiting_since < func.now() - timedelta(seconds=seconds),
            )

    def relay_outbox(self) -> None:
        while outbox.relay(self._stores):
            pass

    def tick_queues(self) -> None:
        """Only those with a run waiting or a change to the fleet, since groups may be many."""
        ticked, self._ticked = self._ticked, {}
        for name, version, has_queue in self._stores.postgres.poll(_GROUPS):
            try:
                if has_queue or version != ticked.get(name):
                    Queue(self._stores, name).tick(version)
                self._ticked[name] = version
            except Stale:
                self._stale.add(name)

    def rebuild_queues(self) -> None:
        """A page of each in turn, so that a deep queue holds up no other."""
        while self._stale:
            for name in list(self._stale):
                with suppress(Stale):
                    if Queue(self._stores, name).rebuild_step():
                        self._stale.discard(name)
                        logger.info("Rebuilt the queue of %s.", name)

    def sweep_queues(self) -> None:
        """Compare the stores in case anything was missed: a page each of the next few queues."""
        names = {name: None for name, *_ in self._stores.postgres.poll(_GROUPS)}
        known = {name: place for name, place in self._swept_to.items() if name in names}
        self._swept_to = known | {name: None for name in names if name not in known}
        for name in list(self._swept_to)[:_SWEPT_AT_ONCE]:
            after, self._swept_to[name] = self._swept_to.pop(name), None
            try:
                self._swept_to[name] = Queue(self._stores, name).compare_page(after)
            except Stale:
                self._stale.add(name)

    def _change_runs(self, change: Update, *which: ColumnElement[bool]) -> None:
        some = select(run.c.id).where(*which).limit(PAGE)
        page = some.with_for_update(skip_locked=True, key_share=True).scalar_subquery()
        changed = with_events(change.where(run.c.id == func.any(func.array(page))))
        statement = outbox.noting_all(changed, due=func.now())
        while self._stores.postgres.rows(statement):
            self._stores.redis.attempt(outbox.relay, self._stores)
