"""The runs that share a batch name, taken together."""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from runyard.query.expression import Payload
from runyard_web.api.answers import no_content
from runyard_web.api.call import PlainCall
from runyard_web.api.runs import SubmitRunsResponse

router = APIRouter(tags=["Batches"])


class CancelBatch(Payload):
    name: str


class RetryBatch(CancelBatch):
    includeUnknown: bool = False
    includeCanceled: bool = False


class RetrieveBatchResponse(BaseModel, from_attributes=True):
    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    canceled: int
    retried: int


@router.get("/RetrieveBatch(name='{name:path}')", response_model=RetrieveBatchResponse)
def retrieve_batch(call: PlainCall, name: str) -> Response:
    """How many of a batch's runs are in each state."""
    batch = call.client.batches.get(name.replace("''", "'"))
    return call.result(RetrieveBatchResponse.model_validate(batch))


@router.post("/CancelBatch", status_code=204)
def cancel_batch(call: PlainCall, body: CancelBatch) -> Response:
    """Cancel a batch's unfinished runs."""
    call.client.batches.cancel(body.name)
    return no_content()


@router.post("/RetryBatch", response_model=SubmitRunsResponse)
def retry_batch(call: PlainCall, body: RetryBatch) -> Response:
    """Queue a new run for each of a batch's failed ones."""
    runs = call.client.batches.retry(**body.arguments())
    return call.result(SubmitRunsResponse(flowsessionIds=[run.id for run in runs]))
