"""What the commands share."""

import sys
from datetime import datetime
from enum import StrEnum
from json import loads
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

import typer

from runyard.errors import InvalidInput
from runyard_cli.text import printable
lazy from runyard import Client
lazy from runyard_cli import views

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Switch(StrEnum):
    ON = "on"
    OFF = "off"


OnOrOff = Annotated[Switch, typer.Argument(case_sensitive=False)]


def client() -> Client:
    return Client()


def show(result: Any, as_json: bool, empty: str = "None.") -> None:
    views.show(result, as_json, empty)


def show_log(log: str, as_json: bool) -> None:
    if as_json:
        show(log, as_json)
    else:
        print(printable(log.replace("\r\n", "\n")) if sys.stdout.isatty() else log, end="")


Limit = Annotated[int, typer.Option(help="The most rows to show.")]
Offset = Annotated[int, typer.Option(help="Rows to skip.")]


def option(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, **options)


RunState = Annotated[str | None, option("queued, running, succeeded, failed, canceled.")]
Since = Annotated[str | None, option("Enqueued from this ISO time, local by default.")]
Until = Annotated[str | None, option("Enqueued before this time.")]
JobFilter = Annotated[str | None, option('OData, such as "statuscode eq 31".')]
Parent = Annotated[str | None, option("Only the children of this job.")]
Patience = Annotated[float | None, option("Give up after this many seconds.")]
Wait = Annotated[bool, option("Wait for it, and exit 0 only if it succeeds.", "--wait")]


def note_more(rows: list[Any], limit: int, offset: int) -> None:
    if rows and len(rows) == limit:
        print(f"There may be more: add --offset {offset + limit}.", file=sys.stderr)


def parsed_pairs(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """Text is never guessed to be a number: the flow's annotations convert it."""
    inputs: dict[str, Any] = {}
    for pair in pairs or ():
        left, equals, text = pair.partition("=")
        name = left.removesuffix(":")
        if not (equals and name):
            raise InvalidInput(f"{flag}: write {pair!r} as NAME=text or NAME:=JSON.")
        if name in inputs:
            raise InvalidInput(f"{flag}: {name} is given twice.")
        try:
            inputs[name] = text if name == left else loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{flag}: {name} is not JSON ({error}). For text use =.") from None
    return inputs


def parsed_time(flag: str, text: str | None, timezone: str | None = None) -> datetime | None:
    """A time with no offset is in `timezone`, or else local."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if timezone and timezone in available_timezones() and not moment.tzinfo:
            return moment.replace(tzinfo=ZoneInfo(timezone))
        return moment.astimezone()
    except ValueError, OverflowError:
        raise InvalidInput(f"{flag}: write a time like 2027-01-31 or 2027-01-31T09:30.") from None
