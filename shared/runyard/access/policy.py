"""The one policy: which rows a user sees, as SQL, and which actions they may take.

What is hidden is reported as not found. `PermissionDenied` is for what one sees and may not do.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import (
    ARRAY,
    ColumnClause,
    ColumnElement,
    Connection,
    FromClause,
    Insert,
    Select,
    Text,
    any_,
    bindparam,
    case,
    exists,
    false,
    func,
    insert,
    or_,
    select,
    true,
    type_coerce,
)

from runyard.access.grants import SYSTEM, Grants, grants_of, grants_query, read_grants
from runyard.access.models import Privilege, Scope
from runyard.caller import Caller
from runyard.errors import NotFound, PermissionDenied
from runyard.fleet.models import QUARANTINED_AFTER
from runyard.jobs.codes import RESERVED_PREFIX, StatusCode
from runyard.stores.access_tables import audit, system_user, team
from runyard.stores.connect import Stores
from runyard.stores.job_tables import job
from runyard.stores.tables import SYSTEM_USER, run
from runyard.values import MAX_MESSAGE, account_of, escaped

type Condition = ColumnElement[bool]
# The audit trail has these subjects case-folded, however they were typed.
CASELESS_KINDS = ("user", "team")


def auditing(subjects: ColumnElement[str]) -> Insert:
    """An entry for each subject. It takes the parameters actor, action, kind and detail."""
    names = ("actor", "action", "kind", "detail")
    entries = select(*(bindparam(name, type_=Text) for name in names), subjects)
    return insert(audit).from_select([*names, "subject"], entries)


# As a SELECT, since an INSERT would take parameters of those names for its own values.
_AUDITING = select(true()).add_cte(
    auditing(func.unnest(bindparam("subjects", type_=ARRAY(Text)))).cte()
)


class Policy:
    def __init__(self, stores: Stores, caller: Caller) -> None:
        self.user = caller.user
        self._stores = stores
        self._caller = caller

    @property
    def grants(self) -> Grants:
        if self.user == SYSTEM_USER:
            return SYSTEM
        if self._caller.grants:
            return self._caller.grants
        if self._caller.transaction is None:
            return read_grants(self._stores.postgres, self.user)
        [row] = self._rows(grants_query(system_user.c.name == self.user))
        return grants_of(row)

    def pinned(self) -> Policy:
        """For one call that asks several times: it reads the grants once."""
        return Policy(self._stores, replace(self._caller, grants=self.grants))

    def visible(self, table: FromClause) -> Condition:
        """The rows of a table, or of an alias of one, that the user may see."""
        return _visible(self.grants, table)

    def shown(self, column: ColumnClause[Any]) -> ColumnElement[Any]:
        """A column of a visible row, less what it tells of other people's flows and runs."""
        hidden: ColumnElement[Any]
        match column.key, column.table:
            case "limits", FromClause(c=row):
                home, hidden = row.name, func.jsonb_build_object()
            case "maintenance_reason", FromClause(c=row):
                last_failure = f"^({QUARANTINED_AFTER} [^,]*),.*"
                home, hidden = row.group_name, func.regexp_replace(column, last_failure, r"\1.")
            case _:
                return column
        if (grants := self.grants).sees_all:
            return column
        whole = one_of(home, grants.managed_groups)
        return type_coerce(case((whole, column), else_=hidden), column.type)

    def jobs_open_to(self, privilege: Privilege) -> Condition:
        grants = self.grants
        return _visible(grants, job) & _in_scope(grants, privilege, job)

    def own_runs(self) -> Condition:
        return true() if self.grants.admin else run.c.owner == self.user

    def steerable_runs(self) -> Condition:
        """Those that the user may cancel, or give another priority."""
        return self.own_runs() | one_of(run.c.target, self.grants.managed_groups)

    def require(self, allowed: object, action: str, who: str) -> None:
        if not allowed:
            raise PermissionDenied(f"{self.user} may not {action}. That is for {who}.")

    def require_admin(self, action: str) -> None:
        self.require(self.grants.admin, action, "admins")

    def require_reader(self, action: str) -> None:
        self.require(self.grants.sees_all, action, "admins and readers")

    def require_manager(self, group: str, action: str) -> None:
        who = "the group's owner and co-owners, and admins"
        self.require(self.grants.manages(group), action, who)

    def require_shared(self, names: Iterable[str], grants: Grants | None = None) -> None:
        """For starting these flows, jobs or steps."""
        grants = grants or self.grants
        for name in () if grants.admin else names:
            self.require(name in grants.flows, f"start {name!r}", "those it is shared with")

    def require_series(self, series: Any, grants: Grants) -> None:
        """For keeping a series going, or changing its rule: what it takes to start it."""
        handler, data = series["template"]["handler"], series["template"]["data"]
        if series["name"]:
            self.require(grants.admin, "have a schedule", "admins")
        elif not handler.startswith(RESERVED_PREFIX):
            self.require_shared([handler], grants)
        elif data.get("table") == "runs":
            self.require(grants.admin, "delete runs", "admins")

    def require_team(self) -> None:
        """For starting jobs that the caller's team is to own."""
        if not (team_id := self._caller.team):
            return
        if not (found := self._rows(select(team.c.name).where(team.c.id == team_id))):
            raise NotFound("The team that was to own the job has been deleted.")
        grants, action = self.grants, f"act for the team {found[0].name!r}"
        self.require(grants.admin or team_id in grants.principals, action, "its members and admins")

    def require_submit(self, requests: Iterable[Mapping[str, Any]]) -> None:
        if (grants := self.grants).admin:
            return
        own, connected = ("", grants.name.casefold()), set(grants.connections.values())
        asked = {(it["flow"], it["target"], it["account"]) for it in requests}
        for flow, target, account in sorted(asked):
            self.require_shared([flow], grants)
            self.require(
                (target, account) in connected or (target in grants.groups and account in own),
                f"run anything in {target!r}" + (f" as {account!r}" if account else ""),
                "those with a connection for it, or with the group and under their own name",
            )

    def audit(
        self, within: Connection, action: str, kind: str, *subjects: object, detail: object = ""
    ) -> None:
        """Record an action, in the transaction that takes it."""
        entry = {"actor": self.user, "action": action, "kind": kind}
        entry["detail"] = escaped(str(detail), MAX_MESSAGE)
        listed = [account_of(str(it)) if kind in CASELESS_KINDS else str(it) for it in subjects]
        if listed:
            options = self._stores.postgres.in_namespace
            within.execute(_AUDITING, entry | {"subjects": listed}, execution_options=options)

    def _rows(self, query: Select[*tuple[Any, ...]]) -> list[Any]:
        # A transaction that waited for a second connection could starve the pool.
        postgres, within = self._stores.postgres, self._caller.transaction
        query = query.execution_options(**postgres.in_namespace)
        return list(within.execute(query) if within else postgres.rows(query))


def _visible(grants: Grants, table: FromClause) -> Condition:
    name, row = getattr(table, "element", table).description, table.c
    if name == "asyncoperation":
        return ~row.deleted & _in_scope(grants, Privilege.READ, table)
    if name == "fileattachment" and grants.sees_all:
        jobs = job.alias()  # A deleted job lingers only while it is canceling, which has an index.
        lingering = (jobs.c.status_code == StatusCode.CANCELING, jobs.c.deleted)
        return ~exists().where(jobs.c.id == row.objectid, *lingering)
    if name == "fileattachment":
        runs, jobs = run.alias(), job.alias()
        return exists().where(runs.c.id == row.objectid, _visible(grants, runs)) | exists().where(
            jobs.c.id == row.objectid, _visible(grants, jobs)
        )
    if grants.sees_all:
        return true()
    match name:
        case "run":
            # Each state has an index of its own, since one for all would slow every start and end.
            states = (row.state == "queued", row.state == "running", row.completed_on.is_not(None))
            shared = (one_of(row.flow, grants.flows), one_of(row.target, grants.managed_groups))
            return or_(row.owner == grants.name, *(it & state for it in shared for state in states))
        case "machine_group":
            return one_of(row.name, grants.visible_groups)
        case "machine":
            return one_of(row.group_name, grants.visible_groups)
        case "flow":
            return one_of(row.name, grants.flows)
        case "connection":
            return one_of(row.name, grants.connections)
        case "systemuser" | "team":
            return (row.business_unit == grants.business_unit) | row.id.in_(grants.principals)
        case "businessunit":
            return row.id == grants.business_unit
        case "handler":
            jobs = job.alias()
            known = exists().where(jobs.c.handler == row.name, _visible(grants, jobs))
            return one_of(row.name, grants.flows) | known
    return false()


def _in_scope(grants: Grants, privilege: Privilege, jobs: FromClause) -> Condition:
    scope = grants.scope(privilege)
    if scope == Scope.ALL:
        return true()
    own = jobs.c.owner_id.in_(grants.principals)
    return (
        own if scope == Scope.OWN else own | (jobs.c.owning_business_unit == grants.business_unit)
    )


def one_of(column: ColumnElement[Any], names: Iterable[str]) -> Condition:
    """One text is sent much faster than a list of parameters, and no name has a line break."""
    listed = "\n".join(names)
    return column == any_(func.string_to_array(listed, "\n")) if listed else false()
