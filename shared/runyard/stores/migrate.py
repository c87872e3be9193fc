"""Creates and upgrades the schema, also under a fleet that is at work.

A migration says `only_adds = True` if the code of the revision before still works after it.
"""

import re
import time
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from packaging.version import Version
from sqlalchemy import Connection, exc, func, inspect, select, update

from runyard.errors import InvalidState, Unavailable
from runyard.settings import Settings
from runyard.stores.connect import require_usable, revision_of
from runyard.stores.patience import Patience
from runyard.stores.postgres import Postgres
from runyard.stores.tables import installation, worker

_HERE = Path(__file__).parent
# Everything queues behind a migration that waits for a table, so it gives way and tries again.
_LOCK_SECONDS = 0.5
_TRIES = 60
_LOCK_TIMED_OUT, _DEADLOCK = "55P03", "40P01"
# A live worker renews its lease every second.
_SILENCE = timedelta(seconds=5)
_UNLESS_FRESH = "ON CONFLICT DO NOTHING -- unless fresh"


def migrate(settings: Settings) -> None:
    """Apply the migrations, then replace the SQL functions. All or nothing, and safe to repeat.

    What a newer Runyard has installed is left as it is.
    """
    postgres = Postgres(settings.urls().database_url, settings.namespace, Patience(None))
    try:
        for _ in range(_TRIES):
            with postgres.transaction() as connection:
                try:
                    return _upgrade(connection, settings.namespace)
                except exc.OperationalError as error:
                    if getattr(error.orig, "sqlstate", None) not in (_LOCK_TIMED_OUT, _DEADLOCK):
                        raise
                    connection.rollback()
            time.sleep(_LOCK_SECONDS)
    finally:
        postgres.close()
    raise Unavailable(
        "A backup or a long transaction keeps a table locked, so nothing was changed. Try again."
    )


def _upgrade(connection: Connection, namespace: str) -> None:
    config = Config(attributes={"connection": connection, "namespace": namespace})
    config.set_main_option("script_location", str(_HERE / "migrations").replace("%", "%%"))
    newest_first = list(ScriptDirectory.from_config(config).walk_revisions())
    oldest = next(it.revision for it in newest_first if not getattr(it.module, "only_adds", False))
    release = version("runyard")

    connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(namespace))))
    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
    if not inspect(connection).has_schema(namespace):
        connection.exec_driver_sql(f'CREATE SCHEMA "{namespace}"')
    connection.exec_driver_sql(f'SET LOCAL search_path = "{namespace}"')
    if inspect(connection).has_table("alembic_version", namespace):
        found, head = revision_of(connection, namespace), newest_first[0].revision
        if found > head:
            return require_usable(connection, found)
        if found == head and _installed_release(connection) > Version(release):
            return None
        if found < oldest:
            _require_no_workers(connection)

    command.upgrade(config, "head")
    for functions in sorted((_HERE / "sql").glob("*.sql")):
        source = functions.read_text("utf-8")
        connection.exec_driver_sql((source + _fresh_twin(source)).replace("%", "%%"))
    connection.execute(update(installation).values(oldest_revision=oldest, release=release))
    return None


def _fresh_twin(source: str) -> str:
    """The function again as NAME_fresh, less the line that costs a fifth of an insert's time."""
    if _UNLESS_FRESH not in source:
        return ""
    return re.sub(r"FUNCTION \w+", r"\g<0>_fresh", source.replace(_UNLESS_FRESH, ""), count=1)


def _installed_release(connection: Connection) -> Version:
    return Version(connection.scalar(select(installation.c.release)) or "0")


def _require_no_workers(connection: Connection) -> None:
    live = select(worker.c.host).where(worker.c.renewed_on > func.now() - _SILENCE)
    if hosts := connection.scalars(live.distinct().order_by(worker.c.host).limit(5)).all():
        raise InvalidState(
            "The release that is running cannot work with the new schema. "
            f"First stop every agent and scheduler, such as those on {', '.join(hosts)}."
        )
