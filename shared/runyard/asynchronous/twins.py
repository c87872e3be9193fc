"""Makes the async twin of a call, with the same signature and none of its logic."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate

from runyard.asynchronous.bridge import within
from runyard.asynchronous.threads import Threads


class Resource:
    def __init__(self, original: Any, threads: Threads) -> None:
        self._original = original
        self._threads = threads


def twin[**P, T](
    method: Callable[Concatenate[Any, P], T], *, waits: bool = False
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """`waits` is for a call that may poll for as long as some work lasts."""

    @wraps(method)
    async def call(self: Resource, /, *arguments: P.args, **options: P.kwargs) -> T:
        # By name, so that a test's patch of the original holds here too.
        bound: Callable[..., T] = partial(
            getattr(self._original, method.__name__), *arguments, **options
        )
        if (transaction := options.get("transaction")) is not None:
            return await within(transaction, bound)
        return await (self._threads.wait(bound) if waits else self._threads.call(bound))

    return call
