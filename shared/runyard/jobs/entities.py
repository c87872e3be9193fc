"""The names by which a filter knows the columns of jobs and of runs."""

from sqlalchemy import case

from runyard.jobs.models import Job
from runyard.query.entity import Entity
from runyard.stores.job_tables import job
from runyard.stores.tables import run

_LOOKUPS = {
    *("owner_id", "owning_user", "owning_team", "owning_business_unit", "owning_extension_id"),
    *("created_by", "modified_by", "regarding_object_id"),
}
JOBS = Entity(
    "asyncoperation",
    {"id": job.c.id}
    | {
        f"_{it.name}_value" if it.key in _LOOKUPS else it.name: it
        for it in job.c
        if it.key in Job.model_fields and it.key not in ("data", "output")
    },
)

_FLOW_SESSION_STATUS = {"running": 2, "queued": 3, "succeeded": 4, "canceled": 7, "failed": 8}
_RUN_COLUMNS = (
    *("id", "flow", "target", "state", "mode", "priority", "run_as", "machine", "batch", "key"),
    *("owner", "attempt", "parent_id", "error_code", "enqueued_on", "started_on", "completed_on"),
)
RUNS = Entity(
    "flowsession",
    {name.replace("_", ""): run.c[name] for name in _RUN_COLUMNS}
    | {
        "flowsessionid": run.c.id,
        "createdon": run.c.enqueued_on,
        "statuscode": case(_FLOW_SESSION_STATUS, value=run.c.state),
    },
)
