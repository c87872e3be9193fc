"""The shortest way to a function in Postgres: psycopg's own parts, without a cursor."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import psycopg
from psycopg import errors, generators, pq
from psycopg.adapt import PyFormat, Transformer
from sqlalchemy import PoolProxiedConnection

from runyard.processes import posix

# Work for this process to do while Postgres does its own.
Meanwhile = Callable[[], object] | None


def has_hung_up(connection: psycopg.Connection[Any]) -> bool:
    """A server that has hung up has said so, which is quicker to see than to ask."""
    return connection.closed or posix.is_readable(connection.fileno())


class Line:
    def __init__(self, pooled: PoolProxiedConnection) -> None:
        self.pooled = pooled
        self.connection = cast(psycopg.Connection[Any], pooled.dbapi_connection)
        self._adapting = Transformer(self.connection)

    def fetch(
        self, statement: str, arguments: Sequence[Any], meanwhile: Meanwhile, prepare: bool
    ) -> list[Any]:
        wire, adapting = self.connection.pgconn, self._adapting
        values = adapting.dump_sequence(arguments, [PyFormat.AUTO] * len(arguments))
        if name := prepare and self._prepared(statement, adapting.types):
            wire.send_query_prepared(name, values, adapting.formats)
        else:
            wire.send_query_params(statement.encode(), values, adapting.types, adapting.formats)
        if meanwhile:
            meanwhile()
        adapting.set_pgresult(result := self._result())
        rows = adapting.load_rows(0, result.ntuples, tuple)
        adapting.set_pgresult(None)
        return rows

    def _prepared(self, statement: str, types: tuple[int, ...] | None) -> bytes | None:
        """None behind a pooler, which gives each statement to any of the server's processes."""
        wire, known = self.connection.pgconn, self.pooled.info
        if "direct" not in known:
            wire.send_query(b"SELECT pg_backend_pid()")
            known["direct"] = self._result().get_value(0, 0) == b"%d" % wire.backend_pid
        if known["direct"] and (statement, types) not in known:
            name = f"{len(known)} {statement[:60]}".encode()
            wire.send_prepare(name, statement.encode(), types)
            self._result()
            known[statement, types] = name
        return known.get((statement, types))

    def _result(self) -> Any:
        [result] = self.connection.wait(generators.execute(self.connection.pgconn))
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        return result
