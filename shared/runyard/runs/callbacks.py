"""Submits a run together with the job that is to report its end to a URL."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import SplitResult, urlsplit

from sqlalchemy import Connection, select, update

from runyard.caller import Caller
from runyard.errors import InvalidInput
from runyard.jobs.codes import RESERVED_PREFIX
from runyard.jobs.enqueue import enqueue
from runyard.jobs.requests import row_for
from runyard.queues.queue import Queue
from runyard.runs.models import Run
from runyard.stores.access_tables import callback_host
from runyard.stores.job_tables import job
lazy from runyard.client import Client

FLOW_NOTIFICATION = 75
_MAX_URL = 2000
# Narrower than what parsers accept, so that no two of them can disagree about the host.
_URL = re.compile(r"https?://[a-z0-9.-]+(:[0-9]{1,5})?([/?][!-~]*)?", re.ASCII | re.IGNORECASE)


def allowed_url(client: Client, url: str) -> SplitResult:
    if (
        len(url) > _MAX_URL
        or not (found := _URL.fullmatch(url))
        or int((found[1] or ":1")[1:]) not in range(1, 2**16)
    ):
        raise InvalidInput(
            f"callbackUrl: must be an http or https URL of up to {_MAX_URL:,} ASCII characters, "
            "with no user name or password"
        )
    parts = urlsplit(url)
    if not client.stores.postgres.rows(select(callback_host).filter_by(host=parts.hostname)):
        raise InvalidInput(f"callbackUrl: an admin has not allowed callbacks to {parts.hostname}")
    return parts


def submit_with_callback(client: Client, url: str, arguments: Mapping[str, Any]) -> Run:
    """`arguments` are those of `runs.submit`. The run and the job are stored both or neither."""
    allowed_url(client, url)
    with client.stores.postgres.transaction() as connection:
        run = client.runs.submit(**arguments, transaction=connection)
        _enqueue_callback(client, connection, run, url)
    # The scheduler's relay would do this too, but later.
    client.stores.redis.attempt(Queue(client.stores, run.target).sync_runs, [run.id])
    return run


def _enqueue_callback(client: Client, connection: Connection, run: Run, url: str) -> None:
    caller = Caller(client.policy.user)
    row = row_for(
        caller,
        f"{RESERVED_PREFIX}callback",
        {"run_id": run.id, "url": url},
        name="Callback",
        operation_type=FLOW_NOTIFICATION,
        message_name="RunDesktopFlow",
        entity="flowsession",
        regarding=run.id,
        held=True,
        # A submit that is repeated under its key gets no second callback.
        key=sha256(f"{run.id} {url}".encode()).hexdigest(),
    )
    [stored] = enqueue(client.stores, caller, [row], connection, bulk=False)
    new = update(job).where(job.c.id == stored.id, job.c.id == row["id"])
    connection.execute(new.values(awaiting=run.id, is_waiting_for_event=True))
