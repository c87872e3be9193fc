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
# Is given a statement's rows while Postgres is still committing it, which may yet fail.
Committing = Callable[[list[Any]], object] | None


def has_hung_up(connection: psycopg.Connection[Any]) -> bool:
    """A server that has hung up has said so, which is quicker to see than to ask."""
    return connection.closed or posix.is_readable(connection.fileno())


class Line:
    def __init__(self, pooled: PoolProxiedConnection) -> None:
        self.pooled = pooled
        self.connection = cast(psycopg.Connection[Any], pooled.dbapi_connection)
        self._adapting = Transformer(self.connection)

    def fetch(
        self,
        statement: str,
        arguments: Sequence[Any],
        prepare: bool,
        meanwhile: Meanwhile,
        committing: Committing,
    ) -> list[Any]:
        wire, adapting = self.connection.pgconn, self._adapting
        values = adapting.dump_sequence(arguments, [PyFormat.AUTO] * len(arguments))
        name = prepare and self._prepared(statement, adapting.types)
        if committing:
            wire.enter_pipeline_mode()
        if name:
            wire.send_query_prepared(name, values, adapting.formats)
        else:
            wire.send_query_params(statement.encode(), values, adapting.types, adapting.formats)
        if committing:
            # Postgres answers at the flush, and commits at the sync without waiting for us.
            wire.send_flush_request()
            wire.pipeline_sync()
        if meanwhile:
            meanwhile()
        try:
            rows = self._rows()
        except psycopg.Error as error:
            if committing and error.sqlstate:
                self._leave_pipeline()
            raise
        if committing:
            committing(rows)
            self._leave_pipeline()
        return rows

    def _rows(self) -> list[Any]:
        self._adapting.set_pgresult(result := self._result())
        rows = self._adapting.load_rows(0, result.ntuples, tuple)
        self._adapting.set_pgresult(None)
        return rows

    def _leave_pipeline(self) -> None:
        self._result()
        self.connection.pgconn.exit_pipeline_mode()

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
