"""Work inside a caller's own transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session, scoped_session

from runyard.errors import InvalidInput
from runyard.stores.postgres import Postgres

Transaction = Connection | Session | scoped_session[Any]


@contextmanager
def enlisted(postgres: Postgres, transaction: Transaction) -> Iterator[Connection]:
    """In a savepoint, which keeps the transaction usable after a refusal."""
    if not isinstance(transaction, Connection | Session | scoped_session):
        raise InvalidInput("transaction: must be a SQLAlchemy Connection or Session")
    # A deadlock or a serialization failure is for the caller's own retry loop.
    with postgres.translating(leaving=("40",)):
        connection = (
            transaction if isinstance(transaction, Connection) else transaction.connection()
        )
        if getattr(connection.connection.driver_connection, "autocommit", False):
            raise InvalidInput("transaction: this connection is in autocommit mode, so it has none")
        with connection.begin_nested():
            yield connection
