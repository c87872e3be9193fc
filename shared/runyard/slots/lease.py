"""A worker's lease: its row in Postgres, and how long it may trust that the row is valid."""

import socket
import time
from datetime import timedelta
from uuid import uuid4

import psutil
from sqlalchemy import Connection, Double, func, literal_column, true, update
from sqlalchemy.dialects.postgresql import insert

from runyard.settings import Settings
from runyard.stores.connect import Stores
from runyard.stores.patience import Patience
from runyard.stores.postgres import Postgres
from runyard.stores.tables import worker


class Lease:
    def __init__(self, seconds: float) -> None:
        self.worker_id = uuid4()
        self.seconds = seconds
        self.interval = min(1.0, seconds / 6)
        # On this process's own clock, and counted from before the request, so never too late.
        self.deadline = time.monotonic() + seconds
        now = func.clock_timestamp()
        self._term = {"renewed_on": now, "lease_until": now + timedelta(seconds=seconds)}
        ahead = literal_column("$1", Double) - func.date_part("epoch", now)
        its_row = update(worker).where(worker.c.id == self.worker_id)
        self._renewal = its_row.values(clock_ahead=ahead, **self._term).returning(true())

    def take(self, connection: Connection) -> None:
        """Write the row, within a transaction. It is trusted from the next renewal."""
        identity = {"id": self.worker_id, "host": socket.gethostname(), "process": process_mark()}
        new = insert(worker).values(identity | self._term)
        connection.execute(new.on_conflict_do_update(index_elements=["id"], set_=self._term))

    def renew(self, postgres: Postgres) -> bool:
        """Returns False if the worker has been given up for lost."""
        began = time.monotonic()
        if held := bool(postgres.poll(self._renewal, time.time())):
            self.deadline = began + self.seconds
        return held


def stores_of_a_worker(settings: Settings) -> Stores:
    """They give up on a silent connection in time to renew the lease on another."""
    return Stores(settings, patience=Patience(max(2.0, settings.lease_seconds / 3)))


def process_mark(pid: int | None = None) -> str:
    """Tells a process from a later one with the same number."""
    process = psutil.Process(pid)
    return f"{process.pid}:{process.create_time():.0f}"


def has_died(host: str, mark: str) -> bool:
    """Whether a worker is known to be dead, which only its own host can tell."""
    return host == socket.gethostname() and has_ended(mark)


def has_ended(mark: str) -> bool:
    pid = int(mark.partition(":")[0])
    try:
        return process_mark(pid) != mark or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
