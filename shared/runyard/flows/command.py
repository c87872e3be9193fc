"""A flow that is a program. It is started directly, never through a shell."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Formatter
from typing import Any

import orjson

from runyard.errors import InvalidInput
from runyard.flows.flow import Flow
from runyard.processes.tree import ProcessTree, describe_exit
from runyard.slots.attempt import Attempt, Result, failure
from runyard.values import checked

_SUCCESS = Result("succeeded", b'{"exit_code":0}')
_WITHHELD = ("RUNYARD_DATABASE_URL", "RUNYARD_REDIS_URL", "RUNYARD_FLOWER_PASSWORD")
_LAST_WORDS_BYTES = 500


class CommandFlow(Flow):
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        cwd: str | Path | None,
        env: Mapping[str, str],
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
        self._inputs = {field for argument in self._command for field in self._fields(argument)}

    def execute(self, attempt: Attempt) -> Result:
        try:
            command = self._filled(orjson.loads(attempt.inputs))
        except InvalidInput as error:
            return failure(str(error), "refused")
        try:
            tree = ProcessTree(
                command, output=subprocess.PIPE, cwd=self._cwd, env=self._environment(attempt)
            )
        except OSError as error:
            return failure(f"Cannot start {self._command[0]!r}: {error}")
        attempt.watch(tree)
        last = b""
        assert tree.output
        while data := tree.output.read(65_536):
            attempt.write(data)
            last = (last + data)[-_LAST_WORDS_BYTES:]
        if not (status := tree.wait()):
            return _SUCCESS
        last_line = last.decode(errors="replace").strip().rpartition("\n")[2]
        return failure(": ".join(filter(None, (f"It {describe_exit(status)}", last_line))))

    def _fields(self, argument: str) -> list[str]:
        try:
            fields = [part[1:] for part in Formatter().parse(argument) if part[1] is not None]
        except ValueError:
            fields = [("", None, None)]
        if any(not str(name).isidentifier() or spec or how for name, spec, how in fields):
            raise InvalidInput(
                f"{self.name}: in {argument!r}, write an input as {{name}}, "
                "and a literal brace as {{ or }}"
            )
        return [str(name) for name, _, _ in fields]

    def _filled(self, inputs: dict[str, Any]) -> list[str]:
        faults = [f"inputs.{name}: is missing" for name in sorted(self._inputs - inputs.keys())]
        faults += [f"inputs.{name}: is not expected" for name in inputs if name not in self._inputs]
        if faults:
            raise InvalidInput("; ".join(faults))
        texts = {
            name: value if isinstance(value, str) else orjson.dumps(value).decode()
            for name, value in inputs.items()
        }
        return [argument.format_map(texts) for argument in self._command]

    def _environment(self, attempt: Attempt) -> dict[str, str]:
        inherited = {
            name: text for name, text in os.environ.items() if name.upper() not in _WITHHELD
        }
        about_run = {
            "RUNYARD_RUN_ID": attempt.id,
            "RUNYARD_ATTEMPT": str(attempt.number),
            "RUNYARD_MACHINE": attempt.machine,
            "RUNYARD_RUN_AS": attempt.run_as or "",
        }
        return inherited | about_run | self._env
