"""How long flows take: tallied by each agent, and kept as a moving mean for each group."""

import time
from collections import Counter, defaultdict

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from runyard.slots.attempt import Attempt
from runyard.stores.postgres import Postgres
from runyard.stores.tables import flow_duration

# The past counts as at most this many runs, so that the mean follows a flow that has changed.
_MEMORY = 200
_ENOUGH = 3
_SAVE_SECONDS = 1.0
_CUT_SHORT = frozenset({"canceled", "released", "lost"})


class Tally:
    def __init__(self, postgres: Postgres, group: str) -> None:
        self._postgres = postgres
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._failed: Counter[str] = Counter()
        self._save_at = 0.0
        new, old = insert(flow_duration).values(group_name=group), flow_duration.c
        runs = old.runs + new.excluded.runs
        merged = {
            "mean": (old.runs * old.mean + new.excluded.runs * new.excluded.mean) / runs,
            "runs": func.least(runs, _MEMORY),
            **{total: old[total] + new.excluded[total] for total in ("ended", "failed")},
        }
        self._merging = new.on_conflict_do_update(flow_duration.primary_key, set_=merged)

    def note(self, ended: list[Attempt]) -> None:
        """Up to now, and not to their own ends, since that is how long they took a slot."""
        now, seconds = time.monotonic(), self._seconds
        for attempt in ended:
            assert attempt.result
            if (outcome := attempt.result[0]) not in _CUT_SHORT:
                seconds[attempt.name].append(now - attempt.started_at)
                if outcome != "succeeded":
                    self._failed[attempt.name] += 1

    def save_if_due(self) -> None:
        if self._seconds and time.monotonic() >= self._save_at:
            self._save_at = time.monotonic() + _SAVE_SECONDS
            rows = [
                {
                    "flow": flow,
                    "runs": len(each),
                    "ended": len(each),
                    "mean": sum(each) / len(each),
                    "failed": self._failed.pop(flow, 0),
                }
                for flow, each in sorted(self._seconds.items())
            ]
            self._seconds.clear()
            with self._postgres.connect() as connection:
                connection.execute(self._merging, rows)


def means(postgres: Postgres, group: str) -> dict[str, float]:
    """Of the flows that have run often enough there to tell."""
    known = select(flow_duration.c.flow, flow_duration.c.mean).where(
        flow_duration.c.runs >= _ENOUGH
    )
    return dict(postgres.rows(known.filter_by(group_name=group)))
