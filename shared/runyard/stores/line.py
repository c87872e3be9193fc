"""The shortest way to call a function in Postgres: psycopg's own parts, without a cursor."""

from collections.abc import Sequence
from typing import Any, cast

import psycopg
from psycopg import errors, generators, pq
from psycopg.adapt import PyFormat, Transformer
from sqlalchemy import PoolProxiedConnection

from runyard.processes import posix


def has_hung_up(connection: psycopg.Connection[Any]) -> bool:
    """A server that has hung up has said so, which is quicker to see than to ask."""
    return connection.closed or posix.is_readable(connection.fileno())


class Line:
    def __init__(self, pooled: PoolProxiedConnection) -> None:
        self.pooled = pooled
        self.connection = cast(psycopg.Connection[Any], pooled.dbapi_connection)
        self._adapting = Transformer(self.connection)

    def fetch(self, statement: str, arguments: Sequence[Any]) -> list[Any]:
        wire, adapting = self.connection.pgconn, self._adapting
        values = adapting.dump_sequence(arguments, [PyFormat.AUTO] * len(arguments))
        wire.send_query_params(statement.encode(), values, adapting.types, adapting.formats)
        [result] = self.connection.wait(generators.execute(wire))
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise errors.error_from_result(result)
        adapting.set_pgresult(result)
        rows = adapting.load_rows(0, result.ntuples, tuple)
        adapting.set_pgresult(None)
        return rows
