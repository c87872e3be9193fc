"""The `runyard` command: its subcommands, and the edge at which errors become one line."""

import gc
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from runyard.errors import RunyardError
from runyard_cli.commands import (
    access,
    batches,
    export,
    groups,
    jobs,
    machines,
    operations,
    runs,
    schedules,
    services,
    submit,
)
from runyard_cli.text import report

app = typer.Typer(
    help="Run queues for a fleet of machines. To see them at work: runyard demo",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(services.commands)
app.add_typer(operations.commands)
app.add_typer(submit.top_commands)
app.add_typer(export.commands, name="export")
app.add_typer(runs.top_commands)
app.add_typer(runs.commands, name="run")
app.add_typer(batches.commands, name="batch")
app.add_typer(jobs.top_commands)
app.add_typer(jobs.commands, name="job")
app.add_typer(schedules.commands, name="schedule")
app.add_typer(machines.commands, name="machine")
app.add_typer(groups.commands, name="group")
app.add_typer(access.commands, name="access")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if show_version or not context.invoked_subcommand:
        print(f"runyard {version('runyard')}" if show_version else context.get_help())
        raise typer.Exit


def main() -> None:
    # More objects than the imports make, which Python would search for garbage again and again.
    gc.set_threshold(300_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    try:
        return int(app(arguments, prog_name="runyard", standalone_mode=False) or 0)
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "runyard")
        report(f"{error.format_message().rstrip('.')}. See `{command} --help`.")
        return error.exit_code
    except (RunyardError, TimeoutError) as error:
        report(str(error))
        return 1
    except typer.Abort, KeyboardInterrupt:
        return 130
