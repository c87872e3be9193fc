"""What a handler writes to its job, in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import orjson

from runyard.slots.attempt import Result
from runyard.values import MAX_MESSAGE, MAX_NAME, escaped, to_json


@dataclass
class MemoryRecord:
    """Has the calls that a context makes on `Progress`, and lasts over all attempts."""

    interrupt: Callable[[Result], NoReturn] = field(init=False)
    # The number of the checkpoint at which the job is to pause.
    pause_at: int | None = None
    paused: bool = False
    checkpoints: list[bytes] = field(default_factory=list)
    reports: list[str] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)

    def saved(self) -> Any:
        return orjson.loads(self.checkpoints[-1]) if self.checkpoints else None

    def checkpoint(self, state: Any) -> Any:
        self.checkpoints.append(to_json("state", state))
        if self.paused or len(self.checkpoints) == self.pause_at:
            self.paused = True
            self.interrupt(Result("released"))
        return self.saved()

    def say(self, message: str) -> None:
        self.reports.append(escaped(message, MAX_MESSAGE))

    def name_stage(self, name: str) -> None:
        self.stages.append(escaped(str(name), MAX_NAME))
