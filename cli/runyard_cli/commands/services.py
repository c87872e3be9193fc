"""The commands that start something."""

import gc
import os
import socket
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from runyard.errors import RunyardError
from runyard_cli.text import report
lazy from runyard.monitoring import logs
lazy from runyard.settings import Settings
lazy from runyard.stores.migrate import migrate as migrate_schema
lazy from runyard_cli.demo import run_demo
lazy from runyard_cli.flower import run_flower
lazy from runyard_cli.up import run_up
lazy from runyard_scheduler.service import run_scheduler
lazy from runyard_web.server import run_web
lazy from runyard_worker.agent import AgentOptions, run_agent

commands = typer.Typer()


class Pool(StrEnum):
    PROCESSES = "processes"
    THREADS = "threads"


AppOption = Annotated[
    str | None, typer.Option("-A", "--app", metavar="MODULE", help="The module or file of flows.")
]
GroupOption = Annotated[str | None, typer.Option(help="Its group. Default: one of its own name.")]
Slots = Annotated[int, typer.Option(help="How many sessions it can have at once.")]
Labels = Annotated[list[str] | None, typer.Option("--label", help="What it has. Repeatable.")]
SignedIn = Annotated[list[str] | None, typer.Option(help="A user to sign in. Repeatable.")]
PoolOption = Annotated[
    Pool | None, typer.Option(case_sensitive=False, help="Where functions run. Default: processes.")
]


@commands.command()
def demo() -> None:
    """Work through a mixed queue on throw-away stores, and clean up."""
    run_demo()


@commands.command()
def up(
    app: AppOption = None,
    name: Annotated[str, typer.Option(help="The machine's name.")] = "local",
    group: GroupOption = None,
    slots: Slots = 1,
    labels: Labels = None,
    signed_in: SignedIn = None,
    pool: PoolOption = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The web's. Default: 8000, if it is free.")
    ] = None,
    restored: Annotated[
        bool, typer.Option("--after-restore", help="Hold all work: the data is from a backup.")
    ] = False,
) -> None:
    """Start the stores, a scheduler, the web and an agent on this machine, with data that lasts."""
    single = {"app": app, "name": name, "group": group, "slots": slots, "pool": pool}
    arguments = [f"--{option}={value}" for option, value in single.items() if value is not None]
    arguments += [f"--label={label}" for label in labels or ()]
    arguments += [f"--signed-in={user}" for user in signed_in or ()]
    raise typer.Exit(
        run_up(
            arguments,
            [it for it in arguments if it.startswith(("--app=", "--pool="))],
            port,
            restored,
        )
    )


@commands.command()
def migrate() -> None:
    """Create or upgrade the schema."""
    settings = Settings.load()
    migrate_schema(settings)
    print(f"The schema {settings.namespace} is up to date.")


@commands.command()
def agent(
    app: AppOption = None,
    name: Annotated[
        str | None, typer.Option(help="The machine's name. Default: the host's.")
    ] = None,
    group: GroupOption = None,
    slots: Slots = 1,
    labels: Labels = None,
    signed_in: SignedIn = None,
    pool: PoolOption = None,
    simulate: Annotated[
        int | None, typer.Option(metavar="N", help="Serve N machines, by default on threads.")
    ] = None,
) -> None:
    """Serve as a machine. SIGTERM or Ctrl-C drains it, and a second one stops it by force."""
    default_name = (
        socket.gethostname() if simulate is None else f"{group or socket.gethostname()}-sim"
    )
    options = AgentOptions(
        name=default_name if name is None else name,
        app=app,
        group=group,
        slots=slots,
        labels=labels or (),
        signed_in=signed_in or (),
        threads=pool == Pool.THREADS if pool else simulate is not None,
        simulate=simulate,
    )
    _serve(lambda: run_agent(options))


@commands.command()
def scheduler(
    app: AppOption = None,
    concurrency: Annotated[int, typer.Option(help="How many jobs it executes at once.")] = 8,
    pool: PoolOption = None,
) -> None:
    """Keep time for the fleet, and execute system jobs. Run one or more."""
    _serve(lambda: run_scheduler(app, concurrency, pool == Pool.THREADS))


@commands.command()
def web(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, for https.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    listener: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Serve the Web API and the console."""
    _serve(lambda: run_web(host, port, tls_cert, tls_key, listener))


@commands.command()
def flower(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5555,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Serve Flower for this installation, behind a password."""
    _serve(lambda: run_flower(host, port))


def _serve(service: Callable[[], None]) -> NoReturn:
    gc.set_threshold(50_000)  # A service lasts, so it keeps less garbage than a command may.
    logs.set_up(Settings.load())
    status = 0
    try:
        service()
    except RunyardError as error:
        report(str(error))
        status = 1
    sys.stdout.flush()
    # A normal exit would wait for threads that a flow has left, and let them work on meanwhile.
    os._exit(status)
