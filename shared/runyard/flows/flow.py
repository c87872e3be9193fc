"""What every kind of flow declares."""

from collections.abc import Iterable
from typing import Any

from runyard.slots.attempt import Attempt, Result
from runyard.values import Count, Names, Seconds, checked, checked_name


class Flow:
    # The outcome of an attempt whose process died under it.
    crash_outcome = "failed"
    # The only exceptions that its retries are for, if it names any.
    retry_on: tuple[type[BaseException], ...] = ()

    def __init__(
        self, name: str, timeout: float | None, retries: int, requires: Iterable[str]
    ) -> None:
        self.name = checked_name("name", name)
        self.timeout: float | None = checked(f"{name}: timeout", Seconds | None, timeout)
        self.retries: int = checked(f"{name}: retries", Count, retries)
        self.requires: frozenset[str] = checked(f"{name}: requires", Names, requires)

    def prepare(self) -> None:
        """Do, once its module is loaded, whatever would otherwise fail in the first run."""

    def inputs_schema(self) -> dict[str, Any]:
        """As JSON Schema."""
        raise NotImplementedError

    def execute(self, attempt: Attempt) -> Result:
        """Never raises: whatever goes wrong is the attempt's result."""
        raise NotImplementedError
