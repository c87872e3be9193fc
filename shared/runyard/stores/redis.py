"""Redis: the connection, the loading of Lua scripts, and the translation of errors."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

from runyard.errors import InvalidInput, Unavailable
from runyard.settings import address_of, split_sentinels

_REPLY_SECONDS = 2.0
_SENTINEL_REPLY_SECONDS = 1.0
_REST_SECONDS = 1.0
_QUIET_SECONDS = 5.0
_SENTINEL_PORT = 26379
# A Sentinel pool refuses a caller when it is full, where the plain one has it wait.
_MOST_SENTINEL_CONNECTIONS = 1000
_INCLUDE = "--include "


class RedisUrl:
    """What RUNYARD_REDIS_URL says, in redis-py's terms. It is read here for Celery too."""

    def __init__(self, url: str) -> None:
        self.service, urls = split_sentinels(url)
        servers: list[dict[str, Any]] = [parse_url(each) for each in urls]  # type: ignore[no-untyped-call]
        port = _SENTINEL_PORT if self.service else 6379
        self.hosts = [(it.get("host", "localhost"), it.get("port", port)) for it in servers]
        self.options = servers[0]
        self.tls: dict[str, Any] = {}
        if url.startswith("rediss"):
            given = {name: it for name, it in self.options.items() if name.startswith("ssl_")}
            # Spelt out, since Kombu's default is to trust any certificate.
            self.tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": True} | given
        self.sentinel_options: dict[str, Any] = {}
        if self.service:
            self.sentinel_options = self.tls | {
                "ssl": bool(self.tls),
                "username": self.options.pop("sentinel_username", None),
                "password": self.options.pop("sentinel_password", None),
                "socket_timeout": _SENTINEL_REPLY_SECONDS,
                "socket_connect_timeout": _SENTINEL_REPLY_SECONDS,
            }

    def pool(self, **defaults: Any) -> redis.ConnectionPool:
        options = defaults | self.options | self.tls
        if not self.service:
            return redis.BlockingConnectionPool(**options)  # type: ignore[no-untyped-call]
        for name in ("host", "port", "connection_class"):
            options.pop(name, None)
        options.setdefault("max_connections", _MOST_SENTINEL_CONNECTIONS)
        sentinels = Sentinel(self.hosts, sentinel_kwargs=self.sentinel_options)
        return SentinelConnectionPool(self.service, sentinels, ssl=bool(self.tls), **options)  # type: ignore[no-untyped-call]


class Redis:
    def __init__(self, url: str) -> None:
        self.address = address_of(url)
        try:
            self._pool = RedisUrl(url).pool(
                decode_responses=True,
                socket_timeout=_REPLY_SECONDS,
                socket_connect_timeout=_REPLY_SECONDS,
                # A command whose reply was lost may have run, so it is never sent again blindly.
                retry=Retry(NoBackoff(), 0),
            )
            self._pool.connection_class(**self._pool.connection_kwargs)  # Checks the URL's options.
        except (ValueError, TypeError, redis.RedisError) as error:
            raise InvalidInput(f"RUNYARD_REDIS_URL: {error}") from None
        self.client = redis.Redis(connection_pool=self._pool)
        self._resting_until = 0.0
        # The latest call's connection is kept for the next, since the pool costs more than a call.
        self._spare: list[Any] = []

    def attempt[T](self, action: Callable[..., T], *arguments: Any) -> T | None:
        """Do something that a scheduler makes up for if it fails.

        A silent Redis is then left alone for a while, so that it does not slow every call.
        """
        if time.monotonic() >= self._resting_until:
            try:
                return action(*arguments)
            except Unavailable as error:
                if isinstance(error.__cause__, redis.TimeoutError | MasterNotFoundError):
                    self._resting_until = time.monotonic() + _REST_SECONDS
        return None

    def run(self, script: Path, key: str, *arguments: str | bytes) -> Any:
        source, digest = _load(script)
        with self.translating():
            try:
                return self._ask("EVALSHA", digest, "1", key, *arguments)
            except redis.exceptions.NoScriptError:
                return self._ask("EVAL", source, "1", key, *arguments)

    def publish(self, channel: str, message: str) -> None:
        with self.translating():
            self._ask("PUBLISH", channel, message)

    def listen(self, channel: str) -> Iterator[str]:
        """Yields "" once it is subscribed, and then each message, until Redis falls silent."""
        with self.translating():
            connection: Any = self._pool.get_connection()
            try:
                connection.send_command("SUBSCRIBE", channel)
                while True:
                    if not connection.can_read(_QUIET_SECONDS):
                        connection.send_command("PING")
                    match connection.read_response(push_request=True):
                        case ["message", _, message]:
                            yield message
                        case ["subscribe", *_]:
                            yield ""
            finally:
                connection.disconnect()
                self._pool.release(connection)

    def _ask(self, *command: Any) -> Any:
        connection = self._spare_connection() or self._pool.get_connection()
        try:
            connection.send_packed_command([hiredis.pack_command(command)])
            return connection.read_response(disable_decoding=True)
        finally:
            if self._spare or not connection.is_connected:
                self._pool.release(connection)
            else:
                self._spare.append(connection)

    def _spare_connection(self) -> Any:
        with suppress(IndexError):
            connection = self._spare.pop()
            with suppress(redis.ConnectionError):
                if self._pool.owns_connection(connection) and not connection.can_read():
                    return connection
            connection.disconnect()
            self._pool.release(connection)
        return None

    def close(self) -> None:
        self._pool.disconnect()
        if isinstance(self._pool, SentinelConnectionPool):
            self._pool.sentinel_manager.close()

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            # Each Sentinel's failure comes with its whole client, spelt out.
            cause = re.sub(r"<redis\..*?> - \S+: ", "", str(error)).rstrip(".")
            raise Unavailable(
                f"Cannot use Redis at {self.address}: {cause}. "
                "Check RUNYARD_REDIS_URL, or start `runyard up`."
            ) from error


@cache
def _load(script: Path) -> tuple[str, str]:
    """Read a script, replacing each `--include NAME` line with that file from `lib/`."""
    source = "\n".join(
        (script.parent / "lib" / f"{line.removeprefix(_INCLUDE)}.lua").read_text("utf-8")
        if line.startswith(_INCLUDE)
        else line
        for line in script.read_text("utf-8").splitlines()
    )
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
