"""The batches that have been active lately. `batches.list` counts every run of every batch."""

from sqlalchemy import func, select, true, union_all

from runyard.client import Client
from runyard.overview import MOST_ROWS
from runyard.queues.entries import RUNNING
from runyard.runs.batches import tallies
from runyard.runs.models import Batch
from runyard.stores.tables import run

# A batch with more runs than this is listed with the counts of that many.
MOST_COUNTED = 2_000


def recent_batches(yard: Client, limit: int, offset: int) -> list[Batch]:
    """Those with a run that is running, or among the latest to be submitted or to end."""
    visible = yard.policy.visible(run)
    seen = select(run.c.batch, func.coalesce(run.c.completed_on, run.c.enqueued_on).label("at"))
    seen = seen.where(visible).limit(MOST_ROWS)
    lately = union_all(
        seen.where(RUNNING),
        seen.order_by(run.c.id.desc()),
        seen.where(run.c.completed_on.is_not(None)).order_by(run.c.completed_on.desc()),
    ).subquery()
    latest = func.max(lately.c.at).label("at")
    names = select(lately.c.batch, latest).where(lately.c.batch.is_not(None))
    page = names.group_by(lately.c.batch).order_by(latest.desc(), lately.c.batch)
    named = page.limit(limit).offset(offset).subquery()
    members = select(*run.c["state", "retried_as", "enqueued_on"]).limit(MOST_COUNTED + 1)
    runs = members.where(run.c.batch == named.c.batch, visible).lateral()
    counts = select(named.c.batch.label("name"), *tallies(runs)).join_from(named, runs, true())
    newest_first = counts.group_by(named.c.batch).order_by(func.min(runs.c.enqueued_on).desc())
    return [Batch.model_validate(it._asdict()) for it in yard.stores.postgres.rows(newest_first)]
