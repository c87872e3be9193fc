"""Plays a queue through ahead of time, with each run taking its flow's mean.

It is coarser than assignment. Machines that offer the same are one pool of slots, and a run also
needs a turn of its user's and of each limit that it is under.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any

from runyard.fleet.models import Group, Machine

# The seconds from now at which each unit of something comes free, in order.
Units = list[float]
# A run that has outlasted its flow's mean this many times over may never end.
_STUCK = 10


class Rehearsal:
    def __init__(
        self, group: Group, machines: Iterable[Machine], means: Mapping[str, float]
    ) -> None:
        # The first run whose duration is not known, by its start and its flow.
        self.blind_from: tuple[float, str] = (inf, "")
        self._in_order = not group.extended_active
        self._means = means
        self._ready = {it.name: it for it in machines if it.ready}
        self._limits = [(it.flows, [0.0] * min(it.at_most, 10**5)) for it in group.limits.values()]
        self._pools: dict[object, Units] = defaultdict(list)
        for machine in self._ready.values():
            self._pools[_offer(machine)] += [0.0] * (machine.slots - len(machine.signed_in))
        self._places: dict[object, tuple[list[Machine], list[Units]]] = {}
        self._turns: dict[object, Units] = {}
        self._latest_start = 0.0

    def hold(self, running: Any, elapsed: float) -> float:
        """Account for a run that is under way. Returns its end."""
        mean = self._mean(running.flow, 0)
        end = inf if elapsed > max(_STUCK * mean, 60) else max(mean - elapsed, mean / 10)
        needs = self._limits_of(running)
        if machine := self._ready.get(running.machine):
            needs += self._users_turns(running)
            needs += [self._pools[_offer(machine)]] * (running.mode == "unattended")
        for units in filter(None, needs):
            insort(units, max(units.pop(0), end))
        return end

    def play(self, queued: Any, not_before: float, weight: float) -> tuple[float, float]:
        """The start and the end of the next run, which may stand for `weight` like it."""
        needs = [*self._limits_of(queued), *self._users_turns(queued)]
        if queued.mode == "unattended":
            needs.append(min(self._places_for(queued)[1], key=_first, default=[]))
        start = max(not_before, self._latest_start, *map(_first, needs))
        if start == inf:
            if self._in_order and self._places_for(queued)[0] and all(self._limits_of(queued)):
                self._latest_start = inf
            return inf, inf
        end = start + weight * self._mean(queued.flow, start)
        for units in needs:  # The unit that has idled least, which leaves the others to later runs.
            units.pop(bisect_right(units, start) - 1)
            insort(units, end)
        if self._in_order and not (not_before or self._limits_of(queued)):
            self._latest_start = start
        return start, end

    def _mean(self, flow: str, start: float) -> float:
        if flow not in self._means:
            self.blind_from = min(self.blind_from, (start, flow))
        return self._means.get(flow, inf)

    def _limits_of(self, run: Any) -> list[Units]:
        return [units for flows, units in self._limits if run.flow in flows]

    def _places_for(self, run: Any) -> tuple[list[Machine], list[Units]]:
        """The ready machines that are capable of it, and their pools."""
        if (kind := (run.flow, *run.requires)) not in self._places:
            capable = [
                it
                for it in self._ready.values()
                if run.flow in it.flows and set(run.requires) <= set(it.labels)
            ]
            self._places[kind] = capable, [self._pools[it] for it in set(map(_offer, capable))]
        return self._places[kind]

    def _users_turns(self, run: Any) -> list[Units]:
        if not run.account:
            return []
        if (key := (run.mode, run.account, *run.requires)) not in self._turns:
            attended, machines = run.mode == "attended", self._places_for(run)[0]
            self._turns[key] = [0.0 for it in machines if (run.account in it.signed_in) == attended]
        return [self._turns[key]]


def _offer(machine: Machine) -> object:
    return machine.flows, machine.labels


def _first(units: Sequence[float]) -> float:
    return units[0] if units else inf
