"""`runyard machine`."""

from typing import Annotated

import typer

from runyard_cli.commands.common import (
    Json,
    OnOrOff,
    Patience,
    Switch,
    client,
    show,
)

commands = typer.Typer(help="See and manage machines.")


@commands.command("list")
def list_machines(
    group: Annotated[str | None, typer.Option(help="Only this group's.")] = None, json: Json = False
) -> None:
    """List the machines."""
    show(client().machines.list(group), json, "No machines. Start one with `runyard agent`.")


@commands.command("show")
def show_machine(name: str, json: Json = False) -> None:
    """Show one machine."""
    show(client().machines.get(name), json)


@commands.command()
def maintenance(name: str, switch: OnOrOff, reason: str | None = None, json: Json = False) -> None:
    """Keep new runs off a machine, or allow them again."""
    show(client().machines.set_maintenance(name, switch == Switch.ON, reason), json)


@commands.command()
def drain(
    name: str,
    wait: Annotated[bool, typer.Option("--wait", help="Until nothing is running there.")] = False,
    timeout: Patience = None,
    json: Json = False,
) -> None:
    """Take a machine out of service, as for a deployment. `maintenance NAME off` ends that."""
    show(client().machines.drain(name, wait=wait, timeout=timeout), json)


@commands.command()
def sign_in(name: str, user: str, json: Json = False) -> None:
    """Open a user's session, for attended runs."""
    show(client().machines.sign_in(name, user), json)


@commands.command()
def sign_out(name: str, user: str, json: Json = False) -> None:
    """Close a user's session, and stop any attended run in it."""
    show(client().machines.sign_out(name, user), json)


@commands.command()
def remove(name: str) -> None:
    """Forget a machine whose agent has stopped."""
    client().machines.remove(name)
    print("Removed.")
