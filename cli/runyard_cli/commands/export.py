"""`runyard export`."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from runyard.errors import InvalidInput
from runyard_cli.commands.common import (
    JobFilter,
    Parent,
    RunState,
    Since,
    Until,
    client,
    option,
    parsed_time,
)
from runyard_cli.text import printable
lazy from runyard.export import jobs_csv, runs_csv

commands = typer.Typer(help="Write runs or jobs as CSV that is safe to open in a spreadsheet.")

Output = Annotated[Path | None, option("The file to write. Default: print it.", "--output", "-o")]


@commands.command()
def runs(
    target: str | None = None,
    flow: str | None = None,
    state: RunState = None,
    machine: str | None = None,
    batch: str | None = None,
    since: Since = None,
    until: Until = None,
    output: Output = None,
) -> None:
    """Export runs, oldest first."""
    pages = runs_csv(
        client(),
        target=target,
        flow=flow,
        state=state,
        machine=machine,
        batch=batch,
        since=parsed_time("--since", since),
        until=parsed_time("--until", until),
    )
    _write(pages, output)


@commands.command()
def jobs(
    filter: JobFilter = None,
    name: str | None = None,
    parent: Parent = None,
    output: Output = None,
) -> None:
    """Export jobs, oldest first."""
    yard = client()
    _write(jobs_csv(yard, filter, name=name, parent=parent and yard.jobs.find(parent)), output)


def _write(pages: Iterator[str], path: Path | None) -> None:
    pages = chain([next(pages)], pages)  # An outage must not empty the last export.
    if path is None and sys.stdout.isatty():
        pages = (printable(page.replace("\r\n", "\n")) for page in pages)
    try:
        with path.open("wb") if path else nullcontext(sys.stdout.buffer) as file:
            file.writelines(page.encode() for page in pages)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInput(f"Cannot write {path or 'the export'}: {error.strerror}.") from None
