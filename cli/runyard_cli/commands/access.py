"""`runyard access`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from runyard_cli.commands.common import (
    Json,
    Limit,
    Offset,
    client,
    note_more,
    option,
    parsed_time,
    show,
)

commands = typer.Typer(help="Manage users, teams, sharing and tokens, and read the audit trail.")

Roles = Annotated[
    list[str] | None, option("system-administrator, environment-admin or reader.", "--role")
]
Principal = Annotated[str, typer.Argument(help="A user or a team.")]


class Shareable(StrEnum):
    FLOW = "flow"
    JOB = "job"
    GROUP = "group"
    CONNECTION = "connection"


def _listing(call: str, summary: str) -> None:
    @commands.command(call.replace("_", "-"), help=summary)
    def command(json: Json = False) -> None:
        show(getattr(client().access, call)(), json)


def _on_a_name(call: str, summary: str) -> None:
    @commands.command(call.replace("_", "-"), help=summary)
    def command(name: str) -> None:
        getattr(client().access, call)(name)
        print("Done.")


_listing("users", "List the users.")
_listing("teams", "List the teams.")
_listing("business_units", "List the business units.")
_listing("shares", "List what is shared, and with whom.")
_listing("connections", "List the connections.")
_listing("tokens", "List the tokens, without their secrets.")
_listing("callback_hosts", "List the hosts that callbacks may go to.")


@commands.command()
def create_user(
    name: str, roles: Roles = None, business_unit: str | None = None, json: Json = False
) -> None:
    """Create a user."""
    show(client().access.create_user(name, roles or (), business_unit), json)


@commands.command()
def update_user(
    name: str,
    roles: Roles = None,
    no_roles: Annotated[bool, option("Take every role away.", "--no-roles")] = False,
    business_unit: str | None = None,
    disabled: Annotated[bool | None, option("Shut them out.", "--disable/--enable")] = None,
    json: Json = False,
) -> None:
    """Replace a user's roles, move them to a business unit, or disable them."""
    changed = client().access.update_user(
        name,
        roles=roles or (() if no_roles else None),
        business_unit=business_unit,
        disabled=disabled,
    )
    show(changed, json)


@commands.command()
def set_privilege(
    user: str,
    privilege: Annotated[str, typer.Argument(help="read, write or delete.")],
    scope: Annotated[str, typer.Argument(help="own, business-unit or all.")],
    json: Json = False,
) -> None:
    """Say whose jobs a user may read, write or delete."""
    show(client().access.set_privilege(user, privilege, scope), json)


@commands.command()
def create_team(name: str, business_unit: str | None = None) -> None:
    """Create a team."""
    client().access.create_team(name, business_unit)
    print("Done.")


@commands.command()
def add_to_team(team: str, user: str) -> None:
    """Make a user a member of a team."""
    client().access.add_to_team(team, user)
    print("Done.")


@commands.command()
def remove_from_team(team: str, user: str) -> None:
    """End a user's membership of a team."""
    client().access.remove_from_team(team, user)
    print("Done.")


@commands.command()
def share(
    kind: Shareable,
    name: str,
    user: Principal,
    co_owner: Annotated[bool, option("For a group: let them steer it.", "--co-owner")] = False,
) -> None:
    """Share a flow, job, group or connection."""
    if co_owner and kind != Shareable.GROUP:
        raise typer.BadParameter("only a group has co-owners", param_hint="--co-owner")
    getattr(client().access, f"share_{kind}")(name, user, *["co-owner"] * co_owner)
    print("Done.")


@commands.command()
def unshare(kind: Shareable, name: str, user: Principal) -> None:
    """Stop sharing a flow, job, group or connection."""
    getattr(client().access, f"unshare_{kind}")(name, user)
    print("Done.")


@commands.command()
def create_connection(
    name: str,
    target: Annotated[str, option("The group that it runs in.")],
    run_as: Annotated[str | None, option("The user that it runs as.")] = None,
    json: Json = False,
) -> None:
    """Name a target and a user to run as, so that the pair can be shared."""
    show(client().access.create_connection(name, target, run_as), json)


@commands.command()
def create_token(
    user: str,
    name: Annotated[str, option("What it is for.")] = "",
    expires: Annotated[str | None, option("An ISO time. Default: never.")] = None,
) -> None:
    """Print a new token, for the Web API and the console."""
    print(client().access.create_token(user, name=name, expires=parsed_time("--expires", expires)))
    print("Keep it safe. It cannot be shown again.", file=sys.stderr)


@commands.command()
def revoke_token(token: Annotated[str, typer.Argument(help="Its id, or its secret.")]) -> None:
    """End a token, and the console's sessions that it opened."""
    client().access.revoke_token(token)
    print("Done.")


_on_a_name("delete_team", "Delete a team that owns no jobs.")
_on_a_name("create_business_unit", "Create a business unit.")
_on_a_name("delete_business_unit", "Delete a business unit that has no users or teams.")
_on_a_name("delete_connection", "Delete a connection.")
_on_a_name("allow_callback_host", "Let callbacks go to a host.")
_on_a_name("disallow_callback_host", "Stop callbacks to a host.")


@commands.command()
def audit(
    actor: str | None = None,
    subject: Annotated[str | None, option("A whole id, or a name.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """Show who did what, newest first."""
    found = client().access.audit(actor=actor, subject=subject, limit=limit, offset=offset)
    show(found, json)
    note_more(found, limit, offset)
