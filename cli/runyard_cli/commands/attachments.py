"""The `attachments` command, which runs and jobs both have."""

import sys
from pathlib import Path
from typing import Annotated
from uuid import UUID

import typer

from runyard.errors import InvalidInput
from runyard_cli.commands.common import option, show
from runyard_cli.text import printable
lazy from runyard.jobs.api import Jobs
lazy from runyard.runs.api import Runs

FileName = Annotated[str | None, typer.Argument(help="One file, for standard output.")]
SaveTo = Annotated[Path | None, option("A folder to save the latest of each into.", "--save")]


def show_attachments(
    owner: Runs | Jobs, id: UUID, name: str | None, folder: Path | None, as_json: bool
) -> None:
    if folder:
        for each in [name] if name else dict.fromkeys(it.name for it in owner.attachments(id)):
            _save(folder, each, owner.attachment(id, each))
    elif not name:
        show(owner.attachments(id), as_json, "No attachments.")
    elif sys.stdout.isatty():
        print(printable(owner.attachment(id, name).decode(errors="backslashreplace")))
    else:
        sys.stdout.buffer.write(owner.attachment(id, name))


def _save(folder: Path, name: str, content: bytes) -> None:
    """A flow chose the name, so it neither leaves the folder nor replaces a file."""
    file = folder / name
    try:
        if not file.resolve().is_relative_to(folder.resolve()):
            raise InvalidInput(f"{name!r} would be outside {folder}.")
        if not (file.is_file() and file.read_bytes() == content):
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as new:
                new.write(content)
    except OSError as error:
        raise InvalidInput(
            f"Cannot write {file}: {error.strerror}. Choose another --save."
        ) from None
    print(printable(str(file)))
