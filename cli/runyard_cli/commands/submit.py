"""`runyard submit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from pydantic_core import to_json

from runyard.errors import InvalidInput
from runyard.worklists.advice import options_as
from runyard_cli.commands.common import (
    Json,
    Wait,
    client,
    option,
    parsed_pairs,
    show,
)
from runyard_cli.commands.runs import show_end
from runyard_cli.text import printable, report
lazy from runyard.worklists.models import Submission
lazy from runyard_cli.progress import progress_bar, watch_list

top_commands = typer.Typer()
FLAGS = {
    "again": "--again",
    "columns": "--column {!r}={}",
    "dates": "--dates {}",
    "decimal": "--decimal {}",
    "encoding": "--encoding {}",
    "ignore": "--ignore {!r}",
    "inputs": "--input",
    "sheet": "--sheet {}",
    "timezone": "--timezone {}",
    "totals": "--no-totals",
}


@top_commands.command()
def submit(
    flow: str,
    target: Annotated[str, option("The group to run it in.")],
    inputs: Annotated[
        list[str] | None, option("NAME=text or NAME:=JSON. Repeatable.", "--input", "-i")
    ] = None,
    run_as: Annotated[str | None, option("The user whose session it runs in.")] = None,
    mode: Annotated[str, option("unattended or attended.")] = "unattended",
    priority: Annotated[str, option("normal or high.")] = "normal",
    requires: Annotated[list[str] | None, option("A label that it needs. Repeatable.")] = None,
    timeout: Annotated[float | None, option("Seconds that it may run for.")] = None,
    key: Annotated[str | None, option("Submitting this key again gives the same run.")] = None,
    batch: Annotated[str | None, option("A name that related runs share.")] = None,
    check: Annotated[bool, option("Refuse a flow that no agent has registered.")] = True,
    wait: Wait = False,
    json: Json = False,
    source: Annotated[
        Path | None, option("A list (.csv, .xlsx or .jsonl): one run for each row.", "--from")
    ] = None,
    dry_run: Annotated[bool, option("Check the list, and submit nothing.", "--dry-run")] = False,
    again: Annotated[bool, option("Also run rows that were submitted before.", "--again")] = False,
    columns: Annotated[
        list[str] | None, option("HEADING=INPUT, where the two differ. Repeatable.", "--column")
    ] = None,
    ignore: Annotated[list[str] | None, option("A column to leave out. Repeatable.")] = None,
    sheet: Annotated[str | None, option("The sheet that has the list.")] = None,
    encoding: Annotated[str | None, option("The list's encoding, if not UTF-8.")] = None,
    decimal: Annotated[str | None, option("The list's decimal mark: . or ,")] = None,
    dates: Annotated[str | None, option("The order in its dates: dmy, mdy or ymd.")] = None,
    timezone: Annotated[str | None, option("The zone of its times that have none.")] = None,
    no_totals: Annotated[bool, option("No row of it is a total.", "--no-totals")] = False,
) -> None:
    """Submit a run, and print its id. With --from, submit a list as a batch.

    The other options are then the defaults for each row.
    """
    shared: dict[str, Any] = {
        "inputs": parsed_pairs("--input", inputs),
        "target": target,
        "run_as": run_as,
        "mode": mode,
        "priority": priority,
        "requires": requires or (),
        "timeout": timeout,
        "batch": batch,
        "check": check,
    }
    for_lists: dict[str, Any] = {
        "dry_run": dry_run,
        "again": again,
        "column": parsed_pairs("--column", columns),
        "ignore": ignore,
        "sheet": sheet,
        "encoding": encoding,
        "decimal": decimal,
        "dates": dates,
        "timezone": timezone,
        "no_totals": no_totals,
    }
    given = {name: value for name, value in for_lists.items() if value}
    if source is None:
        if given:
            raise InvalidInput(f"--{min(given).replace('_', '-')}: is for a list. Add --from FILE.")
        return _submit_run(flow, shared | {"key": key}, wait, json)
    if key is not None:
        raise InvalidInput("--key: each row needs its own. Give the list a column named key.")
    given |= {"columns": given.pop("column", None), "totals": not given.pop("no_totals", False)}
    return _submit_list(flow, source, shared | given, wait and not dry_run, json)


def _submit_run(flow: str, arguments: dict[str, Any], wait: bool, json: bool) -> None:
    runs = client().runs
    run = runs.submit(flow, **arguments)
    if wait:
        print(f"Waiting for run {run.id}.", file=sys.stderr)
        show_end(runs.wait(run), json)
    elif json:
        show(run, json)
    else:
        print(run.id)


def _submit_list(flow: str, path: Path, arguments: dict[str, Any], wait: bool, json: bool) -> None:
    yard = client()
    with progress_bar("Reading") as update:

        def on_rows(done: int, total: int) -> None:
            update(done, total, "Checking" if done < total else "Submitting")

        with options_as(FLAGS):
            submission = yard.lists.submit(flow, path, on_rows=on_rows, **arguments)
    if json and not wait:
        return show(submission, json)
    stream = sys.stderr if json else sys.stdout
    summary = printable(_summary(submission)).encode(stream.encoding, "backslashreplace")
    print(summary.decode(stream.encoding), file=stream, flush=True)
    if wait:
        ended = watch_list(yard, submission)
        counts = (
            f"{ended.succeeded:,} succeeded, {ended.failed:,} failed, {ended.canceled:,} canceled."
        )
        if json:
            show(ended, json)
        else:
            print(counts)
        if ended.succeeded < ended.total:
            batches = dict.fromkeys([submission.batch, *submission.earlier_batches])
            commands = " and ".join(f"`runyard run list --batch {name}`" for name in batches)
            report(f"Not every run succeeded. See {commands}.")
            raise typer.Exit(1)
    return None


def _summary(submission: Submission) -> str:
    lines = []
    for row in submission.preview:
        about = ["new" if row.new else "already submitted", row.priority, row.mode, row.run_as]
        lines.append(
            f"Row {row.row} ({', '.join(filter(None, about))}): {to_json(row.inputs).decode()}"
        )
    if lines and (more := submission.new + submission.already_submitted - len(lines)):
        lines.append(f"And {more:,} more.")
    lines += submission.notes
    counts = f"{submission.new:,} new, {submission.already_submitted:,} already submitted"
    lines.append(f"Batch {submission.batch}: {counts}.")
    if others := [name for name in submission.earlier_batches if name != submission.batch]:
        lines.append(f"Earlier runs are in {', '.join(others)}.")
    if submission.dry_run:
        lines.append("This was a dry run: nothing was submitted.")
    elif not submission.new:
        lines.append("To run them a second time, add --again.")
    return "\n".join(lines)
