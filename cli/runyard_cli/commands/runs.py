"""`runyard queue` and `runyard run`."""

import sys
import time
from typing import Annotated
from uuid import UUID

import typer

from runyard_cli.commands.attachments import FileName, SaveTo, show_attachments
from runyard_cli.commands.common import (
    Json,
    Limit,
    Offset,
    Patience,
    RunState,
    Since,
    Until,
    client,
    note_more,
    option,
    parsed_pairs,
    parsed_time,
    show,
    show_log,
)
from runyard_cli.text import report
lazy from runyard import Run
lazy from runyard.runs.api import Runs
lazy from runyard_cli import views

top_commands = typer.Typer()
commands = typer.Typer(help="See and steer runs.")

IncludeUnknown = Annotated[
    bool, option("Also those that may have done their work.", "--include-unknown")
]
Id = Annotated[str, typer.Argument(help="A run's id, or enough of its start or its end.")]


@top_commands.command()
def queue(
    target: str,
    watch: Annotated[bool, option("Keep it up to date, until Ctrl-C.", "--watch")] = False,
    limit: Limit = 100,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """Show what is running in a group, and what is waiting, in order."""
    runs, shown = client().runs, None
    while True:
        entries = runs.queue(target, limit, offset, brief=not json)
        if entries != shown:
            if watch:
                views.console().clear()
            if json or not entries:
                show(entries, json, "Nothing is running or waiting.")
            else:
                views.show_queue(entries, runs.forecasts(target, limit, offset))
        if not watch:
            return note_more(entries, limit, offset)
        shown = entries
        time.sleep(0.5)


@commands.command("list")
def list_runs(
    target: str | None = None,
    flow: str | None = None,
    state: RunState = None,
    machine: str | None = None,
    batch: str | None = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    found = client().runs.list(
        target=target,
        flow=flow,
        state=state,
        machine=machine,
        batch=batch,
        since=parsed_time("--since", since),
        until=parsed_time("--until", until),
        limit=limit,
        offset=offset,
        brief=not json,
    )
    show(found, json, "No runs.")
    note_more(found, limit, offset)


def _on_one_run(name: str, call: str, summary: str) -> None:
    @commands.command(name, help=summary)
    def command(id: Id, json: Json = False) -> None:
        runs, run_id = _found(id)
        show(getattr(runs, call)(run_id), json)


_on_one_run("show", "get", "Show a run.")
_on_one_run("explain", "explain", "Say why a run is waiting.")
_on_one_run("forecast", "forecast", "Say when a queued run is likely to start.")
_on_one_run("history", "history", "Show what has happened to a run, when, and by whom.")
_on_one_run("move-to-top", "move_to_top", "Put a queued run ahead of all others.")
_on_one_run("undo-move-to-top", "undo_move_to_top", "Return a moved run to its own place.")
_on_one_run("cancel", "cancel", "Cancel a queued run, or stop a running one.")
_on_one_run("parent", "parent", "Show the parent flow that submitted a run.")
_on_one_run("cancel-parent", "cancel_parent", "Cancel its parent flow, and all that is under it.")


@commands.command()
def set_priority(
    id: Id, priority: Annotated[str, typer.Argument(help="normal or high.")], json: Json = False
) -> None:
    """Change a queued run's priority."""
    runs, run_id = _found(id)
    show(runs.set_priority(run_id, priority), json)


@commands.command()
def logs(id: Id, json: Json = False) -> None:
    """Print a run's output."""
    runs, run_id = _found(id)
    show_log(runs.logs(run_id), json)


@commands.command()
def attachments(id: Id, name: FileName = None, save: SaveTo = None, json: Json = False) -> None:
    """List a run's attachments, save them, or print one."""
    show_attachments(*_found(id), name, save, json)


@commands.command()
def retry(
    ids: Annotated[list[str], typer.Argument(help="One failed or canceled run, or several.")],
    inputs: Annotated[list[str] | None, option("A corrected input.", "--input", "-i")] = None,
    include_unknown: IncludeUnknown = False,
    json: Json = False,
) -> None:
    """Follow runs that did not succeed with new ones, and print the new ids."""
    runs, corrected = client().runs, parsed_pairs("--input", inputs) or None
    found = list({runs.find(part) for part in ids})
    if len(found) == 1:
        new = [runs.retry(found[0], corrected, include_unknown=include_unknown)]
    else:
        new = runs.retry(found, corrected, include_unknown=include_unknown)
    show(new, json) if json else print(*(run.id for run in new), sep="\n")
    if left_out := len(found) - len(new):
        print(f"Left out {left_out}. Retry one by itself to see why.", file=sys.stderr)


@commands.command("wait")
def wait_for_run(id: Id, timeout: Patience = None, json: Json = False) -> None:
    """Wait for a run, and exit 0 only if it succeeds."""
    runs, run_id = _found(id)
    show_end(runs.wait(run_id, timeout), json)


def _found(part: str) -> tuple[Runs, UUID]:
    runs = client().runs
    return runs, runs.find(part)


def show_end(run: Run, as_json: bool) -> None:
    show(run, as_json)
    if run.state != "succeeded":
        report(f"The run ended as {run.state}. See `runyard run logs {views.short(run.id)}`.")
        raise typer.Exit(1)
