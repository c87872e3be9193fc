"""`runyard group`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from runyard_cli.commands.common import Json, OnOrOff, Switch, client, show

commands = typer.Typer(help="See and manage groups of machines.")


class Extended(StrEnum):
    ON = "on"
    OFF = "off"
    AUTO = "auto"


ExtendedOption = Annotated[
    Extended | None, typer.Option(case_sensitive=False, help="Extended queue prioritization.")
]
QueueTimeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Fail runs that wait longer. 0 for never.")
]
QuarantineAfter = Annotated[
    int | None, typer.Option(help="Failures in a row that quarantine a machine. 0 for never.")
]


@commands.command("list")
def list_groups(json: Json = False) -> None:
    """List the groups."""
    show(client().groups.list(), json, "No groups. An agent creates its own when it starts.")


@commands.command("show")
def show_group(name: str, json: Json = False) -> None:
    """Show one group."""
    show(client().groups.get(name), json)


@commands.command()
def create(
    name: str,
    extended: ExtendedOption = None,
    queue_timeout: QueueTimeout = None,
    quarantine_after: QuarantineAfter = None,
    json: Json = False,
) -> None:
    """Create a group, so that runs can wait for its first machine."""
    show(client().groups.create(name, **_settings(extended, queue_timeout, quarantine_after)), json)


@commands.command()
def update(
    name: str,
    extended: ExtendedOption = None,
    queue_timeout: QueueTimeout = None,
    quarantine_after: QuarantineAfter = None,
    json: Json = False,
) -> None:
    """Change a group's settings."""
    show(client().groups.update(name, **_settings(extended, queue_timeout, quarantine_after)), json)


@commands.command()
def maintenance(name: str, switch: OnOrOff, json: Json = False) -> None:
    """Keep new runs off a whole group, or allow them again."""
    show(client().groups.set_maintenance(name, switch == Switch.ON), json)


@commands.command()
def set_limit(
    group: str,
    name: str,
    at_most: Annotated[int, typer.Option(help="How many at once. 0 holds them all.")],
    flows: Annotated[list[str] | None, typer.Option("--flow", help="Repeatable.")] = None,
    json: Json = False,
) -> None:
    """Cap how many runs of some flows execute at once."""
    show(client().groups.set_limit(group, name, at_most, flows or ()), json)


@commands.command()
def remove_limit(group: str, name: str, json: Json = False) -> None:
    """Lift a limit."""
    show(client().groups.set_limit(group, name, None), json)


@commands.command()
def delete(name: str) -> None:
    """Delete a group that has no machines and no queued runs."""
    client().groups.delete(name)
    print("Deleted.")


def _settings(
    extended: Extended | None, queue_timeout: float | None, quarantine_after: int | None
) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if extended:
        settings["extended"] = {Extended.ON: True, Extended.OFF: False}.get(extended)
    if queue_timeout is not None:
        settings["queue_timeout"] = queue_timeout or None
    if quarantine_after is not None:
        settings["quarantine_after"] = quarantine_after or None
    return settings
