"""Hands items to idle threads, and wakes no more of them than the items need.

A `SimpleQueue` wakes a thread for each item, which costs more than a short attempt does. Here a
thread goes on taking items, and one other is woken in case the item that it has taken lasts.
"""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from queue import SimpleQueue


class Handout[T]:
    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        # Whoever clears this looks at the items next, so none is left without a thread.
        self._rung = False

    def put(self, items: Iterable[T]) -> None:
        self._items.extend(items)
        self._ring()

    def hurry(self, item: T) -> None:
        """Make it the next to be taken, if it is still here."""
        with suppress(ValueError):
            self._items.remove(item)
            self._items.appendleft(item)
            self._ring()

    def take(self) -> T:
        while True:
            try:
                item = self._items.popleft()
            except IndexError:
                self._bell.get()
                self._rung = False
            else:
                self._ring()
                return item

    def _ring(self) -> None:
        if self._items and not self._rung:
            self._rung = True
            self._bell.put(None)
