"""Postgres: the pool, and the edge at which driver errors become Runyard's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import orjson
import psycopg
from sqlalchemy import (
    JSON,
    ClauseElement,
    ColumnElement,
    Connection,
    Delete,
    Table,
    Text,
    any_,
    create_engine,
    delete,
    event,
    exc,
    func,
    literal,
    literal_column,
    make_url,
    select,
    text,
)

from runyard.errors import Unavailable
from runyard.settings import address_of
from runyard.stores.line import Line, Listener, Meanwhile, has_hung_up
from runyard.stores.patience import ImpatientConnection, Patience

_CONNECT_DEFAULTS = {"connect_timeout": "5", "application_name": "runyard"}

Rows = Sequence[Any]


class Refused(Exception):
    """Raised by one of the functions in `sql/`, with its SQLSTATE and its message."""


class Postgres:
    """Every statement names the schema and needs no session state, so PgBouncer works."""

    def __init__(self, url: str, namespace: str, patience: Patience | None = None) -> None:
        self.namespace = namespace
        self.address = address_of(url)
        # A caller's own connection needs this for each statement.
        self.in_namespace: dict[str, Any] = {"schema_translate_map": {None: namespace}}
        # The latest call's connection is kept for the next, since the pool costs more than a call.
        self._spare: list[Line] = []
        self._spelled: WeakKeyDictionary[ClauseElement, str] = WeakKeyDictionary()
        parsed = make_url(url).set(drivername="postgresql+psycopg")
        self.engine = create_engine(
            parsed.set(query={**_CONNECT_DEFAULTS, **parsed.query}),
            isolation_level="AUTOCOMMIT",
            execution_options=self.in_namespace,
            skip_autocommit_rollback=True,
            pool_use_lifo=True,
            # An overflow is closed after each use, so a busy process would connect all the time.
            pool_size=20,
            max_overflow=0,
            json_deserializer=orjson.loads,
            hide_parameters=True,
        )

        @event.listens_for(self.engine, "do_connect")
        def connect(dialect: Any, record: Any, args: Any, options: Any) -> ImpatientConnection:
            options |= {"client_encoding": "utf8", "prepare_threshold": None}
            connection = ImpatientConnection.connect(*args, **options)
            (patience or Patience()).watch(connection)
            return connection

        @event.listens_for(self.engine, "checkout")
        def check(connection: ImpatientConnection, record: Any, proxy: Any) -> None:
            if has_hung_up(connection):
                raise exc.InvalidatePoolError

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection on which each statement commits by itself."""
        with self.translating(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def transaction(
        self, isolation: str = "READ COMMITTED", patient: bool = False
    ) -> Iterator[Connection]:
        with self.connect() as connection:
            connection.execution_options(isolation_level=isolation)
            with connection.begin():
                # A process that freezes in here must not keep its locks. Users' code may be slow.
                seconds = 600 if patient else 10
                connection.exec_driver_sql(
                    f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"
                )
                yield connection

    def rows(self, statement: Any) -> Rows:
        with self.connect() as connection:
            return connection.execute(statement).all()

    def execute(self, statement: Any) -> None:
        with self.connect() as connection:
            connection.execute(statement)

    def call(
        self,
        function: str,
        within: Connection | None = None,
        meanwhile: Meanwhile = None,
        listener: Listener = None,
        /,
        **arguments: Any,
    ) -> Rows:
        """Call one of the functions in `sql/`. By itself, this is the hot path's way in."""
        if within is not None:
            named = _call(self.namespace, function, *arguments, style=":{name}")
            return within.execute(text(named), arguments).all()
        numbered = _call(self.namespace, function, *arguments, style="${number}")
        return self.fetch(
            numbered, *arguments.values(), prepare=True, meanwhile=meanwhile, listener=listener
        )

    def poll(self, statement: ClauseElement, *arguments: Any, prepare: bool = False) -> Rows:
        """For a statement that is kept and made all the time. Its arguments are `$1` and on."""
        if (spelled := self._spelled.get(statement)) is None:
            compiled = statement.compile(
                self.engine,
                compile_kwargs={"literal_binds": True},
                render_schema_translate=True,
                **self.in_namespace,
            )
            spelled = self._spelled[statement] = str(compiled)
        return self.fetch(spelled, *arguments, prepare=prepare)

    def fetch(
        self,
        statement: str,
        *arguments: Any,
        prepare: bool = False,
        meanwhile: Meanwhile = None,
        listener: Listener = None,
    ) -> Rows:
        """A statement that is prepared keeps its plan, however its tables grow."""
        with self.translating():
            line = self._spare_line() or Line(self.engine.raw_connection())
            try:
                return line.fetch(statement, arguments, prepare, meanwhile, listener)
            except BaseException as error:
                if not _sqlstate(error).startswith("RY"):
                    line.pooled.invalidate()
                raise
            finally:
                if self._spare or not line.pooled.is_valid:
                    line.pooled.close()
                else:
                    self._spare.append(line)

    def close(self) -> None:
        while line := self._spare_line():
            line.pooled.close()
        self.engine.dispose()

    def _spare_line(self) -> Line | None:
        with suppress(IndexError):
            while has_hung_up((line := self._spare.pop()).connection):
                line.pooled.invalidate()
            return line
        return None

    @contextmanager
    def translating(self, leaving: tuple[str, ...] = ()) -> Iterator[None]:
        try:
            yield
        except exc.TimeoutError:
            raise Unavailable("Every connection to Postgres is busy. Try again.") from None
        except (exc.DBAPIError, psycopg.Error) as error:
            code = _sqlstate(error)
            if code in ("3F000", "42P01", "42883"):
                raise Unavailable(
                    f"The database has no Runyard schema {self.namespace!r}. Run `runyard migrate`."
                ) from error
            if code.startswith("RY"):
                raise Refused(code, _first_line(error)) from None
            if code.startswith(("22", "23", *leaving)):  # Bad data is a bug, and no outage.
                raise
            cause = " ".join(_first_line(error).rpartition("failed: ")[2].split()).rstrip(".")
            raise Unavailable(
                f"Cannot use Postgres at {self.address}: {cause}. "
                "Check RUNYARD_DATABASE_URL, or start `runyard up`."
            ) from error


def array_text(items: Iterable[object]) -> str:
    """For ids, numbers and names, which JSON quotes as Postgres does."""
    return f"{{{orjson.dumps([*items], default=str).decode()[1:-1]}}}"


def in_first_argument(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """For a statement that `poll` is to be given an `array_text` for."""
    return column == any_(literal_column("$1"))


def as_json(value: Any) -> ColumnElement[Any]:
    """For a json column. The value may hold an `orjson.Fragment`."""
    return literal(orjson.dumps(value).decode(), Text).cast(JSON)


def taking_page(table: Table, size: int) -> Delete:
    """Deletes the oldest rows of an outbox that nobody else is taking."""
    page = select(table.c.id).order_by("id").limit(size).with_for_update(skip_locked=True)
    return delete(table).where(table.c.id == func.any(func.array(page.scalar_subquery())))


def is_deadlock(error: Unavailable) -> bool:
    return _sqlstate(error.__cause__ or error) == "40P01"


def _sqlstate(error: BaseException) -> str:
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""


def _first_line(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


@cache
def _call(namespace: str, function: str, *arguments: str, style: str) -> str:
    pairs = (
        f"_{name} => {style.format(name=name, number=n)}" for n, name in enumerate(arguments, 1)
    )
    return f'SELECT * FROM "{namespace}".{function}({", ".join(pairs)})'
