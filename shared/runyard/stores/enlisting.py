"""The two ways to store new work: inside the caller's transaction, or by itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from uuid import UUID

from sqlalchemy import Connection
lazy from sqlalchemy.orm import Session, scoped_session

from runyard.errors import InvalidInput, Unavailable
from runyard.ids import call_of
from runyard.stores.postgres import Postgres


class OrmSession(Protocol):
    """A `Session`, plain or scoped."""

    def execute(self, statement: Any, /) -> Any: ...
    def connection(self) -> Connection: ...


class AsyncTransaction(Protocol):
    """An `AsyncConnection` or an `AsyncSession`, which are for `AsyncClient` alone."""

    def execute(self, statement: Any, /) -> Any: ...
    async def commit(self) -> None: ...


class StandIn:
    """Has the calls of a `Connection`, and passes them on to one."""


Transaction = Connection | OrmSession | AsyncTransaction

_TRIES = 3
# Workers wait for the insert of what is announced early, which takes some milliseconds for these.
_MOST_EARLY_ROWS, _MOST_EARLY_BYTES = 1000, 512 * 1024


@contextmanager
def enlisted(postgres: Postgres, transaction: Transaction) -> Iterator[Connection]:
    """In a savepoint, which keeps the transaction usable after a refusal."""
    if not isinstance(transaction, Connection | StandIn | Session | scoped_session):
        raise InvalidInput(
            "transaction: must be a SQLAlchemy Connection or Session, "
            "or with AsyncClient an AsyncConnection or AsyncSession"
        )
    # A deadlock or a serialization failure is for the caller's own retry loop.
    with postgres.translating(leaving=("40",)):
        is_session = isinstance(transaction, Session | scoped_session)
        given: Any = transaction
        connection: Connection = given.connection() if is_session else given
        if getattr(connection.connection.dbapi_connection, "autocommit", False):
            raise InvalidInput("transaction: this connection is in autocommit mode, so it has none")
        with connection.begin_nested():
            yield connection


def keyless(rows: list[dict[str, Any]]) -> bool:
    return not any(row.get("key") for row in rows)


def announcing(
    within: Connection | None, certain: bool, rows: list[dict[str, Any]], size: int
) -> dict[str, Any]:
    """Whether Redis is to hear of the rows before their commit, or even before their insert.

    They are `certain` if only an outage can refuse them or hold them up.
    """
    call = None if within else call_of(rows[0]["id"])
    brief = len(rows) <= _MOST_EARLY_ROWS and size <= _MOST_EARLY_BYTES
    return {"call": call, "early": not within and certain and brief}


def insisting[T](commit: Callable[[bool], T], rows: list[dict[str, Any]]) -> T:
    """The rows have their ids already, so trying again after a lost reply is harmless.

    `commit` is told whether they are fresh, so that none of them can be stored already.
    """
    tries = 0
    while True:
        try:
            return commit(not tries and keyless(rows))
        except Unavailable as error:
            tries += 1
            if tries == _TRIES:
                error.ids = [UUID(row["id"]) for row in rows]
                raise
