"""The audit trail by who acted. Older code has another `take_turn`, and other keys in Redis."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute("CREATE INDEX audit_actor ON audit (actor, id)")
    op.execute("DROP FUNCTION IF EXISTS take_turn(uuid, json, json, json)")
