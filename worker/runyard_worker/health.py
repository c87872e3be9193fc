"""Counts each machine's failures in a row, for quarantine. A healthy one costs no statement."""

from dataclasses import dataclass, field

from sqlalchemy import select

from runyard.fleet.quarantine import report_health
from runyard.slots.attempt import SIGNED_OUT, TIMED_OUT, Attempt
from runyard.stores.connect import Stores
from runyard.stores.tables import machine

_FAULTS = ("FlowError", TIMED_OUT)


@dataclass
class _Streak:
    failures: int = 0
    failing_flows: set[str] = field(default_factory=set)
    last_flow: str = ""
    last_error: str = ""


class Health:
    def __init__(self, stores: Stores, names: list[str]) -> None:
        self._stores = stores
        self._unreported: set[str] = set()
        earlier = select(*machine.c["name", "failures", "failing_flows"]).where(
            ~machine.c.maintenance
        )
        self._streaks = {
            name: _Streak(failures, set(flows))
            for name, failures, flows in stores.postgres.rows(
                earlier.where(machine.c.name.in_(names))
            )
            if failures or flows
        }

    def note(self, ended: list[Attempt]) -> None:
        for attempt in ended:
            assert attempt.result
            outcome, _, code, message, _ = attempt.result
            if code in _FAULTS:
                streak = self._streaks.setdefault(attempt.machine, _Streak())
                streak.failures += 1
                streak.failing_flows.add(attempt.name)
                streak.last_flow, streak.last_error = attempt.name, message or code
                self._unreported.add(attempt.machine)
            elif self._streaks and (outcome == "succeeded" or _is_rejection(outcome, code)):
                self._note_working(attempt)

    def report(self) -> None:
        """Call this before any start, which a quarantine then voids."""
        for name in list(self._unreported):
            it = self._streaks[name]
            away = report_health(
                self._stores, name, it.failures, it.failing_flows, it.last_flow, it.last_error
            )
            if away or not it.failing_flows:
                del self._streaks[name]
            self._unreported.remove(name)

    def _note_working(self, attempt: Attempt) -> None:
        streak = self._streaks.get(attempt.machine)
        if streak and (streak.failures or attempt.name in streak.failing_flows):
            streak.failures = 0
            streak.failing_flows.discard(attempt.name)
            self._unreported.add(attempt.machine)


def _is_rejection(outcome: str, code: str | None) -> bool:
    return outcome == "refused" and code != SIGNED_OUT
