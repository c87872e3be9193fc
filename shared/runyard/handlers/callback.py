"""The job that posts a run's end to its `callbackUrl`."""

from contextlib import closing, suppress
from datetime import UTC
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import SplitResult
from uuid import UUID

import orjson

from runyard.errors import InvalidInput, NotFound, Reject
from runyard.handlers.context import JobContext
from runyard.jobs.entities import FLOW_SESSION_STATUS
from runyard.runs.callbacks import allowed_url
from runyard.slots.attempt import Result

# With the backoff of any job, they span about a quarter of an hour.
RETRIES = 10
_SECONDS = 10


def callback(ctx: JobContext, run_id: UUID, url: str) -> dict[str, int]:
    try:
        run, address = ctx.client.runs.get(run_id), allowed_url(ctx.client, url)
    except (NotFound, InvalidInput) as error:
        raise Reject("NotDelivered", str(error)) from None
    if not run.state.final:  # Someone has resumed the job.
        ctx.interrupt(Result("waiting", orjson.dumps([run_id, None])))

    headers = {"Content-Type": "application/json", "x-ms-run-id": str(run_id)}
    with suppress(NotFound):
        headers["x-ms-workflow-id"] = str(ctx.client.flows.get(run.flow).id)
    body = {
        "flowsessionid": run_id,
        "statecode": 0,
        "statuscode": FLOW_SESSION_STATUS[run.state],
        "startedon": run.started_on and run.started_on.astimezone(UTC),
        "completedon": run.completed_on and run.completed_on.astimezone(UTC),
    }
    encoded = orjson.dumps(body, option=orjson.OPT_UTC_Z | orjson.OPT_OMIT_MICROSECONDS)
    status = _post(address, encoded, headers)
    # The URL's path and query may hold a secret, so messages leave them out.
    answer = f"{address.hostname} answered {status}."
    if status in (408, 429) or status >= 500:
        raise ConnectionError(answer)
    if status >= 300:
        raise Reject("NotDelivered", answer)
    return {"status": status}


def _post(address: SplitResult, body: bytes, headers: dict[str, str]) -> int:
    """`http.client` knows nothing of redirects or of proxy variables, which is why it is used."""
    connect = HTTPSConnection if address.scheme == "https" else HTTPConnection
    target = (address.path or "/") + (address.query and f"?{address.query}")
    with closing(connect(address.netloc, timeout=_SECONDS)) as connection:
        connection.request("POST", target, body, headers | {"User-Agent": "Runyard"})
        return connection.getresponse().status
