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
type Units = list[float]
# A run that has outlasted its flow's mean this many times over may never end.
_STUCK = 10


class Rehearsal:
    def __init__(
        self, group: Group, machines: Iterable[Machine], means: Mapping[str, float]
    ) -> None:
        # The start of the first run whose duration is not known.
        self.blind_from = inf
        self._in_order = not group.extended_active
        self._means = means
        self._limits = [(it.flows, [0.0] * min(it.at_most, 10**5)) for it in group.limits.values()]
        self._pools: dict[tuple[Sequence[str], Sequence[str]], _Pool] = defaultdict(_Pool)
        self._pool_of: dict[str, _Pool] = {}
        for machine in (it for it in machines if it.ready):
            pool = self._pool_of[machine.name] = self._pools[machine.flows, machine.labels]
            pool.add(machine)
        self._capable: dict[object, list[_Pool]] = {}
        self._latest_start = 0.0

    def hold(self, running: Any, elapsed: float) -> float:
        """Account for a run that is under way. Returns its end."""
        mean = self._mean(running.flow, 0)
        end = inf if elapsed > max(_STUCK * mean, 60) else max(mean - elapsed, mean / 10)
        needs = self._limits_of(running)
        if pool := self._pool_of.get(running.machine):
            needs += pool.needs(running)
        for units in filter(None, needs):
            insort(units, max(units.pop(0), end))
        return end

    def play(
        self, queued: Any, not_before: float, not_after: float, weight: float
    ) -> tuple[float, float]:
        """The start and the end of the next run, which may stand for `weight` like it."""
        limits, pools = self._limits_of(queued), self._pools_for(queued)
        needs = limits + min((it.needs(queued) for it in pools), key=_free_from, default=[[]])
        start = max(not_before, self._latest_start, _free_from(needs))
        if start == inf or start > not_after:
            if self._in_order and pools and all(limits):
                self._latest_start = max(self._latest_start, min(start, not_after))
            return inf, inf
        end = start + weight * self._mean(queued.flow, start)
        for units in needs:  # The unit that has idled least, which leaves the others to later runs.
            units.pop(bisect_right(units, start) - 1)
            insort(units, end)
        if self._in_order and not (not_before or limits):
            self._latest_start = start
        return start, end

    def _mean(self, flow: str, start: float) -> float:
        if flow not in self._means:
            self.blind_from = min(self.blind_from, start)
        return self._means.get(flow, inf)

    def _limits_of(self, run: Any) -> list[Units]:
        return [units for flows, units in self._limits if run.flow in flows]

    def _pools_for(self, run: Any) -> list[_Pool]:
        """Those that are capable of it."""
        if (kind := (run.flow, *run.requires)) not in self._capable:
            self._capable[kind] = [
                pool
                for (flows, labels), pool in self._pools.items()
                if run.flow in flows and set(run.requires) <= set(labels)
            ]
        return self._capable[kind]


class _Pool:
    def __init__(self) -> None:
        self._machines: list[Machine] = []
        self._slots: Units = []
        self._turns: dict[tuple[str, str], Units] = {}

    def add(self, machine: Machine) -> None:
        self._machines.append(machine)
        self._slots += [0.0] * (machine.slots - len(machine.signed_in))

    def needs(self, run: Any) -> list[Units]:
        attended = run.mode == "attended"
        needs = [] if attended else [self._slots]
        if run.account:
            if (key := (run.mode, run.account)) not in self._turns:
                open_to = (it for it in self._machines if (run.account in it.signed_in) == attended)
                self._turns[key] = [0.0 for _ in open_to]
            needs.append(self._turns[key])
        return needs


def _free_from(needs: list[Units]) -> float:
    return max((units[0] if units else inf for units in needs), default=0)
