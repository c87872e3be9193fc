"""All that one user has been given, as read at one moment."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Select, any_, func, literal_column, select, union_all

from runyard.access.models import ADMINS, GroupRole, Privilege, Role, Scope
from runyard.errors import PermissionDenied
from runyard.stores.access_tables import connection, share, system_user, team_member
from runyard.stores.postgres import Postgres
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

    @property
    def visible_groups(self) -> frozenset[str]:
        return self.groups | {target for target, _ in self.connections.values()}

    def manages(self, group: str) -> bool:
        return self.admin or group in self.managed_groups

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
    mine = share.c.principal == any_(principals)

    def names(*which: ColumnElement[bool]) -> Select[str]:
        return select(share.c.name).where(mine, *which).correlate(system_user)

    owned = select(group.c.name).where(group.c.owner == me.name).correlate(system_user)
    groups = share.c.kind == "group"
    by_name = (share.c.kind == "connection") & (share.c.name == connection.c.name)
    connections = select(func.json_build_array(*connection.c)).where(mine, by_name)
    lists: dict[str, Any] = {
        "flows": names(share.c.kind == "flow"),
        "groups": union_all(names(groups), owned),
        "managed_groups": union_all(names(groups, share.c.role == GroupRole.CO_OWNER.value), owned),
        "connections": connections.correlate(system_user),
    }
    as_json = (func.to_json(func.array(it.scalar_subquery())).label(k) for k, it in lists.items())
    return select(system_user, principals.label("principals"), *as_json)


_GRANTS = _query()
_BY_NAME = _GRANTS.where(system_user.c.name == literal_column("$1"))
_FIELDS = _GRANTS.selected_columns.keys()


def grants_query(which: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    return _GRANTS.where(which)


def read_grants(postgres: Postgres, name: str) -> Grants:
    """Each call of a restricted user starts here, and planning the query costs the most."""
    [row] = postgres.poll(_BY_NAME, name, prepare=True)
    return grants_of(SimpleNamespace(zip(_FIELDS, row, strict=True)))


def grants_of(row: Any) -> Grants:
    if row.disabled:
        raise PermissionDenied(f"The user {row.name!r} is disabled.")
    return Grants(
        name=row.name,
        admin=not ADMINS.isdisjoint(row.roles),
        reader=Role.READER in row.roles,
        business_unit=row.business_unit,
        principals=tuple(row.principals),
        privileges=row.privileges,
        flows=frozenset(row.flows),
        groups=frozenset(row.groups),
        managed_groups=frozenset(row.managed_groups),
        connections={name: (target, account_of(user)) for name, target, user in row.connections},
    )
