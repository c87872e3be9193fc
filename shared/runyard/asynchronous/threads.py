"""The threads on which an `AsyncClient` makes its calls."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import cycle
from typing import Any

from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

from runyard.stores.lookup import sleeper

# Together they stay well within the client's pool of connections.
_CALLERS, _WAITERS = 10, 2


class _Pools:
    """Their threads start when they are needed, and end when the pools are dropped."""

    def __init__(self) -> None:
        self.calls = ThreadPoolExecutor(_CALLERS, "runyard call")
        # Pools of one, since a greenlet must stay on its thread.
        self.waits = cycle([ThreadPoolExecutor(1, "runyard wait") for _ in range(_WAITERS)])


class Threads:
    def __init__(self) -> None:
        # By process id: a forked child has none of its parent's threads.
        self._by_process: dict[int, _Pools] = {}

    async def call[T](self, function: Callable[[], T]) -> T:
        """If this is canceled, a call that has not begun never does, and any other is completed."""
        return await asyncio.wrap_future(self._pools.calls.submit(copy_context().run, function))

    async def wait[T](self, function: Callable[[], T]) -> T:
        """For a call that polls. It is set aside between two looks, and then holds no thread."""
        thread, polling = next(self._pools.waits), _Polling(function)
        try:
            while (pause := await asyncio.wrap_future(thread.submit(polling.advance))) is not None:
                await asyncio.sleep(pause)
        except asyncio.CancelledError:
            thread.submit(polling.abandon)
            raise
        result: T = polling.result
        return result

    async def finish(self) -> None:
        """Wait for the calls that are under way. A later one gets new threads."""
        if pools := self._by_process.pop(os.getpid(), None):
            await asyncio.to_thread(pools.calls.shutdown)

    @property
    def _pools(self) -> _Pools:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, _Pools())


class _Polling:
    """A call in a greenlet, which it leaves whenever it would sleep."""

    result: Any = None
    _greenlet: Any = None

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def advance(self) -> float | None:
        """Returns how long it wants to sleep, or None once it has its result."""
        self._greenlet = self._greenlet or greenlet(self._run)
        pause: float | None = self._greenlet.switch()
        return pause

    def abandon(self) -> None:
        if self._greenlet:
            self._greenlet.throw()

    def _run(self) -> None:
        sleeper.set(getcurrent().parent.switch)  # A greenlet has a context of its own.
        self.result = self._function()
