"""Both stores in one folder, which only one process may use at a time."""

import random
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from runyard.errors import InvalidInput, InvalidState
from runyard.processes import posix
from runyard.settings import URLS_FILE, StoreUrls, saved_urls
from runyard_cli.embedded.servers import PostgresServer, RedisServer, write_private

# Below the range from which systems number outgoing connections.
_PORTS = range(20_000, 32_000)


@dataclass
class Stack:
    postgres: PostgresServer
    redis: RedisServer

    @property
    def urls(self) -> StoreUrls:
        return StoreUrls(database_url=self.postgres.url, redis_url=self.redis.url)


@contextmanager
def running_stack(home: Path) -> Iterator[Stack]:
    """Start the stores, with the data, ports and passwords that `home` has from the last time."""
    home = home.absolute()
    with ExitStack() as cleanup:
        try:
            home.mkdir(0o700, parents=True, exist_ok=True)
            lock = cleanup.enter_context((home / "lock").open("w")).fileno()
        except OSError as error:
            raise InvalidInput(f"Cannot use {home}: {error.strerror}. Set RUNYARD_HOME.") from None
        _take(lock, home)
        last = saved_urls(home) or StoreUrls(database_url="", redis_url="")
        stack = Stack(
            PostgresServer(home, *_port_and_password(last.database_url), lock),
            RedisServer(home, *_port_and_password(last.redis_url), lock),
        )
        write_private(home / URLS_FILE, stack.urls.model_dump_json())
        for server in (stack.redis, stack.postgres):
            cleanup.callback(server.stop)
            server.start()
        yield stack


def free_port(preferred: int | None = None) -> int:
    port = preferred
    while True:
        with suppress(OSError):
            if port:
                socket.create_server(("127.0.0.1", port)).close()
                return port
        port = random.SystemRandom().choice(_PORTS)


def _take(lock: int, home: Path) -> None:
    # The servers hold the lock too, and those of a killed owner need a moment to stop.
    deadline = time.monotonic() + 2
    while not posix.try_lock(lock):
        if time.monotonic() > deadline:
            raise InvalidState(
                f"`runyard up` is already running in {home}. Use it, or set another RUNYARD_HOME."
            )
        time.sleep(0.1)


def _port_and_password(last_url: str) -> tuple[int, str]:
    last = urlsplit(last_url)
    return free_port(last.port), last.password or secrets.token_hex(24)
