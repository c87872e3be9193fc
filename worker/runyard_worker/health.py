"""Tells Postgres how a machine's runs end, for quarantine. A healthy one has nothing to tell."""

from collections import defaultdict

from sqlalchemy import select

from runyard.slots.attempt import SIGNED_OUT, TIMED_OUT, Attempt
from runyard.stores.connect import Stores
from runyard.stores.tables import machine
lazy from runyard.fleet.quarantine import Verdict, report_health

_FAULTS = ("FlowError", TIMED_OUT)


class Health:
    def __init__(self, stores: Stores, names: list[str]) -> None:
        self._stores = stores
        self._unreported: dict[str, list[Verdict]] = defaultdict(list)
        # By machine, the flows whose success would be news. None stands for any flow.
        self._ailing: dict[str, set[str | None]] = {}
        stored = select(*machine.c["name", "failures", "failing_flows"])
        for name, failures, flows in stores.postgres.rows(stored.where(machine.c.name.in_(names))):
            self._remember(name, failures, flows)

    def note(self, ended: list[Attempt]) -> None:
        for attempt in ended:
            assert attempt.result
            outcome, _, code, message, _ = attempt.result
            # Inputs that do not fit say nothing of the machine.
            if code in _FAULTS and outcome != "refused":
                self._unreported[attempt.machine].append(Verdict(attempt.name, message or code))
                self._ailing[attempt.machine] = {None}
            elif news := self._ailing.get(attempt.machine):
                # A business refusal shows that the machine works.
                worked = outcome == "succeeded" or (
                    outcome == "refused" and code not in (SIGNED_OUT, *_FAULTS)
                )
                if worked and news & {None, attempt.name}:
                    self._unreported[attempt.machine].append(Verdict(attempt.name, None))

    def report(self) -> None:
        """Call this before any start. If it fails, those ends go uncounted, and never twice."""
        while self._unreported:
            name, verdicts = self._unreported.popitem()
            self._remember(name, *report_health(self._stores, name, verdicts))

    def _remember(self, name: str, failures: int, flows: list[str]) -> None:
        self._ailing[name] = {*flows, *[None] * bool(failures)}
