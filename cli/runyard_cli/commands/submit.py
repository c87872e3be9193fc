"""`runyard submit`."""

import sys
from typing import Annotated

import typer

from runyard_cli.commands.common import Json, client, option, parsed_pairs, show
from runyard_cli.commands.runs import show_end

top_commands = typer.Typer()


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
    wait: Annotated[bool, option("Wait for it, and exit 0 only if it succeeds.", "--wait")] = False,
    json: Json = False,
) -> None:
    """Submit a run, and print its id."""
    runs = client().runs
    run = runs.submit(
        flow,
        parsed_pairs("--input", inputs),
        target=target,
        run_as=run_as,
        mode=mode,
        priority=priority,
        requires=requires or (),
        timeout=timeout,
        key=key,
        batch=batch,
        check=check,
    )
    if wait:
        print(f"Waiting for run {run.id}.", file=sys.stderr)
        show_end(runs.wait(run), json)
    elif json:
        show(run, json)
    else:
        print(run.id)
