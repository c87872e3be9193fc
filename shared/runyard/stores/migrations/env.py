"""Alembic's entry point. `runyard.stores.migrate` supplies the connection and its transaction."""

from alembic import context

given = context.config.attributes
context.configure(connection=given["connection"], version_table_schema=given["namespace"])
context.run_migrations()
