"""The declared schema of users, and of what they may do."""

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Identity, Index, Table, Text, Uuid
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runyard.stores.tables import Time, metadata, required

business_unit = Table(
    "businessunit",
    metadata,
    required("id", Uuid, "gen_random_uuid()", primary_key=True),
    required("name", Text, unique=True),
)

# Never deleted, since rows name their owners.
system_user = Table(
    "systemuser",
    metadata,
    required("id", Uuid, "gen_random_uuid()", primary_key=True),
    required("name", Text, unique=True),
    Column("business_unit", Uuid, ForeignKey(business_unit.c.id), nullable=False),
    # The name, case-folded.
    required("account", Text, unique=True),
    required("roles", ARRAY(Text), "'{}'"),
    # "read", "write" or "delete" -> a scope wider than "own"
    required("privileges", JSONB, "'{}'"),
    required("disabled", Boolean, "false"),
)

team = Table(
    "team",
    metadata,
    required("id", Uuid, "gen_random_uuid()", primary_key=True),
    required("name", Text),
    required("account", Text, unique=True),
    Column("business_unit", Uuid, ForeignKey(business_unit.c.id), nullable=False),
)

team_member = Table(
    "team_member",
    metadata,
    Column("user_id", Uuid, ForeignKey(system_user.c.id), primary_key=True),
    Column("team_id", Uuid, ForeignKey(team.c.id, ondelete="CASCADE"), primary_key=True),
)

connection = Table(
    "connection",
    metadata,
    required("name", Text, primary_key=True),
    required("target", Text),
    Column("run_as", Text),
)

# A flow, group or connection, by name, that is shared with a user or a team.
share = Table(
    "share",
    metadata,
    required("principal", Uuid, primary_key=True),
    required("kind", Text, primary_key=True),
    required("name", Text, primary_key=True),
    required("role", Text),
)

token = Table(
    "token",
    metadata,
    required("id", Uuid, "gen_random_uuid()", primary_key=True),
    required("digest", Text, unique=True),
    Column("user_id", Uuid, ForeignKey(system_user.c.id), nullable=False),
    required("name", Text),
    required("created_on", Time, "now()"),
    Column("expires_on", Time),
    # "api", "link" for one sign-in to the console, or "session" for a browser that has signed in.
    required("kind", Text),
    # A session ends with the token that opened it.
    Column("parent_id", Uuid, ForeignKey("token.id", ondelete="CASCADE")),
)

callback_host = Table("callback_host", metadata, required("host", Text, primary_key=True))

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    required("at", Time, "clock_timestamp()"),
    required("actor", Text),
    required("action", Text),
    required("kind", Text),
    required("subject", Text, index=True),
    required("detail", Text),
    Index("audit_actor", "actor", "id"),
)
