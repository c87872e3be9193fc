"""Users, teams and business units: the first part of `Client.access`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from uuid import UUID

from pydantic import BeforeValidator
from sqlalchemy import Connection, Table, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from runyard.access.models import BusinessUnit, Privilege, Role, Scope, Team, User
from runyard.access.policy import Policy
from runyard.errors import InvalidInput, InvalidState, NotFound, missing
from runyard.stores import access_tables as tables
from runyard.stores.access_tables import share, system_user, team_member
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.tables import SYSTEM_USER
from runyard.values import account_of, checked, checked_name, one_or_many

_Roles = Annotated[frozenset[Role], BeforeValidator(one_or_many)]
_ROOT = "root"
_UNIT, _TEAM = tables.business_unit, tables.team
_KINDS = {system_user: "user", _TEAM: "team", _UNIT: "business unit"}


def _linked(table: Table, link: Any) -> Any:
    names = select(table.c.name).join_from(table, team_member).where(link).order_by(table.c.name)
    return func.array(names.scalar_subquery())


USERS = (
    select(
        *system_user.c["id", "name", "roles", "privileges", "disabled"],
        _UNIT.c.name.label("business_unit"),
        _UNIT.c.id.label("business_unit_id"),
        _linked(_TEAM, team_member.c.user_id == system_user.c.id).label("teams"),
    )
    .join_from(system_user, _UNIT)
    .order_by(system_user.c.account)
)
_TEAMS = (
    select(
        *_TEAM.c["id", "name"],
        _UNIT.c.name.label("business_unit"),
        _linked(system_user, team_member.c.team_id == _TEAM.c.id).label("members"),
    )
    .join_from(_TEAM, _UNIT)
    .order_by(_TEAM.c.account)
)


class People:
    def __init__(self, stores: Stores, policy: Policy) -> None:
        self._stores = stores
        self._policy = policy

    def me(self) -> User:
        return self._user(self._policy.user)

    def users(self) -> list[User]:
        self._policy.require_reader("list users")
        return [User.model_validate(it._asdict()) for it in self._stores.postgres.rows(USERS)]

    def create_user(
        self, name: str, roles: Iterable[Role | str] = (), business_unit: str | None = None
    ) -> User:
        given = sorted(checked("roles", _Roles, roles))
        with self._changing("create", "user", name, ", ".join(given)) as change:
            _add_principal(change, system_user, name, business_unit, roles=given)
        return self._user(name)

    def update_user(
        self,
        name: str,
        *,
        roles: Iterable[Role | str] | None = None,
        business_unit: str | None = None,
        disabled: bool | None = None,
    ) -> User:
        """Change what is given. A disabled user can do nothing, and their tokens do not work."""
        given = {
            "roles": None if roles is None else sorted(map(str, checked("roles", _Roles, roles))),
            "business_unit": business_unit,
            "disabled": checked("disabled", bool | None, disabled),
        }
        if not (values := {column: it for column, it in given.items() if it is not None}):
            raise InvalidInput("Give roles, business_unit or disabled.")
        with self._changing("update", "user", name, values) as change:
            if business_unit is not None:
                values["business_unit"] = unit = id_of(change, business_unit, _UNIT)
                _move_jobs(change, id_of(change, name, system_user), unit)
            _update_user(change, name, values)
        return self._user(name)

    def set_privilege(self, user: str, privilege: Privilege | str, scope: Scope | str) -> User:
        """Say whose jobs a user may read, write or delete."""
        privilege = checked("privilege", Privilege, privilege)
        scope = checked("scope", Scope, scope)
        with self._changing("set privilege", "user", user, f"{privilege}: {scope}") as change:
            held = system_user.c.privileges.op("-")(str(privilege))
            if scope != Scope.OWN:
                held = held.op("||")(func.jsonb_build_object(str(privilege), str(scope)))
            _update_user(change, user, {"privileges": held})
        return self._user(user)

    def teams(self) -> list[Team]:
        self._policy.require_reader("list teams")
        return [Team.model_validate(it._asdict()) for it in self._stores.postgres.rows(_TEAMS)]

    def create_team(self, name: str, business_unit: str | None = None) -> None:
        with self._changing("create", "team", name) as change:
            _add_principal(change, _TEAM, name, business_unit)

    def delete_team(self, name: str) -> None:
        """With what was shared with it. It must own no jobs."""
        with self._changing("delete", "team", name) as change:
            team_id = id_of(change, name, _TEAM)
            if change.scalar(select(job.c.id).where(job.c.owning_team == team_id).limit(1)):
                raise InvalidState(f"The team {name!r} still owns jobs. Delete them first.")
            change.execute(delete(share).where(share.c.principal == team_id))
            change.execute(delete(_TEAM).where(_TEAM.c.id == team_id))

    def add_to_team(self, team: str, user: str) -> None:
        with self._changing("add member", "team", team, user) as change:
            member = insert(team_member).values(_membership(change, team, user))
            change.execute(member.on_conflict_do_nothing())

    def remove_from_team(self, team: str, user: str) -> None:
        with self._changing("remove member", "team", team, user) as change:
            leaving = delete(team_member).filter_by(**_membership(change, team, user))
            if not change.execute(leaving).rowcount:
                raise NotFound(f"The user {user!r} is not in the team {team!r}.")

    def business_units(self) -> list[BusinessUnit]:
        self._policy.require_reader("list business units")
        rows = self._stores.postgres.rows(select(_UNIT).order_by(_UNIT.c.name))
        return [BusinessUnit.model_validate(row._asdict()) for row in rows]

    def create_business_unit(self, name: str) -> None:
        with self._changing("create", "business unit", name) as change:
            if change.scalar(select(_UNIT.c.id).where(_UNIT.c.name == name)):
                raise InvalidState(f"The business unit {name!r} already exists.")
            change.execute(insert(_UNIT).values(name=name))

    def delete_business_unit(self, name: str) -> None:
        """One that has no users and no teams."""
        with self._changing("delete", "business unit", name) as change:
            unit = id_of(change, name, _UNIT)
            for table in (system_user, _TEAM):
                if change.scalar(select(table.c.id).where(table.c.business_unit == unit).limit(1)):
                    raise InvalidState(f"The business unit {name!r} still has a {_KINDS[table]}.")
            change.execute(delete(_UNIT).where(_UNIT.c.id == unit))

    @contextmanager
    def _changing(
        self, action: str, kind: str, name: str, detail: object = ""
    ) -> Iterator[Connection]:
        """An admin's change to access, audited. They are rare, so they take turns."""
        self._policy.require_admin("manage access")
        checked_name(kind, name)
        with self._stores.postgres.transaction() as change:
            lock = func.hashtext(f"{self._stores.settings.namespace} access")
            change.execute(select(func.pg_advisory_xact_lock(lock)))
            self._policy.audit(change, action, kind, name, detail=detail)
            yield change

    def _user(self, name: str) -> User:
        [row] = self._stores.postgres.rows(USERS.where(system_user.c.account == account_of(name)))
        return User.model_validate(row._asdict())


def id_of(within: Connection, name: str, *among: Table) -> UUID:
    """Of the user, team or business unit with this name, in the first table that has it."""
    kind = " or ".join(_KINDS[table] for table in among)
    checked_name(kind, name)
    for table in among:
        named = table.c.name == name if table is _UNIT else table.c.account == account_of(name)
        found: UUID | None = within.scalar(select(table.c.id).where(named))
        if found:
            return found
    known = [it for table in among for it in within.scalars(select(table.c.name))]
    raise missing(kind, name, known, "Create it first.")


def _add_principal(
    change: Connection, table: Table, name: str, unit: str | None, **values: Any
) -> None:
    """Users and teams have their names in common, since a share may name either."""
    account = account_of(name)
    for other in (system_user, _TEAM):
        if taken := change.scalar(select(other.c.name).where(other.c.account == account)):
            raise InvalidState(f"There is already a {_KINDS[other]} {taken!r}.")
    unit_id = id_of(change, unit or _ROOT, _UNIT)
    change.execute(
        insert(table).values(name=name, account=account, business_unit=unit_id, **values)
    )


def _update_user(change: Connection, name: str, values: dict[str, Any]) -> None:
    if account_of(name) == SYSTEM_USER:
        raise InvalidState(f"The user {SYSTEM_USER!r} is built in, and cannot be changed.")
    its_row = system_user.c.id == id_of(change, name, system_user)
    change.execute(update(system_user).where(its_row).values(values))


def _move_jobs(change: Connection, user: UUID, unit: UUID) -> None:
    """Locks them in the order that every other change to jobs does."""
    theirs = select(job.c.id).where(job.c.owning_user == user, job.c.owning_business_unit != unit)
    locked = theirs.order_by(job.c.id).with_for_update(key_share=True).correlate(None)
    change.execute(update(job).where(job.c.id.in_(locked)).values(owning_business_unit=unit))


def _membership(change: Connection, team: str, user: str) -> dict[str, UUID]:
    return {"team_id": id_of(change, team, _TEAM), "user_id": id_of(change, user, system_user)}
