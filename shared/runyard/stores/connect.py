"""One process's access to both stores, opened on first use."""

import os
import threading
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, column, select, table

from runyard.errors import Unavailable
from runyard.settings import Settings
from runyard.stores import tables
from runyard.stores.patience import Patience
from runyard.stores.postgres import Postgres
lazy from runyard.stores.redis import Redis

REVISION = "0008"


@dataclass
class _Opened:
    postgres: Postgres
    redis_url: str
    installation: str

    @cached_property
    def redis(self) -> Redis:
        """Its driver is slow to import, and most readings do without."""
        return Redis(self.redis_url)


class Stores:
    def __init__(self, settings: Settings, patience: Patience | None = None) -> None:
        self.settings = settings
        self.patience = patience
        # By process id: a forked child must touch neither its parent's connections nor its locks.
        self._opened: dict[int, _Opened] = {}
        self._locks: dict[int, threading.Lock] = {}

    @property
    def postgres(self) -> Postgres:
        return self._open().postgres

    @property
    def redis(self) -> Redis:
        return self._open().redis

    @property
    def installation(self) -> str:
        return self._open().installation

    def check(self) -> None:
        """Raise unless both stores can be used. A service that starts must not sit idle instead."""
        with self.redis.translating():
            self.redis.client.ping()

    def recheck(self) -> None:
        """Notice a database that was replaced or migrated since it was opened."""
        opened = self._open()
        opened.installation = _installation(opened.postgres)

    def close(self) -> None:
        if opened := self._opened.pop(os.getpid(), None):
            opened.postgres.close()
            if "redis" in vars(opened):
                opened.redis.close()

    def _open(self) -> _Opened:
        pid = os.getpid()
        if opened := self._opened.get(pid):
            return opened
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._opened:
                urls = self.settings.urls()
                namespace = self.settings.namespace
                postgres = Postgres(urls.database_url, namespace, self.patience)
                try:
                    installation = _installation(postgres)
                except Unavailable:
                    postgres.close()
                    raise
                opened = _Opened(postgres, urls.redis_url, installation)
                if "?" in urls.redis_url:  # Only the driver can check options, and before a commit.
                    _ = opened.redis
                self._opened[pid] = opened
            return self._opened[pid]


def revision_of(connection: Connection, namespace: str) -> str:
    versions = table("alembic_version", column("version_num"), schema=namespace)
    return str(connection.scalar(select(versions.c.version_num)))


def require_usable(connection: Connection, found: str) -> None:
    """This code works with its own revision, and with a later one that has only added to that."""
    if found < REVISION:
        step = "Run `runyard migrate`."
    elif found > REVISION and not connection.scalar(
        select(tables.installation.c.oldest_revision <= REVISION)
    ):
        step = "Upgrade Runyard."
    else:
        return
    raise Unavailable(f"The schema is at revision {found}, but {REVISION} is needed. {step}")


def _installation(postgres: Postgres) -> str:
    """The installation's id, provided that this code works with its schema."""
    with postgres.connect() as connection:
        require_usable(connection, revision_of(connection, postgres.namespace))
        return str(connection.scalar(select(tables.installation.c.id)))
