"""The audit trail by who acted."""

from alembic import op

revision = "0007"
down_revision = "0006"
only_adds = True


def upgrade() -> None:
    op.execute("CREATE INDEX audit_actor ON audit (actor, id)")
