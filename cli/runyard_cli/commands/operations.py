"""The commands of restores and of health checks."""

import socket

import typer
lazy from sqlalchemy import func, select

from runyard.errors import Unavailable
from runyard_cli.commands.common import client
from runyard_cli.text import printable
lazy from runyard import restoring
lazy from runyard.stores.tables import worker

commands = typer.Typer()


@commands.command()
def after_restore() -> None:
    """Hold all work in a database that was just restored, and settle as lost what it has running.

    Run it before any service starts.
    """
    with client() as yard:
        hold = restoring.hold_after_restore(yard)
    print(printable(f"Groups put into maintenance: {', '.join(hold.groups) or 'none'}."))
    print(f"Runs that were running, and are settled as lost: {hold.running_runs:,}.")
    print(f"Runs that were queued, and may have run since: {hold.queued_runs:,}.")
    print("All jobs are on hold. Cancel the runs and jobs that must not be repeated, and then:")
    print("  runyard group maintenance GROUP off\n  runyard release-jobs")


@commands.command()
def release_jobs() -> None:
    """Let jobs start again, after a restore."""
    with client() as yard:
        restoring.release_jobs(yard)
    print("Released.")


@commands.command()
def health() -> None:
    """Exit 0 if an agent or a scheduler on this host holds a lease. For containers."""
    host = socket.gethostname()
    live = select(worker.c.id).where(worker.c.host == host, worker.c.lease_until > func.now())
    with client() as yard:
        if not yard.stores.postgres.rows(live):
            raise Unavailable(f"No agent or scheduler on {host} holds a lease. See its log.")
    print("Healthy.")
