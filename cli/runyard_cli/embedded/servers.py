"""Postgres and Redis, each on loopback and behind a password."""

import os
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
import redis

from runyard.errors import Unavailable
from runyard.processes import posix
from runyard.processes.tree import ProcessTree
from runyard_cli.embedded import programs

_STOP_SECONDS = 30


def write_private(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(text, "utf-8")
    draft.replace(path)


class Server:
    name: str

    def __init__(self, home: Path, port: int, password: str, lock: int) -> None:
        self.port = port
        self.tree: ProcessTree | None = None
        self.log = home / f"{self.name.lower()}.log"
        self._folder = home / self.name.lower()
        self._folder.mkdir(0o700, exist_ok=True)
        self._password = password
        self._lock = lock

    def start(self) -> None:
        self._launch()
        while not self._answers():
            if not (self.tree and self.tree.alive()):
                raise Unavailable(f"{self.name} did not start: {self._last_words()}")
            time.sleep(0.02)

    def stop(self) -> None:
        if self.tree:
            self.tree.stop(_STOP_SECONDS)
            self.tree = None

    def _spawn(self, command: Sequence[object], *fds: int, **options: Any) -> ProcessTree:
        with self.log.open("wb") as log:
            self.tree = ProcessTree(
                [str(part) for part in command],
                output=log,
                fds=[self._lock, *fds],
                asking_signal=signal.SIGINT,
                grace=_STOP_SECONDS,
                **options,
            )
        return self.tree

    def _last_words(self) -> str:
        return " ".join(" ".join(self.log.read_text("utf-8", "replace").splitlines()[-3:]).split())

    def _launch(self) -> None:
        raise NotImplementedError

    def _answers(self) -> bool:
        raise NotImplementedError


class PostgresServer(Server):
    name = "Postgres"

    @property
    def url(self) -> str:
        return f"postgresql://runyard:{self._password}@127.0.0.1:{self.port}/postgres"

    def _launch(self) -> None:
        version = self._folder / "data" / "PG_VERSION"
        major = int(version.read_text("ascii")) if version.exists() else None
        folder = programs.postgres_folder(major)
        with self._reachable() as (here, fd):
            options = {"cwd": "/", "env": _plain_environment()} | posix.unprivileged()
            if major is None:
                self._create(folder, here, fd, options)
            settings = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-N", 300]
            self._spawn([folder / "postgres", "-D", f"{here}/data", *settings], fd, **options)

    def _create(self, programs: Path, here: str, fd: int, options: dict[str, Any]) -> None:
        """In a folder of its own, so that one that was cut short is not taken for data."""
        shutil.rmtree(self._folder / "new", ignore_errors=True)
        password = self._folder / "password"
        write_private(password, self._password)
        _hand_over(password)
        login = ["-U", "runyard", "-A", "scram-sha-256", "--pwfile", f"{here}/password"]
        command = [programs / "initdb", "-D", f"{here}/new", "-E", "UTF8", "--locale=C", *login]
        status = self._spawn(command, fd, **options).wait()
        password.unlink()
        if status:
            raise Unavailable(f"Cannot create the database: {self._last_words()}")
        (self._folder / "new").rename(self._folder / "data")

    @contextmanager
    def _reachable(self) -> Iterator[tuple[str, int]]:
        """Under root, Postgres's user gets to its folder by a descriptor, past closed parents."""
        _hand_over(self._folder)
        fd = os.open(self._folder, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{fd}" if posix.unprivileged() else str(self._folder), fd
        finally:
            os.close(fd)

    def _answers(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=2):
            return True
        if "password authentication failed" in self._last_words():
            raise Unavailable(f"The password in stores.json does not open {self._folder}.")
        return False


class RedisServer(Server):
    """It saves nothing, since all that it holds is rebuilt from Postgres."""

    name = "Redis"

    @property
    def url(self) -> str:
        return f"redis://:{self._password}@127.0.0.1:{self.port}/0"

    def _launch(self) -> None:
        settings = self._folder / "redis.conf"
        lines = ["bind 127.0.0.1", f"port {self.port}", f"requirepass {self._password}", 'save ""']
        write_private(settings, "\n".join(lines))
        command = [programs.redis_program(), settings]
        self._spawn(command, cwd=str(self._folder), env=_plain_environment())

    def _answers(self) -> bool:
        with suppress(redis.RedisError), redis.Redis.from_url(self.url, retry=None) as client:
            return bool(client.ping())
        return False


def _hand_over(path: Path) -> None:
    if user := posix.unprivileged():
        shutil.chown(path, user["user"], user["group"])


def _plain_environment() -> dict[str, str]:
    """Neither the user's locale nor their PG* variables are meant for these servers."""
    return {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
