"""Submitting runs, steering them, and reading what they leave."""

import json
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from runyard.errors import InvalidInput
from runyard.jobs.entities import FLOWS, RUNS
from runyard.query.expression import Payload
from runyard.runs.callbacks import submit_with_callback
from runyard.runs.explain import Reason
from runyard.runs.models import Mode, Priority, Run, State
from runyard_web.api.answers import NAMESPACE, Time, json_response, no_content, response
from runyard_web.api.call import Call, Key, PlainCall

router = APIRouter(tags=["Runs"])

_RUN = "/flowsessions({key})"
_ON_RUN = f"{_RUN}/{NAMESPACE}"
_FLOW = "/workflows({key:path})"


class RunDesktopFlow(Payload):
    runMode: Mode
    connectionName: str
    connectionType: Literal[1, 2] = 1
    runPriority: Priority | None = None
    timeout: float | None = None
    inputs: Annotated[str | None, Field(description="A JSON object, as text.")] = None
    callbackUrl: str | None = None


class RunRequest(Payload):
    flow: str
    target: str
    inputs: dict[str, Any] | None = None
    runAs: str | None = None
    mode: Mode = Mode.UNATTENDED
    priority: Priority = Priority.NORMAL
    requires: tuple[str, ...] = ()
    timeout: float | None = None
    key: str | None = None
    batch: str | None = None
    check: bool = True


class SubmitRun(RunRequest):
    callbackUrl: str | None = None


class SubmitRuns(Payload):
    runs: list[RunRequest]


class SetPriority(Payload):
    priority: Priority


class RetryRun(Payload):
    inputs: dict[str, Any] | None = None
    includeUnknown: bool = False


class RunDesktopFlowResponse(BaseModel):
    flowsessionId: UUID


class SubmitRunResponse(BaseModel):
    flowsessionId: UUID


class SubmitRunsResponse(BaseModel):
    flowsessionIds: list[UUID]


class MachineVerdict(BaseModel):
    machine: str
    obstacle: Reason | None


class ExplainRunResponse(BaseModel):
    position: int | None
    reason: Reason
    message: str
    machines: list[MachineVerdict]


class RunEvent(BaseModel, from_attributes=True):
    at: Time
    event: str
    actor: str
    attempt: int | None
    detail: str


class RetrieveHistoryResponse(BaseModel):
    events: list[RunEvent]


@router.post(f"{_FLOW}/{NAMESPACE}.RunDesktopFlow", response_model=RunDesktopFlowResponse)
def run_desktop_flow(call: PlainCall, key: str, body: RunDesktopFlow) -> Response:
    """Queue a run of the flow, for the connection's target and under its user."""
    flow = call.name_of(FLOWS, key)
    connection = call.client.access.get_connection(body.connectionName)
    try:
        inputs = json.loads(body.inputs or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"inputs: is not JSON: {error}") from None
    arguments = {
        "flow": flow,
        "inputs": inputs,
        "target": connection.target,
        "run_as": connection.run_as,
        "mode": body.runMode,
        "priority": body.runPriority or Priority.NORMAL,
        "timeout": body.timeout,
    }
    run = _submit(call, arguments, body.callbackUrl)
    return call.result(RunDesktopFlowResponse(flowsessionId=run.id))


@router.post("/SubmitRun", response_model=SubmitRunResponse)
def submit_run(call: PlainCall, body: SubmitRun) -> Response:
    """Queue a run. Repeated with the same flow and key, it returns the first."""
    arguments = body.arguments()
    url = arguments.pop("callback_url", None)
    return call.result(SubmitRunResponse(flowsessionId=_submit(call, arguments, url).id))


@router.post("/SubmitRuns", response_model=SubmitRunsResponse)
def submit_runs(call: PlainCall, body: SubmitRuns) -> Response:
    """Queue runs in this order, all or none."""
    runs = call.client.runs.submit_many([it.arguments() for it in body.runs])
    return call.result(SubmitRunsResponse(flowsessionIds=[run.id for run in runs]))


@router.post(f"{_ON_RUN}.CancelDesktopFlowRun", status_code=204)
def cancel_desktop_flow_run(call: PlainCall, key: str, body: Payload | None = None) -> Response:
    """End a queued run now, or tell a running one to stop."""
    call.client.runs.cancel(_id(key))
    return no_content()


@router.post(f"{_ON_RUN}.SetPriority", status_code=204)
def set_priority(call: PlainCall, key: str, body: SetPriority) -> Response:
    """Change a queued run's priority."""
    call.client.runs.set_priority(_id(key), body.priority)
    return no_content()


@router.post(f"{_ON_RUN}.MoveToTop", status_code=204)
def move_to_top(call: PlainCall, key: str, body: Payload | None = None) -> Response:
    """Put a queued run first in its queue."""
    call.client.runs.move_to_top(_id(key))
    return no_content()


@router.post(f"{_ON_RUN}.UndoMoveToTop", status_code=204)
def undo_move_to_top(call: PlainCall, key: str, body: Payload | None = None) -> Response:
    """Give a run back the place that its priority and its time give it."""
    call.client.runs.undo_move_to_top(_id(key))
    return no_content()


@router.post(f"{_ON_RUN}.CancelParent", status_code=204)
def cancel_parent(call: PlainCall, key: str, body: Payload | None = None) -> Response:
    """Cancel the run's parent flow, and every unfinished run and job under that."""
    call.client.runs.cancel_parent(_id(key))
    return no_content()


@router.post(f"{_ON_RUN}.RetryRun", response_model=SubmitRunResponse)
def retry_run(call: PlainCall, key: str, body: RetryRun | None = None) -> Response:
    """Queue a new run in place of one that did not succeed, with other inputs if given."""
    run = call.client.runs.retry(_id(key), **(body or RetryRun()).arguments())
    return call.result(SubmitRunResponse(flowsessionId=run.id))


@router.get(f"{_ON_RUN}.ExplainRun", response_model=ExplainRunResponse)
def explain_run(call: PlainCall, key: str) -> Response:
    """Why a run is waiting, and what keeps each machine from taking it."""
    found = call.client.runs.explain(_id(key))
    machines = [{"machine": name, "obstacle": it} for name, it in found.machines.items()]
    return call.result(ExplainRunResponse.model_validate(dict(found, machines=machines)))


@router.get(f"{_ON_RUN}.RetrieveHistory", response_model=RetrieveHistoryResponse)
def retrieve_history(call: PlainCall, key: str) -> Response:
    """What has happened to a run, by whom and when."""
    events = [RunEvent.model_validate(it) for it in call.client.runs.history(_id(key))]
    return call.result(RetrieveHistoryResponse(events=events))


@router.get(f"{_RUN}/inputs/$value")
def run_inputs(call: PlainCall, key: str) -> Response:
    """A run's inputs."""
    return json_response(call.client.runs.get(_id(key)).inputs)


@router.get(f"{_RUN}/outputs/$value")
def run_outputs(call: PlainCall, key: str) -> Response:
    """What the flow returned, or {} for nothing. Until the run has succeeded, 204."""
    run = call.client.runs.get(_id(key))
    if run.state != State.SUCCEEDED:
        return no_content()
    return json_response({} if run.output is None else run.output)


@router.get(f"{_RUN}/log/$value")
def run_log(call: PlainCall, key: str) -> Response:
    """What a run has printed, as text."""
    return response(call.client.runs.logs(_id(key)), "text/plain")


@router.get(f"{_RUN}/attachments/{{name:path}}/$value")
def run_attachment(call: PlainCall, key: str, name: str) -> Response:
    """A file that the run attached. flowsession_FileAttachments lists them."""
    return response(call.client.runs.attachment(_id(key), name), "application/octet-stream")


@router.get(f"{_FLOW}/inputs/$value")
def flow_inputs(call: PlainCall, key: str) -> Response:
    """The JSON Schema of a flow's inputs."""
    schema = call.client.flows.get(call.name_of(FLOWS, key)).inputs_schema
    return json_response({"schema": schema or {"type": "object", "properties": {}}})


@router.get(f"{_FLOW}/outputs/$value")
def flow_outputs(call: PlainCall, key: str) -> Response:
    """A schema with no properties, since flows do not declare their outputs."""
    call.name_of(FLOWS, key)
    return json_response({"schema": {"type": "object", "properties": {}}})


def _id(key: str) -> str:
    return Key(RUNS, key).id()


def _submit(call: Call, arguments: dict[str, Any], url: str | None) -> Run:
    if url:
        return submit_with_callback(call.client, url, arguments)
    return call.client.runs.submit(**arguments)
