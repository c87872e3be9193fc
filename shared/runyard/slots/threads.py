"""A service's background threads. If one of them dies, the service has to end too."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runyard.errors import RunyardError, Unavailable

logger = logging.getLogger("runyard")

_REPEAT_WARNING_SECONDS = 60.0
_warned: dict[str, float] = {}


class Threads:
    def __init__(self) -> None:
        self.failure: RunyardError | None = None

    def start(self, name: str, target: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                target()
            except RunyardError as error:
                self.failure = error
            except BaseException as error:
                logger.exception("The %s thread failed", name)
                self.failure = RunyardError(f"Stopped, since the {name} thread failed: {error!r}")

        threading.Thread(target=guarded, name=name, daemon=True).start()

    def repeat(
        self, name: str, seconds: float | None, action: Callable[[], object]
    ) -> Callable[[], None]:
        """Call `action` at intervals, through any outage. Returns a way to call it early."""
        due = threading.Event()

        def loop() -> None:
            while True:
                due.wait(seconds)
                due.clear()
                with outlasting_outages():
                    action()

        self.start(name, loop)
        return due.set


@contextmanager
def outlasting_outages() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        warn(error)


def warn(error: Exception) -> None:
    """Log an outage, but not once for every try."""
    subject, now = str(error).partition(": ")[0], time.monotonic()
    if now >= _warned.get(subject, 0):
        _warned[subject] = now + _REPEAT_WARNING_SECONDS
        logger.warning("%s", error)
