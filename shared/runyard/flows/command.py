"""A flow that is a program. It is started directly, never through a shell."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Formatter
from typing import Any

import orjson

from runyard.errors import InvalidInput, RunyardError
from runyard.flows.flow import Flow
from runyard.processes.tree import ProcessTree, describe_exit, last_line
from runyard.slots import masking
from runyard.slots.attempt import Attempt, Result, failure
from runyard.slots.vault import variable_for
from runyard.values import Names, checked

_SUCCESS = Result("succeeded", b'{"exit_code":0}')
_WITHHELD = ("RUNYARD_DATABASE_URL", "RUNYARD_REDIS_URL", "RUNYARD_FLOWER_PASSWORD")
_FOLDER = "ctx.folder"
_LAST_WORDS_BYTES = 500


class CommandFlow(Flow):
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        cwd: str | Path | None,
        env: Mapping[str, str],
        secrets: Iterable[str],
        timeout: float | None,
        retries: int,
        requires: Iterable[str],
    ) -> None:
        super().__init__(name, timeout, retries, requires)
        if isinstance(command, str) or not command:
            raise InvalidInput(f"{name}: give the command as a list of a program and its arguments")
        self._command = [str(argument) for argument in command]
        self._cwd = None if cwd is None else str(cwd)
        self._env: dict[str, str] = checked(f"{name}: env", dict[str, str], env)
        self._secrets = {variable_for(it): it for it in checked(f"{name}: secrets", Names, secrets)}
        fields = (field for argument in self._command for field in self._fields(argument))
        self._inputs = {field: None for field in fields if field != _FOLDER}

    def inputs_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: {"type": "string"} for name in self._inputs},
            "required": list(self._inputs),
            "additionalProperties": False,
        }

    def execute(self, attempt: Attempt) -> Result:
        try:
            texts = self._texts(orjson.loads(attempt.inputs))
        except InvalidInput as error:
            return failure(str(error), "refused")
        try:
            folder = str(attempt.ask("folder"))
            command = [_filled(it, texts | {_FOLDER: folder}) for it in self._command]
            env = self._environment(attempt, folder)
            tree = ProcessTree(command, output=subprocess.PIPE, cwd=self._cwd, env=env)
        except (OSError, RunyardError) as error:
            return failure(f"Cannot start {self._command[0]!r}: {error}")
        attempt.watch(tree)
        last = held = b""
        assert tree.output
        while data := tree.output.read(65_536):
            attempt.write(data)
            shown, held = masking.everything.split(held + data)
            last = (last + shown)[-_LAST_WORDS_BYTES:]
        if not (status := tree.wait()):
            return _SUCCESS
        said = last_line(last + held)
        return failure(": ".join(filter(None, (f"It {describe_exit(status)}", said))))

    def _fields(self, argument: str) -> list[str]:
        try:
            fields = [part[1:] for part in Formatter().parse(argument) if part[1] is not None]
        except ValueError:
            fields = [("", None, None)]
        if any(
            not (name == _FOLDER or str(name).isidentifier()) or spec or how
            for name, spec, how in fields
        ):
            raise InvalidInput(
                f"{self.name}: in {argument!r}, write an input as {{name}}, "
                "and a literal brace as {{ or }}"
            )
        return [str(name) for name, _, _ in fields]

    def _texts(self, inputs: dict[str, Any]) -> dict[str, str]:
        faults = [
            f"inputs.{name}: is missing" for name in sorted(self._inputs.keys() - inputs.keys())
        ]
        faults += [f"inputs.{name}: is not expected" for name in inputs if name not in self._inputs]
        if faults:
            raise InvalidInput("; ".join(faults))
        return {
            name: value if isinstance(value, str) else orjson.dumps(value).decode()
            for name, value in inputs.items()
        }

    def _environment(self, attempt: Attempt, folder: str) -> dict[str, str]:
        inherited = {
            name: text for name, text in os.environ.items() if name.upper() not in _WITHHELD
        }
        about_run = {
            "RUNYARD_RUN_ID": attempt.id,
            "RUNYARD_ATTEMPT": str(attempt.number),
            "RUNYARD_FOLDER": folder,
            "RUNYARD_MACHINE": attempt.machine,
            "RUNYARD_RUN_AS": attempt.run_as or "",
        }
        secrets = {name: attempt.ask("secret", it) for name, it in self._secrets.items()}
        return inherited | about_run | self._env | secrets


def _filled(argument: str, texts: Mapping[str, str]) -> str:
    parts = Formatter().parse(argument)
    return "".join(plain + (texts[field] if field else "") for plain, field, _, _ in parts)
