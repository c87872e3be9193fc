"""The shortest way to a function in Postgres: psycopg's own parts, without a cursor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import psycopg
from psycopg import errors, generators, pq
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.waiting import Wait
from sqlalchemy import PoolProxiedConnection

from runyard.processes import posix

# Work for this process to do while Postgres does its own.
Meanwhile = Callable[[], object] | None
# Is given what a function announces while Postgres goes on with it. Its commit may yet fail.
Listener = Callable[[str], object] | None


def has_hung_up(connection: psycopg.Connection[Any]) -> bool:
    """A server that has hung up has said so, which is quicker to see than to ask."""
    return connection.closed or posix.is_readable(connection.fileno())


class Line:
    def __init__(self, pooled: PoolProxiedConnection) -> None:
        self.pooled = pooled
        self.connection = cast(psycopg.Connection[Any], pooled.dbapi_connection)
        self._adapting = Transformer(self.connection)
        self._announced: list[str] = []
        self.connection.pgconn.notice_handler = partial(_note, self._announced)

    def fetch(
        self,
        statement: str,
        arguments: Sequence[Any],
        prepare: bool,
        meanwhile: Meanwhile,
        listener: Listener,
    ) -> list[Any]:
        wire, adapting = self.connection.pgconn, self._adapting
        values = adapting.dump_sequence(arguments, [PyFormat.AUTO] * len(arguments))
        name = prepare and self._prepared(statement, adapting.types)
        if name:
            wire.send_query_prepared(name, values, adapting.formats)
        else:
            wire.send_query_params(statement.encode(), values, adapting.types, adapting.formats)
        if meanwhile:
            meanwhile()
        if listener and (news := self.connection.wait(self._announcement())):
            listener(news)
        adapting.set_pgresult(result := self._result())
        rows = adapting.load_rows(0, result.ntuples, tuple)
        adapting.set_pgresult(None)
        return rows

    def _announcement(self) -> PQGen[str | None]:
        """None if the statement ends without one."""
        wire = self.connection.pgconn
        yield from generators.send(wire)
        while wire.is_busy() and not self._announced:
            if (yield Wait.R):
                wire.consume_input()
        return self._announced.pop() if self._announced else None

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
        results = self.connection.wait(generators.execute(self.connection.pgconn))
        for result in results:  # A commit that fails does so after the rows.
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
        return results[0]


def _note(announced: list[str], notice: pq.abc.PGresult) -> None:
    if notice.error_field(pq.DiagnosticField.SQLSTATE) == b"RY000":
        announced.append((notice.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"").decode())
