"""The secrets of this machine: `RUNYARD_SECRET_*` variables, and the files of a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runyard.errors import InvalidInput, NotFound, RunyardError

PREFIX = "RUNYARD_SECRET_"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_SHORTEST = 4


class Vault:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._variables = {name: it for name, it in os.environ.items() if name.startswith(PREFIX)}

    def withhold(self) -> None:
        """Take the variables out of the environment, so that no child process inherits them."""
        for name in self._variables:
            os.environ.pop(name, None)

    def read(self, name: str) -> str:
        """A file is read each time, so that a secret can be changed under a running agent."""
        variable, file = PREFIX + variable_for(name), self._folder / name
        try:
            secret = self._variables.get(variable) or file.read_text("utf-8-sig").rstrip("\r\n")
        except FileNotFoundError:
            raise NotFound(
                f"This machine has no secret {name!r}. Set {variable}, or write it to {file}."
            ) from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "It is not UTF-8")
            raise InvalidInput(f"Cannot read the secret in {file}: {cause}.") from None
        if len(secret) < _SHORTEST:
            raise InvalidInput(f"The secret {name!r} needs {_SHORTEST} characters to be masked.")
        return secret

    def everything(self) -> Iterator[str]:
        names = [name.removeprefix(PREFIX) for name in self._variables]
        for name in (*names, *(file.name for file in self._folder.glob("*"))):
            with suppress(RunyardError):
                yield self.read(name)


def variable_for(name: str) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidInput("A secret's name has only letters, digits, and _ . or -")
    return re.sub("[.-]", "_", name).upper()
