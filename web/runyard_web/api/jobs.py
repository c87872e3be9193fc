"""Changes to system jobs, and Runyard's own operations on them."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, Field

from runyard.errors import Changed, InvalidInput, NotFound
from runyard.jobs.entities import JOBS, RUNS, viewer_of
from runyard.jobs.explain import JobReason
from runyard.jobs.steering import checked_columns
from runyard.query.compile import compile_filter
from runyard.query.expression import Payload, QueryExpression, unannotated
from runyard.query.odata import OF_A_ROW, parse_query
from runyard.query.operators import EXACTLY
from runyard.query.printing import filter_text
from runyard.query.selection import MAX_PAGE, Query, outputs_of
from runyard.query.tree import Condition, Filter, Or
from runyard.values import Name, checked, checked_rows
from runyard_web.api.answers import NAMESPACE, Time, json_response, no_content, response
from runyard_web.api.call import Call, Key, PlainCall, QueryCall, weak
from runyard_web.api.errors import Refusal
from runyard_web.api.rows import row

router = APIRouter(tags=["System jobs"])

_ETAG = "@odata.etag"
_JOB = "/asyncoperations({key})"
_TABLES: dict[str, Literal["jobs", "runs"]] = {JOBS.name: "jobs", RUNS.name: "runs"}


class UpdateMultiple(Payload):
    Targets: Annotated[list[dict[str, Any]], Field(max_length=MAX_PAGE)]


class BulkDelete(Payload):
    QuerySet: Annotated[list[QueryExpression], Field(min_length=1)]
    JobName: str = "Bulk delete"
    StartDateTime: Time | None = None
    RecurrencePattern: str | None = None
    SendEmailNotification: bool = False
    ToRecipients: tuple[Any, ...] = ()
    CCRecipients: tuple[Any, ...] = ()
    RunNow: bool = False


class StartJob(Payload):
    name: str
    data: dict[str, Any] | None = None
    key: str | None = None
    dependencyToken: str | None = None
    postponeUntil: Time | None = None
    recurrence: str | None = None
    start: Time | None = None
    timezone: str | None = None


class BulkDeleteResponse(BaseModel):
    JobId: UUID


class StartJobResponse(BaseModel):
    JobId: UUID


class ExplainJobResponse(BaseModel):
    reason: JobReason
    message: str
    blocker: UUID | None
    until: Time | None


@router.patch(_JOB, status_code=204)
def update(call: QueryCall, key: str, body: dict[str, Any]) -> Response:
    """Cancel, pause, resume or postpone a job through statecode, statuscode and postponeuntil."""
    job = Key(JOBS, key)
    if options := call.options(OF_A_ROW if call.wants_row() else ()):
        with call.reading() as reader:  # A fault in the options must come before the change.
            job.record(reader, parse_query(JOBS, options))
    given = unannotated(body)
    if str(given.pop(JOBS.key, job.id())).lower() != job.id():
        raise InvalidInput(f"{JOBS.key}: is not the one in the URL")
    modified_on = _precondition(call, job, _popped_tag(given))
    call.client.jobs.update(job.id(), if_modified_on=modified_on, **checked_columns(given))
    if not call.wants_row():
        return no_content()
    with call.reading() as reader:
        return row(call, reader, job)


@router.delete(_JOB, status_code=204)
def delete(call: PlainCall, key: str) -> Response:
    """Delete a job in any state."""
    job = Key(JOBS, key)
    call.client.jobs.delete(job.id(), if_modified_on=_precondition(call, job))
    return no_content()


@router.put(f"{_JOB}/{{column}}", status_code=204)
def set_column(
    call: PlainCall, key: str, column: str, value: Annotated[Any, Body(embed=True)]
) -> Response:
    """Write one of the three writable columns."""
    return update(call, key, {column: value})


@router.delete(f"{_JOB}/{{column}}", status_code=204)
def clear_column(call: PlainCall, key: str, column: str) -> Response:
    """Clear postponeuntil."""
    return update(call, key, {column: None})


@router.post(f"/asyncoperations/{NAMESPACE}.UpdateMultiple", status_code=204)
def update_multiple(call: PlainCall, body: UpdateMultiple) -> Response:
    """Update several jobs, all or none. Each has its asyncoperationid, and maybe @odata.etag."""
    changes: dict[str, dict[str, Any]] = {}
    tags: dict[str, str] = {}

    def add(target: dict[str, Any]) -> dict[str, Any]:
        columns = unannotated(target)
        job_id = Key(JOBS, str(columns.pop(JOBS.key, ""))).id()
        if job_id in changes:
            raise InvalidInput(f"the job {job_id} is there twice")
        if tag := _popped_tag(columns):
            tags[job_id] = tag
        return changes.setdefault(job_id, checked_columns(columns))

    checked_rows("Targets", body.Targets, add)
    times: dict[str, datetime] = {}
    for job_id, (present, modified_on) in _versions(call, tags).items():
        if tags[job_id] not in present:
            raise Changed(f"Job {job_id} is not as its {_ETAG} requires.")
        times[job_id] = modified_on
    call.client.jobs.update_many(changes, if_modified_on=times)
    return no_content()


@router.post("/BulkDelete", response_model=BulkDeleteResponse)
def bulk_delete(call: PlainCall, body: BulkDelete) -> Response:
    """Start a job that deletes the finished jobs or runs that any of the queries match."""
    if body.SendEmailNotification or body.RunNow:
        raise Refusal(501, "SendEmailNotification and RunNow are not supported.")
    name, *others = {query.EntityName for query in body.QuerySet}
    if others or name not in _TABLES:
        raise InvalidInput(f"QuerySet: must be all on one of {' and '.join(_TABLES)}")
    entity = JOBS if name == JOBS.name else RUNS
    trees: list[Filter] = [
        (it.Criteria and it.Criteria.tree(entity)) or Condition(entity.key, "ne", (None,))
        for it in body.QuerySet
    ]
    tree = Or(tuple(trees)) if len(trees) > 1 else trees[0]
    compile_filter(tree, entity, viewer_of(call.client.policy))
    job = call.client.jobs.bulk_delete(
        filter_text(tree),
        table=_TABLES[name],
        name=body.JobName,
        recurrence=body.RecurrencePattern or None,
        start=body.StartDateTime,
    )
    return call.result(BulkDeleteResponse(JobId=job.id))


@router.post("/StartJob", response_model=StartJobResponse)
def start_job(call: PlainCall, body: StartJob) -> Response:
    """Start a job or a parent flow that is shared with the caller."""
    return call.result(StartJobResponse(JobId=call.client.jobs.enqueue(**body.arguments()).id))


@router.post(f"{_JOB}/{NAMESPACE}.CancelWithChildren", status_code=204)
def cancel_with_children(call: PlainCall, key: str, body: Payload | None = None) -> Response:
    """Cancel a parent flow, and every unfinished run and job under it."""
    call.client.jobs.cancel(Key(JOBS, key).id(), children=True)
    return no_content()


@router.get(f"{_JOB}/{NAMESPACE}.ExplainJob", response_model=ExplainJobResponse)
def explain_job(call: PlainCall, key: str) -> Response:
    """Why a job is waiting."""
    found = call.client.jobs.explain(Key(JOBS, key).id())
    return call.result(ExplainJobResponse.model_validate(found, from_attributes=True))


@router.get(f"{_JOB}/data/$value")
def job_data(call: PlainCall, key: str) -> Response:
    """A job's data, whether it is in the row or in a blob."""
    return json_response(call.client.jobs.data(Key(JOBS, key).id()))


@router.get(f"{_JOB}/output/$value")
def job_output(call: PlainCall, key: str) -> Response:
    """What a job's handler returned."""
    return json_response(call.client.jobs.get(Key(JOBS, key).id()).output)


@router.get(f"{_JOB}/log/$value")
def job_log(call: PlainCall, key: str) -> Response:
    """What a job has printed, as text."""
    return response(call.client.jobs.logs(Key(JOBS, key).id()), "text/plain")


@router.get(f"{_JOB}/attachments/{{name:path}}/$value")
def job_attachment(call: PlainCall, key: str, name: str) -> Response:
    """A file that the job attached. asyncoperation_FileAttachments lists them."""
    content = call.client.jobs.attachment(Key(JOBS, key).id(), name)
    return response(content, "application/octet-stream")


def _precondition(call: Call, job: Key, in_body: str | None = None) -> datetime | None:
    """Check the request's tags, and return the time that the job must still have at its change."""
    wanted, unwanted = set(call.tags("If-Match")), set(call.tags("If-None-Match"))
    if wanted <= {"*"} and not (unwanted or in_body):
        return None
    present, modified_on = _versions(call, [job.id()])[job.id()]
    if (wanted and not wanted & present) or unwanted & present or (in_body or "*") not in present:
        raise Changed(f"Job {job.id()} is not as If-Match, If-None-Match or {_ETAG} requires.")
    return modified_on


def _popped_tag(row: dict[str, Any]) -> str | None:
    tag = checked(_ETAG, Name | None, row.pop(_ETAG, None))
    return weak(tag) if tag else None


def _versions(call: Call, ids: Collection[str]) -> dict[str, tuple[set[str], datetime]]:
    """For each job, the tags that match it now, and its `modified_on`."""
    if not ids:
        return {}
    named = Condition(JOBS.key, EXACTLY, tuple(map(UUID, ids)))
    with call.reading() as reader:
        records = reader.page(Query(JOBS, outputs_of(JOBS, ["modifiedon"]), named)).records
    found = {str(it[JOBS.key]): ({it[_ETAG], "*"}, it["modifiedon"]) for it in records}
    for job_id in set(ids) - found.keys():
        raise NotFound(f"There is no job {job_id}.")
    return found
