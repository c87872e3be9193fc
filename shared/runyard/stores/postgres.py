"""Postgres: the pool, and the edge at which driver errors become Runyard's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import orjson
import psycopg
from sqlalchemy import Connection, Row, TextClause, create_engine, event, exc, make_url, text

from runyard.errors import Unavailable
from runyard.settings import address_of

_CONNECT_DEFAULTS = {"connect_timeout": "5", "application_name": "runyard"}
_REPLY_SECONDS = 60.0


class _ImpatientConnection(psycopg.Connection[Any]):
    """Gives up on a server that neither answers nor closes the connection."""

    reply_seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        if timeout is not None:
            return super().wait(gen, interval, timeout)
        try:
            return super().wait(gen, interval, self.reply_seconds)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no reply in {self.reply_seconds:g} s") from None


class Postgres:
    """Every statement names the schema and keeps no session state, as PgBouncer needs."""

    def __init__(
        self, url: str, namespace: str, reply_seconds: float | None = _REPLY_SECONDS
    ) -> None:
        self.namespace = namespace
        self.address = address_of(url)
        parsed = make_url(url).set(drivername="postgresql+psycopg")
        self.engine = create_engine(
            parsed.set(query={**_CONNECT_DEFAULTS, **parsed.query}),
            isolation_level="AUTOCOMMIT",
            execution_options={"schema_translate_map": {None: namespace}},
            pool_pre_ping=True,
            pool_use_lifo=True,
            max_overflow=15,
            json_deserializer=orjson.loads,
            hide_parameters=True,
        )

        @event.listens_for(self.engine, "do_connect")
        def connect(dialect: Any, record: Any, args: Any, options: Any) -> _ImpatientConnection:
            options |= {"client_encoding": "utf8", "prepare_threshold": None}
            connection = _ImpatientConnection.connect(*args, **options)
            connection.reply_seconds = reply_seconds
            return connection

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection on which each statement commits by itself."""
        with self.translating(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def transaction(self, isolation: str = "READ COMMITTED") -> Iterator[Connection]:
        with self.connect() as connection:
            connection.execution_options(isolation_level=isolation)
            with connection.begin():
                # A process that freezes in here must not keep its locks.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
                yield connection

    def rows(self, statement: Any) -> Sequence[Row[*tuple[Any, ...]]]:
        with self.connect() as connection:
            return connection.execute(statement).all()

    def execute(self, statement: Any) -> None:
        with self.connect() as connection:
            connection.execute(statement)

    def call(
        self, connection: Connection, function: str, **arguments: Any
    ) -> Sequence[Row[*tuple[Any, ...]]]:
        """Call one of the functions in `sql/`."""
        return connection.execute(_call(self.namespace, function, *arguments), arguments).all()

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except exc.TimeoutError:
            raise Unavailable("Every connection to Postgres is busy. Try again.") from None
        except exc.DBAPIError as error:
            if sqlstate(error) in ("3F000", "42P01", "42883"):
                raise Unavailable(
                    f"The database has no Runyard schema {self.namespace!r}. Run `runyard migrate`."
                ) from error
            if isinstance(error, exc.IntegrityError | exc.DataError):
                raise
            cause = str(error.orig).partition("\n")[0].rpartition("failed: ")[2].strip()
            raise Unavailable(
                f"Cannot use Postgres at {self.address}: {' '.join(cause.split()).rstrip('.')}. "
                "Check RUNYARD_DATABASE_URL, or start `runyard up`."
            ) from error


def sqlstate(error: exc.DBAPIError) -> str | None:
    return getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)


@cache
def _call(namespace: str, function: str, *arguments: str) -> TextClause:
    named = ", ".join(f"_{name} => :{name}" for name in arguments)
    return text(f'SELECT * FROM "{namespace}".{function}({named})')
