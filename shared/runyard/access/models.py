"""What the client returns for users and their access."""

from datetime import datetime
from enum import StrEnum
from typing import Self
from uuid import UUID

from pydantic import BaseModel


class _AnySpelling(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper().replace("-", "_").replace(" ", "_"))


class Role(_AnySpelling):
    SYSTEM_ADMINISTRATOR = "system-administrator"
    ENVIRONMENT_ADMIN = "environment-admin"
    READER = "reader"


ADMINS = frozenset({Role.SYSTEM_ADMINISTRATOR, Role.ENVIRONMENT_ADMIN})


class GroupRole(_AnySpelling):
    USER = "user"
    CO_OWNER = "co-owner"


class Privilege(_AnySpelling):
    READ = "read"
    WRITE = "write"
    DELETE = "delete"


class Scope(_AnySpelling):
    OWN = "own"
    BUSINESS_UNIT = "business-unit"
    ALL = "all"


class User(BaseModel, frozen=True):
    """`privileges` has those that were set wider than "own"."""

    id: UUID
    name: str
    business_unit: str
    business_unit_id: UUID
    roles: tuple[Role, ...]
    privileges: dict[Privilege, Scope]
    teams: tuple[str, ...]
    disabled: bool

    @property
    def admin(self) -> bool:
        return not ADMINS.isdisjoint(self.roles)


class Team(BaseModel, frozen=True):
    id: UUID
    name: str
    business_unit: str
    members: tuple[str, ...]


class BusinessUnit(BaseModel, frozen=True):
    id: UUID
    name: str


class Connection(BaseModel, frozen=True):
    name: str
    target: str
    run_as: str | None


class Share(BaseModel, frozen=True):
    """`kind` is "flow", "group" or "connection", and `principal` a user or a team."""

    kind: str
    name: str
    principal: str
    role: GroupRole


class Token(BaseModel, frozen=True):
    """What is known of a token. Its secret is not."""

    id: UUID
    user: str
    name: str
    created_on: datetime
    expires_on: datetime | None


class AuditEntry(BaseModel, frozen=True):
    at: datetime
    actor: str
    action: str
    kind: str
    subject: str
    detail: str
