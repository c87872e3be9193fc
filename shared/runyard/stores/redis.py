"""Redis: the connection, the loading of Lua scripts, and the translation of errors."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from runyard.errors import InvalidInput, Unavailable
from runyard.settings import address_of

_REPLY_SECONDS = 2.0
_REST_SECONDS = 1.0
_INCLUDE = "--include "


class Redis:
    def __init__(self, url: str) -> None:
        self.address = address_of(url)
        try:
            self._pool = redis.BlockingConnectionPool.from_url(
                url,
                decode_responses=True,
                socket_timeout=_REPLY_SECONDS,
                socket_connect_timeout=_REPLY_SECONDS,
                # A command whose reply was lost may have run, so it is never sent again blindly.
                retry=Retry(NoBackoff(), 0),
            )
            self._pool.connection_class(**self._pool.connection_kwargs)  # Checks the URL's options.
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"RUNYARD_REDIS_URL: {error}") from None
        self.client = redis.Redis(connection_pool=self._pool)
        self._resting_until = 0.0

    def attempt(self, action: Callable[..., object], *arguments: Any) -> None:
        """Do something that a scheduler makes up for if it fails.

        A silent Redis is then left alone for a while, so that it does not slow every call.
        """
        if time.monotonic() >= self._resting_until:
            try:
                action(*arguments)
            except Unavailable as error:
                if isinstance(error.__cause__, redis.TimeoutError):
                    self._resting_until = time.monotonic() + _REST_SECONDS

    def run(self, script: Path, key: str, *arguments: str | bytes) -> Any:
        source, digest = _load(script)
        with self.translating():
            try:
                return self.client.evalsha(digest, 1, key, *arguments)
            except redis.exceptions.NoScriptError:
                return self.client.eval(source, 1, key, *arguments)

    def close(self) -> None:
        self._pool.disconnect()

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise Unavailable(
                f"Cannot use Redis at {self.address}: {str(error).rstrip('.')}. "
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
