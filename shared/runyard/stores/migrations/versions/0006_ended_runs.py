"""Runs by the time of their end, for the console's charts and history."""

from alembic import op

revision = "0006"
down_revision = "0005"
only_adds = True


def upgrade() -> None:
    op.execute("CREATE INDEX run_ended ON run (completed_on) WHERE completed_on IS NOT NULL")
