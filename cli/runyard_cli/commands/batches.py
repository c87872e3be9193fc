"""`runyard batch`."""

import shlex
from typing import Annotated

import typer

from runyard_cli.commands.common import (
    Json,
    Limit,
    Offset,
    Patience,
    client,
    note_more,
    option,
    show,
)
from runyard_cli.commands.runs import IncludeUnknown
from runyard_cli.text import report
lazy from runyard import Batch
lazy from runyard_cli.progress import watch_batch

commands = typer.Typer(help="Count, await, cancel and retry the runs that share a batch name.")


@commands.command("list")
def list_batches(limit: Limit = 100, offset: Offset = 0, json: Json = False) -> None:
    """List the batches, newest first."""
    found = client().batches.list(limit, offset)
    show(found, json, "No batches.")
    note_more(found, limit, offset)


@commands.command("show")
def show_batch(name: str, json: Json = False) -> None:
    """Count a batch's runs by state."""
    show(client().batches.get(name), json)


@commands.command()
def forecast(name: str, json: Json = False) -> None:
    """Say when a batch is likely to end."""
    show(client().batches.forecast(name), json)


@commands.command("wait")
def wait_for_batch(name: str, timeout: Patience = None, json: Json = False) -> None:
    """Wait for a batch, and exit 0 only if all of it succeeds."""
    _show_end(watch_batch(client(), name, timeout), json)


@commands.command()
def cancel(name: str, json: Json = False) -> None:
    """Cancel a batch's unfinished runs."""
    show(client().batches.cancel(name), json)


@commands.command()
def retry(
    name: str,
    include_unknown: IncludeUnknown = False,
    include_canceled: Annotated[bool, option("Canceled ones too.", "--include-canceled")] = False,
    json: Json = False,
) -> None:
    """Follow each of a batch's failed runs with a new one."""
    yard = client()
    new = yard.batches.retry(
        name, include_unknown=include_unknown, include_canceled=include_canceled
    )
    if json:
        return show(new, json)
    print(f"Retried {len(new):,}.")
    failed = yard.runs.list(batch=name, state="failed", limit=2**31 - 1, brief=True)
    retries = {run.id for run in new}  # Some may have failed already.
    if left_out := sum(not (run.retried_as or run.id in retries) for run in failed):
        print(
            f"Left out {left_out:,} that may have done their work. Check them in the "
            "target system, and retry those that have not with --include-unknown."
        )
    return None


def _show_end(batch: Batch, as_json: bool) -> None:
    show(batch, as_json)
    if others := batch.total - batch.succeeded:
        listing = f"runyard run list --batch {shlex.quote(batch.name)}"
        report(f"{others:,} of {batch.total:,} did not succeed. See `{listing}`.")
        raise typer.Exit(1)
