"""One turn of an agent: Redis proposes, the agent checks its sessions, and Postgres decides."""

import time
from collections.abc import Iterable
from typing import Any

from runyard.errors import InvalidState, Unavailable
from runyard.fleet import membership
from runyard.forecasts.durations import Tally
from runyard.queues.index import flow_of, kind_of, wake_channel
from runyard.queues.queue import Queue
from runyard.slots.attempt import RELEASED, Attempt
from runyard.slots.lease import Lease
from runyard.slots.loop import MOST_ENDS, RETRY_SECONDS, TICK_SECONDS
from runyard.slots.threads import warn
from runyard.stores import logs
from runyard.stores.connect import Stores
from runyard_worker.claims import Claimer, Claims
from runyard_worker.health import Health
from runyard_worker.record import Record, Start
from runyard_worker.sessions import Sessions

_PROGRESS_SECONDS = 0.4
# Redis is told of a start from a wake-up this much later, so that the flow gets going first.
_CONFIRM_SECONDS = 0.005


class RunSource:
    def __init__(self, stores: Stores, lease: Lease, offer: membership.Registration) -> None:
        self.patience = 0.0
        self.channel = wake_channel(stores.settings.namespace, lease.worker_id)
        self._stores = stores
        self._lease = lease
        self._offer = offer
        self._machines = {name: Sessions(offer.slots) for name in offer.names}
        self._claimer = Claimer(Queue(stores, offer.group), str(lease.worker_id), self._machines)
        self._record = Record(stores, lease)
        self._tally = Tally(stores.postgres, offer.group)
        self._health = Health(stores, offer.names)
        # Every attempt from its start until Postgres has its end, with its ticket.
        self._tickets: dict[Attempt, str] = {}
        self._waiting_ends: list[Attempt] = []
        self._released_ends: list[Attempt] = []
        self._draining = self._said_draining = False
        # So that the first turn renews the lease, however long starting up has taken.
        self._joined = False
        self._refusals = 0
        self._progress_at = 0.0

    def turn(self, ended: list[Attempt]) -> list[Attempt]:
        self._waiting_ends += ended
        started: list[Attempt] = []
        try:
            if not self._joined or self._draining != self._said_draining:
                started = self._rejoin()
            self._release_ends()
            self._health.report()
            offered = {} if self._draining else self._claimer.offered()
            claims = offered or self._claimer.claim(asking=not self._draining)
            started += self._record_ends_and_start(claims)
            self._claimer.follow_up()
            if not offered:
                self._tally.save_if_due()
        except Unavailable as error:
            # The lost reply may have been a start, so nothing is claimed before a rejoin.
            warn(error)
            self._joined = self._claimer.in_step = False
            self._claimer.claim(asking=False)
        self.patience = self._patience()
        return started

    def settled(self) -> bool:
        return self._said_draining and self._joined and not self._tickets

    def drain(self) -> None:
        self._draining = True

    def keep_alive(self) -> dict[tuple[str, int], str]:
        if (reasons := self._record.renew()) is not None:
            return reasons
        self._joined = False
        return {(it.id, it.number): RELEASED for it in list(self._tickets) if it.retryable}

    def hear(self, message: str) -> None:
        self._claimer.hear(message)

    def leave(self) -> None:
        why = "Its agent was stopped by force."
        membership.retire(self._stores, self._lease.worker_id, why, lost=False)

    def _patience(self) -> float:
        if not self._joined:
            return RETRY_SECONDS
        if self._waiting_ends:
            return 0
        if self._refusals:
            return min(0.002 * (2 ** min(self._refusals, 10) - 2), RETRY_SECONDS)
        if not self._claimer.in_step:
            return RETRY_SECONDS
        if self._claimer.taken:
            return _CONFIRM_SECONDS
        return _PROGRESS_SECONDS if self._tickets else TICK_SECONDS

    def _release_ends(self) -> None:
        """Free sessions, but only of runs whose ends go into the same statement as any starts."""
        room = MOST_ENDS - len(self._released_ends)
        ends, self._waiting_ends = self._waiting_ends[:room], self._waiting_ends[room:]
        for attempt in ends:
            self._claimer.release(attempt.machine, self._tickets[attempt])
        self._released_ends += ends
        self._health.note(ends)
        self._tally.note(ends)

    def _record_ends_and_start(self, claims: Claims) -> list[Attempt]:
        ends = self._released_ends
        progressed = self._progressed(ends)
        if not (ends or claims or progressed):
            self._refusals = 0
            return []
        logs.save(self._stores.postgres, ends)
        versions = self._current_versions(claims)
        admitted = self._admit(claims, versions)
        started: dict[Attempt, str] = {}
        try:
            started = self._record.take_turn(progressed, ends, admitted, versions)
        finally:
            if len(started) < len(admitted):
                self._release_unstarted(admitted, {*started.values()})
        self._tickets |= started
        self._forget(ends)
        claimed = sum(len(claim["runs"]) for claim in claims.values()) // 3
        self._refusals = self._refusals + 1 if len(started) < claimed else 0
        if self._refusals:
            ids = {ticket[:36] for claim in claims.values() for ticket in claim["runs"][::3]}
            self._claimer.disown(ids - {attempt.id for attempt in started})
        return [*started]

    def _progressed(self, ends: list[Attempt]) -> list[Attempt]:
        """Those with progress to store: of the ends, and now and then of all."""
        asked: Iterable[Attempt] = ends
        if (now := time.monotonic()) >= self._progress_at:
            asked, self._progress_at = self._tickets, now + _PROGRESS_SECONDS
        return [it for it in asked if it.progress is not it.saved_progress]

    def _current_versions(self, claims: Claims) -> dict[str, int]:
        """Of the machines that Redis sees as Postgres has them, which alone may start anything."""
        if any(claim["version"] != self._machines[name].version for name, claim in claims.items()):
            self._refresh_profiles()
        return {
            name: claim["version"]
            for name, claim in claims.items()
            if claim["version"] == self._machines[name].version and not self._draining
        }

    def _admit(self, claims: Claims, machines: Iterable[str]) -> list[Start]:
        admitted = []
        for name in machines:
            admit, runs = self._machines[name].admit, claims[name]["runs"]
            for ticket, account, kind in zip(runs[::3], runs[1::3], runs[2::3], strict=True):
                if not admit(ticket, account, kind):
                    break  # The rest would overtake it.
                admitted.append((ticket, name, flow_of(kind)))
        return admitted

    def _release_unstarted(self, admitted: list[Start], started: set[str]) -> None:
        for ticket, machine, _ in admitted:
            if ticket not in started:
                self._machines[machine].release(ticket)

    def _forget(self, recorded: list[Attempt]) -> None:
        for attempt in recorded:
            del self._tickets[attempt]
            attempt.lighten()
        self._released_ends = []

    def _refresh_profiles(self) -> None:
        for name, version, signed_in in self._record.profiles():
            self._machines[name].update(version, signed_in)

    def _rejoin(self) -> list[Attempt]:
        """Get back in step with Postgres. Returns the runs whose start this agent had missed."""
        draining, self._joined = self._draining, True
        try:
            membership.join(self._stores, self._lease, self._offer, draining)
        except membership.NameTaken as error:
            self._release_ends()
            self._record_ends_and_start({})
            raise InvalidState(
                f"Stopped, since another agent has taken over {error.name!r}."
            ) from None
        self._said_draining, self._claimer.in_step = draining, False
        self._record.renew()
        known = {(attempt.id, attempt.number) for attempt in self._tickets}
        return [self._adopt(row) for row in self._record.running() if tuple(row[:2]) not in known]

    def _adopt(self, row: Any) -> Attempt:
        ticket = f"{row.id}:{row.version - 1}"
        kind = kind_of(row.mode, row.flow, row.requires)
        self._machines[row.machine].hold(ticket, row.account, kind)
        attempt = Attempt(
            row.id,
            row.attempt,
            row.flow,
            row.inputs,
            row.machine,
            row.run_as,
            row.timeout,
            row.retryable,
        )
        self._tickets[attempt] = ticket
        return attempt
