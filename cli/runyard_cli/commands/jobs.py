"""`runyard job`, `runyard diagnose` and `runyard doctor`."""

from typing import Annotated, Any
from uuid import UUID

import typer

from runyard_cli.commands.attachments import FileName, SaveTo, show_attachments
from runyard_cli.commands.common import (
    JobFilter,
    Json,
    Limit,
    Offset,
    Parent,
    Patience,
    Wait,
    client,
    note_more,
    option,
    parsed_pairs,
    parsed_time,
    show,
    show_log,
)
from runyard_cli.text import printable, report
lazy from runyard import Job
lazy from runyard.doctor import problems
lazy from runyard.jobs.api import Jobs
lazy from runyard.jobs.diagnose import QUERIES
lazy from runyard_cli import views

top_commands = typer.Typer()
commands = typer.Typer(help="Start, see and steer system jobs and parent flows.")

Id = Annotated[str, typer.Argument(help="A job's id, or enough of its start or its end.")]
Data = Annotated[list[str] | None, option("NAME=text or NAME:=JSON. Repeatable.", "--data", "-d")]
Recurrence = Annotated[str | None, option("A rule such as FREQ=DAILY;BYHOUR=2.")]
Start = Annotated[str | None, option("The ISO time that the rule counts from.")]
Timezone = Annotated[str | None, option("Whose wall clock the rule keeps. Default: UTC.")]


@commands.command()
def enqueue(
    name: str,
    data: Data = None,
    dependency_token: Annotated[str | None, option("Jobs that share one run in turn.")] = None,
    postpone_until: Annotated[str | None, option("An ISO time, local by default.")] = None,
    recurrence: Recurrence = None,
    start: Start = None,
    timezone: Timezone = None,
    key: Annotated[str | None, option("Enqueueing this key again gives the same job.")] = None,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Start a job or a parent flow, and print its id."""
    jobs = client().jobs
    job = jobs.enqueue(
        name,
        parsed_pairs("--data", data),
        dependency_token=dependency_token,
        postpone_until=parsed_time("--postpone-until", postpone_until),
        recurrence=recurrence,
        start=parsed_time("--start", start, timezone),
        timezone=timezone,
        key=key,
    )
    _show_new(jobs, job, wait, json)


@commands.command()
def bulk_delete(
    filter: Annotated[str, typer.Argument(help='OData, such as "statuscode eq 30".')],
    runs: Annotated[bool, option("Delete runs, not jobs.", "--runs")] = False,
    recurrence: Recurrence = None,
    start: Start = None,
    timezone: Timezone = None,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Start a job that deletes the finished jobs, or runs, that match a filter."""
    jobs = client().jobs
    job = jobs.bulk_delete(
        filter,
        table="runs" if runs else "jobs",
        recurrence=recurrence,
        start=parsed_time("--start", start, timezone),
        timezone=timezone,
    )
    _show_new(jobs, job, wait, json)


@commands.command("list")
def list_jobs(
    filter: JobFilter = None,
    name: str | None = None,
    parent: Parent = None,
    limit: Limit = 100,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List jobs, newest first."""
    jobs = client().jobs
    found = jobs.list(
        filter, name=name, parent=parent and jobs.find(parent), limit=limit, offset=offset
    )
    show(found, json, "No jobs.")
    note_more(found, limit, offset)


def _on_one_job(name: str, call: str, summary: str) -> None:
    @commands.command(name, help=summary)
    def command(id: Id, json: Json = False) -> None:
        jobs, job_id = _found(id)
        show(getattr(jobs, call)(job_id), json)


_on_one_job("show", "get", "Show a job.")
_on_one_job("explain", "explain", "Say why a job is waiting.")
_on_one_job("pause", "pause", "Suspend a running job at its next checkpoint.")
_on_one_job("resume", "resume", "Make a suspended job ready.")


@commands.command()
def cancel(
    id: Id,
    children: Annotated[bool, option("Also all that is under it.", "--children")] = False,
    json: Json = False,
) -> None:
    """Cancel a job. A recurring one's series ends with it."""
    jobs, job_id = _found(id)
    show(jobs.cancel(job_id, children=children), json)


@commands.command()
def postpone(
    id: Id, until: Annotated[str, typer.Argument(help="An ISO time.")], json: Json = False
) -> None:
    """Suspend a job until a time, or move the time of a suspended one."""
    jobs, job_id = _found(id)
    show(jobs.update(job_id, postpone_until=parsed_time("UNTIL", until or "never")), json)


@commands.command()
def set_recurrence(
    id: Id, recurrence: str, start: Start = None, timezone: Timezone = None, json: Json = False
) -> None:
    """Change the rule of a recurring job."""
    jobs, job_id = _found(id)
    begins = parsed_time("--start", start, timezone)
    show(jobs.set_recurrence(job_id, recurrence, start=begins, timezone=timezone), json)


@commands.command()
def delete(id: Id) -> None:
    """Delete a job in any state. A running handler is stopped."""
    jobs, job_id = _found(id)
    jobs.delete(job_id)
    print("Deleted.")


@commands.command()
def logs(id: Id, json: Json = False) -> None:
    """Print a job's output."""
    jobs, job_id = _found(id)
    show_log(jobs.logs(job_id), json)


@commands.command()
def attachments(id: Id, name: FileName = None, save: SaveTo = None, json: Json = False) -> None:
    """List a job's attachments, save them, or print one."""
    show_attachments(*_found(id), name, save, json)


@commands.command("wait")
def wait_for_job(id: Id, timeout: Patience = None, json: Json = False) -> None:
    """Wait for a job, and exit 0 only if it succeeds."""
    jobs, job_id = _found(id)
    _show_end(jobs.wait(job_id, timeout), json)


@top_commands.command()
def diagnose(
    name: Annotated[str | None, typer.Argument(help="One query. Default: all.")] = None,
    json: Json = False,
) -> None:
    """Count jobs by state, type and storage, largest first."""
    jobs = client().jobs
    results: dict[str, Any] = {each: jobs.diagnose(each) for each in ([name] if name else QUERIES)}
    if json:
        return show(results[name] if name else results, json)
    for title, rows in results.items():
        if not name:
            print(f"\n{title}:")
        views.show_counts(rows)
    return None


@top_commands.command()
def doctor(
    older_than: Annotated[
        float, option("Seconds after which a transaction, or a wait, is too long.")
    ] = 60,
    json: Json = False,
) -> None:
    """Look for what stops or slows this installation. Exits 1 if there is anything."""
    found = problems(client(), older_than)
    show(found, json) if json else print(printable("\n".join(found)) or "Nothing is wrong.")
    raise typer.Exit(bool(found))


def _found(part: str) -> tuple[Jobs, UUID]:
    jobs = client().jobs
    return jobs, jobs.find(part)


def warn_if_unserved(jobs: Jobs, handler: str) -> None:
    if not jobs.is_served(handler):
        typer.echo(
            printable(f"No worker has the handler {handler} yet, so it will wait."), err=True
        )


def _show_new(jobs: Jobs, job: Job, wait: bool, as_json: bool) -> None:
    warn_if_unserved(jobs, job.handler)
    if wait:
        typer.echo(f"Waiting for job {job.id}.", err=True)
        _show_end(jobs.wait(job), as_json)
    elif as_json:
        show(job, as_json)
    else:
        print(job.id)


def _show_end(job: Job, as_json: bool) -> None:
    show(job, as_json)
    if job.status_code != job.status_code.SUCCEEDED:
        report(f"The job ended as {job.status_code.label}. {job.friendly_message or ''}")
        raise typer.Exit(1)
