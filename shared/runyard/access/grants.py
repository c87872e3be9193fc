"""All that one user has been given, as read at one moment."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Select, any_, func, literal, select, union_all

from runyard.access.models import ADMINS, GroupRole, Privilege, Role, Scope
from runyard.errors import PermissionDenied
from runyard.stores.access_tables import connection, share, system_user, team_member
from runyard.stores.tables import SYSTEM_USER, group
from runyard.values import account_of


@dataclass(frozen=True)
class Grants:
    name: str
    admin: bool = False
    reader: bool = False
    business_unit: UUID | None = None
    # The ids of the user and of their teams.
    principals: tuple[UUID, ...] = ()
    privileges: dict[str, str] = field(default_factory=dict)
    flows: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    managed_groups: frozenset[str] = frozenset()
    # Name -> its target, and the account of its `run_as`
    connections: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def sees_all(self) -> bool:
        return self.admin or self.reader

    def scope(self, privilege: Privilege) -> Scope:
        if self.admin or (self.reader and privilege == Privilege.READ):
            return Scope.ALL
        return Scope(self.privileges.get(privilege, Scope.OWN))


SYSTEM = Grants(SYSTEM_USER, admin=True)


def _query() -> Select[*tuple[Any, ...]]:
    me = system_user.c
    teams = select(team_member.c.team_id).where(team_member.c.user_id == me.id)
    principals = func.array_append(
        func.array(teams.correlate(system_user).scalar_subquery()), me.id
    )
    by_name = (share.c.kind == "connection") & (share.c.name == connection.c.name)
    shared = (
        select(func.json_build_array(*share.c["kind", "name", "role"], *connection.c[1:]))
        .outerjoin_from(share, connection, by_name)
        .where(share.c.principal == any_(principals))
        .correlate(system_user)
    )
    as_shared = func.json_build_array("group", group.c.name, literal("co-owner"), None, None)
    owned = select(as_shared).where(group.c.owner == me.name).correlate(system_user)
    shares = func.to_json(func.array(union_all(shared, owned).scalar_subquery()))
    return select(system_user, principals.label("principals"), shares.label("shares"))


_GRANTS = _query()


def grants_query(which: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    return _GRANTS.where(which)


def grants_of(row: Any) -> Grants:
    if row.disabled:
        raise PermissionDenied(f"The user {row.name!r} is disabled.")

    def names(kind: str, *roles: str) -> frozenset[str]:
        return frozenset(it[1] for it in row.shares if it[0] == kind and it[2] in roles)

    return Grants(
        name=row.name,
        admin=not ADMINS.isdisjoint(row.roles),
        reader=Role.READER in row.roles,
        business_unit=row.business_unit,
        principals=tuple(row.principals),
        privileges=row.privileges,
        flows=names("flow", *GroupRole),
        groups=names("group", *GroupRole),
        managed_groups=names("group", GroupRole.CO_OWNER),
        connections={
            name: (target, account_of(run_as))
            for _, name, _, target, run_as in row.shares
            if target
        },
    )
