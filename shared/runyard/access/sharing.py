"""Flows, groups and connections that are shared, and the hosts that callbacks may go to."""

import re

import sqlalchemy
from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from runyard.access.models import Connection, GroupRole, Share
from runyard.access.people import People, id_of
from runyard.errors import InvalidInput, InvalidState, NotFound, missing
from runyard.fleet.changes import no_such_group
from runyard.stores import tables
from runyard.stores.access_tables import callback_host, connection, share, system_user, team
from runyard.values import Name, checked, checked_name

_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


class Sharing(People):
    """Wherever a `user` is shared with, it may be a team."""

    def share_flow(self, flow: str, user: str) -> None:
        """Let them start the flow, job or parent flow of this name, and see all of its runs."""
        self._share("flow", flow, user)

    def unshare_flow(self, flow: str, user: str) -> None:
        self._unshare("flow", flow, user)

    share_job, unshare_job = share_flow, unshare_flow

    def share_group(self, group: str, user: str, role: GroupRole | str = "user") -> None:
        """A user may run there under their own name. A co-owner also steers the queue."""
        self._share("group", group, user, checked("role", GroupRole, role))

    def unshare_group(self, group: str, user: str) -> None:
        self._unshare("group", group, user)

    def create_connection(self, name: str, target: str, run_as: str | None) -> Connection:
        """Name a target and a user to run as, so that the pair can be shared."""
        new = {"name": name, "target": target, "run_as": checked("run_as", Name | None, run_as)}
        with self._changing("create", "connection", name, f"{run_as} on {target}") as change:
            self._hold_group(change, target, "target")
            adding = insert(connection).values(new).on_conflict_do_nothing()
            if not change.scalar(adding.returning(connection.c.name)):
                raise InvalidState(f"The connection {name!r} already exists.")
        return Connection.model_validate(new)

    def delete_connection(self, name: str) -> None:
        with self._changing("delete", "connection", name) as change:
            self.get_connection(name)
            change.execute(delete(share).filter_by(kind="connection", name=name))
            change.execute(delete(connection).filter_by(name=name))

    def connections(self) -> list[Connection]:
        """Those that the caller may use."""
        shown = select(connection).where(self._policy.visible(connection)).order_by("name")
        return [Connection.model_validate(it._asdict()) for it in self._stores.postgres.rows(shown)]

    def get_connection(self, name: str) -> Connection:
        known = {it.name: it for it in self.connections()}
        if checked_name("connection", name) not in known:
            raise missing("connection", name, known, "An admin creates and shares them.")
        return known[name]

    def share_connection(self, name: str, user: str) -> None:
        self._policy.require_admin("manage access")
        self._share("connection", self.get_connection(name).name, user)

    def unshare_connection(self, name: str, user: str) -> None:
        self._unshare("connection", name, user)

    def shares(self) -> list[Share]:
        self._policy.require_reader("list what is shared")
        principal = func.coalesce(system_user.c.name, team.c.name).label("principal")
        rows = self._stores.postgres.rows(
            select(*share.c["kind", "name", "role"], principal)
            .outerjoin_from(share, system_user, system_user.c.id == share.c.principal)
            .outerjoin(team, team.c.id == share.c.principal)
            .order_by(share.c.kind, share.c.name, principal)
        )
        return [Share.model_validate(row._asdict()) for row in rows]

    def allow_callback_host(self, host: str) -> None:
        host = _checked_host(host)
        with self._changing("allow", "callback host", host) as change:
            change.execute(insert(callback_host).values(host=host).on_conflict_do_nothing())

    def disallow_callback_host(self, host: str) -> None:
        host = _checked_host(host)
        with self._changing("disallow", "callback host", host) as change:
            if not change.execute(delete(callback_host).filter_by(host=host)).rowcount:
                raise NotFound(f"The callback host {host!r} is not allowed anyway.")

    def callback_hosts(self) -> list[str]:
        self._policy.require_reader("list callback hosts")
        return [
            host for (host,) in self._stores.postgres.rows(select(callback_host).order_by("host"))
        ]

    def _hold_group(self, change: sqlalchemy.Connection, name: str, called: str) -> None:
        """So that a delete of the group comes before this change, or else sees it."""
        its_row = select(tables.group.c.name).filter_by(name=checked_name(called, name))
        if not change.scalar(its_row.with_for_update(read=True, key_share=True)):
            raise no_such_group(self._stores.postgres, name, called)

    def _share(self, kind: str, name: str, user: str, role: GroupRole = GroupRole.USER) -> None:
        with self._changing("share", kind, name, f"with {user}, as {role}") as change:
            if kind == "group":
                self._hold_group(change, name, "group")
            principal = id_of(change, user, system_user, team)
            new = insert(share).values(principal=principal, kind=kind, name=name, role=str(role))
            change.execute(new.on_conflict_do_update(share.primary_key, set_={"role": str(role)}))

    def _unshare(self, kind: str, name: str, user: str) -> None:
        with self._changing("unshare", kind, name, f"with {user}") as change:
            principal = id_of(change, user, system_user, team)
            ending = delete(share).filter_by(principal=principal, kind=kind, name=name)
            # A slip of the pen must not pass for access that was taken away.
            if not change.execute(ending).rowcount:
                raise NotFound(f"The {kind} {name!r} is not shared with {user!r} directly.")


def _checked_host(host: str) -> str:
    if not _HOST.fullmatch(name := checked_name("host", host).lower()):
        raise InvalidInput("host: give a name like hooks.example.com, with no scheme, port or path")
    return name
