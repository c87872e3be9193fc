"""What the commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from runyard import Client

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Switch(StrEnum):
    ON = "on"
    OFF = "off"


OnOrOff = Annotated[Switch, typer.Argument(case_sensitive=False)]


def client() -> "Client":
    from runyard import Client

    return Client()


def show(result: Any, as_json: bool, empty: str = "None.") -> None:
    from runyard_cli import views

    views.show(result, as_json, empty)
