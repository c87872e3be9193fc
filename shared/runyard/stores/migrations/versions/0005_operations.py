"""Which code works with the schema, and the hold on jobs after a restore."""

from alembic import op

revision = "0005"
down_revision = "0004"
# Earlier code accepts no revision but its own.
only_adds = False


def upgrade() -> None:
    op.execute("""
        ALTER TABLE installation ADD oldest_revision text, ADD release text;
        CREATE TABLE job_hold (since timestamptz PRIMARY KEY DEFAULT now());
    """)
