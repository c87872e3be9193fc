"""Creates and upgrades the schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import func, inspect, select

from runyard.errors import Unavailable
from runyard.settings import Settings
from runyard.stores.patience import Patience
from runyard.stores.postgres import Postgres

_HERE = Path(__file__).parent


def migrate(settings: Settings) -> None:
    """Apply the migrations, then replace the SQL functions. All or nothing, and safe to repeat."""
    namespace = settings.namespace
    postgres = Postgres(settings.urls().database_url, namespace, Patience(None))
    config = Config()
    config.set_main_option("script_location", str(_HERE / "migrations").replace("%", "%%"))
    try:
        with postgres.transaction() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(namespace))))
            if not inspect(connection).has_schema(namespace):
                connection.exec_driver_sql(f'CREATE SCHEMA "{namespace}"')
            connection.exec_driver_sql(f'SET LOCAL search_path = "{namespace}"')
            config.attributes.update(connection=connection, namespace=namespace)
            command.upgrade(config, "head")
            for functions in sorted((_HERE / "sql").glob("*.sql")):
                connection.exec_driver_sql(functions.read_text("utf-8").replace("%", "%%"))
    except CommandError as error:
        raise Unavailable(f"The schema is newer than this Runyard ({error}). Upgrade it.") from None
    finally:
        postgres.engine.dispose()
