"""Pytest fixtures on the embedded stores.

Every pytest run loads this wherever Runyard is installed, so imports wait until a fixture is used.
Lazy imports would not: pytest looks at each name here, and at each fixture's annotations.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from runyard.client import Client
    from runyard.processes.tree import ProcessTree
    from runyard.settings import StoreUrls

_START_SECONDS = 60


class Services(ExitStack):
    """Starts real services, which are killed when the test ends.

    `app` is what `-A` takes, and `options` are further arguments of the command.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._started = 0

    def agent(
        self,
        app: str | Path | None = None,
        *options: str,
        group: str = "test",
        secrets: Mapping[str, str] | None = None,
    ) -> str:
        """Returns the name of its machine, once that can be submitted to."""
        name = f"agent-{self._started + 1}"
        self._start(["agent", "--name", name, "--group", group, *options], app, secrets, "Serving")
        return name

    def scheduler(
        self, app: str | Path | None = None, *options: str, secrets: Mapping[str, str] | None = None
    ) -> None:
        self._start(["scheduler", *options], app, secrets, "The scheduler is running")

    def _start(
        self,
        arguments: list[str],
        app: str | Path | None,
        secrets: Mapping[str, str] | None,
        ready: str,
    ) -> None:
        from runyard.processes.tree import ProcessTree, python_command
        from runyard.slots.vault import PREFIX, variable_for

        self._started += 1
        log = self._folder / f"{arguments[0]}-{self._started}.log"
        command = python_command("runyard_cli", *arguments, *(["-A", str(app)] if app else []))
        given = {PREFIX + variable_for(name): it for name, it in (secrets or {}).items()}
        # What the test can import, the service can.
        environment = os.environ | given | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with log.open("wb") as output:
            service = ProcessTree(command, output=output, env=environment)
        self.callback(_end, service, log)
        deadline = time.monotonic() + _START_SECONDS
        while ready not in log.read_text(errors="replace"):
            if not service.alive() or time.monotonic() > deadline:
                said = log.read_text(errors="replace")
                pytest.fail(f"The {arguments[0]} did not start:\n{said}", pytrace=False)
            time.sleep(0.02)


def _end(service: ProcessTree, log: Path) -> None:
    service.kill()
    service.wait()
    print(f"--- {log.name}\n{log.read_text(errors='replace')}")  # Shown if the test has failed.


@pytest.fixture(scope="session")
def runyard_stores(tmp_path_factory: pytest.TempPathFactory) -> Iterator[StoreUrls]:
    """The URLs of a Postgres and a Redis that last for this test session."""
    from runyard_cli.embedded.stack import running_stack

    with running_stack(tmp_path_factory.mktemp("runyard-stores")) as stack:
        yield stack.urls


@pytest.fixture
def runyard_client(
    runyard_stores: StoreUrls,
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
) -> Iterator[Client]:
    """A client on a new namespace. During the test, a plain `Client()` finds the same one."""
    from uuid import uuid4

    from runyard.client import Client
    from runyard.stores.migrate import migrate

    # Neither the stores nor the secrets of the developer's own installation may be reached.
    for name in [name for name in os.environ if name.upper().startswith("RUNYARD_SECRET")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RUNYARD_DATABASE_URL", runyard_stores.database_url)
    monkeypatch.setenv("RUNYARD_REDIS_URL", runyard_stores.redis_url)
    monkeypatch.setenv("RUNYARD_NAMESPACE", f"test_{uuid4().hex[:12]}")
    monkeypatch.setenv("RUNYARD_HOME", str(tmp_path_factory.mktemp("runyard-home")))
    with Client() as client:
        migrate(client.settings)
        yield client


@pytest.fixture
def runyard_services(runyard_client: Client) -> Iterator[Services]:
    """Starts agents and schedulers on the namespace of `runyard_client`."""
    with Services(runyard_client.settings.home) as services:
        yield services
