"""`runyard schedule`."""

from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from runyard_cli.commands.common import Json, client, option, parsed_pairs, parsed_time, show
from runyard_cli.commands.jobs import Data, Start, Timezone, warn_if_unserved
from runyard_cli.text import printable
lazy from runyard import Schedule

commands = typer.Typer(help="Start runs and jobs on a recurrence.")


@commands.command("set")
def set_schedule(
    name: str,
    recurrence: Annotated[str, option("A rule such as FREQ=DAILY;BYHOUR=2.")],
    timezone: Timezone = None,
    start: Start = None,
    catch_up_within: Annotated[
        float | None, option("Miss a time later than these seconds.")
    ] = None,
    job: Annotated[str | None, option("The job or parent flow to start.")] = None,
    data: Data = None,
    flow: Annotated[str | None, option("The flow to run. The options below go with it.")] = None,
    target: str | None = None,
    inputs: Annotated[list[str] | None, option("As in `submit`.", "--input", "-i")] = None,
    run_as: str | None = None,
    mode: str | None = None,
    priority: str | None = None,
    requires: list[str] | None = None,
    timeout: float | None = None,
    json: Json = False,
) -> None:
    """Create or change a schedule, and print its next times."""
    run: dict[str, Any] = {
        "target": target,
        "inputs": parsed_pairs("--input", inputs) or None,
        "run_as": run_as,
        "mode": mode,
        "priority": priority,
        "requires": requires or None,
        "timeout": timeout,
    }
    yard = client()
    schedule = yard.schedules.set(
        name,
        recurrence,
        job=job,
        data=parsed_pairs("--data", data) or None,
        flow=flow,
        timezone=timezone,
        start=parsed_time("--start", start, timezone),
        catch_up_within=catch_up_within,
        **{argument: value for argument, value in run.items() if value is not None},
    )
    if job:
        warn_if_unserved(yard.jobs, job)
    _show_times(schedule, json)


@commands.command("list")
def list_schedules(json: Json = False) -> None:
    """List the schedules."""
    show(client().schedules.list(), json, "No schedules.")


@commands.command("show")
def show_schedule(name: str, json: Json = False) -> None:
    """Show one schedule."""
    show(client().schedules.get(name), json)


@commands.command()
def pause(
    name: str,
    until: Annotated[str | None, option("An ISO time. Default: until it is resumed.")] = None,
    json: Json = False,
) -> None:
    """Start nothing for now. A running occurrence goes on."""
    _show_times(client().schedules.pause(name, parsed_time("--until", until)), json)


@commands.command()
def resume(name: str, json: Json = False) -> None:
    """Go on from the next time."""
    _show_times(client().schedules.resume(name), json)


@commands.command()
def skip_next(name: str, json: Json = False) -> None:
    """Leave out the next time."""
    _show_times(client().schedules.skip_next(name), json)


@commands.command()
def run_now(name: str, json: Json = False) -> None:
    """Start an extra occurrence, and print its job's id."""
    job = client().schedules.run_now(name)
    show(job, json) if json else print(job.id)


@commands.command()
def delete(name: str) -> None:
    """Delete a schedule. A running occurrence goes on."""
    client().schedules.delete(name)
    print("Deleted.")


def _show_times(schedule: Schedule, as_json: bool) -> None:
    if as_json:
        return show(schedule, as_json)
    zone = ZoneInfo(schedule.timezone or "UTC")
    heading = (
        "will start at:" if schedule.next_times else "has no time ahead: it is paused or over."
    )
    print(printable(schedule.name), heading)
    for moment in schedule.next_times:
        print(f"  {moment.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}")
    return None
