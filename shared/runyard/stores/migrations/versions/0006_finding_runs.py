"""Runs by their end, owner and flow, for the console's charts and lists."""

from alembic import op

revision = "0006"
down_revision = "0005"
only_adds = True


def upgrade() -> None:
    op.execute(
        "CREATE INDEX run_ended ON run (completed_on, flow, target) WHERE completed_on IS NOT NULL"
    )
    op.execute("CREATE INDEX run_owner ON run (owner) WHERE owner <> 'system'")
    op.execute("CREATE INDEX run_flow ON run (flow) WHERE state = 'queued'")
