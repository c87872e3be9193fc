"""`Client.flows`: the flows that agents have registered."""

import builtins
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import ColumnElement, select

from runyard.access.policy import Policy
from runyard.caller import Caller
from runyard.errors import NotFound, missing
from runyard.stores.connect import Stores
from runyard.stores.tables import flow, flow_schema
from runyard.values import Name, checked, checked_name


class FlowInfo(BaseModel, frozen=True):
    """`inputs_schema` is JSON Schema."""

    id: UUID
    name: str
    inputs_schema: dict[str, Any] | None
    created_on: datetime


class Flows:
    def __init__(self, stores: Stores, caller: Caller) -> None:
        self._stores = stores
        self._policy = Policy(stores, caller)

    def get(self, name: str, target: str | None = None) -> FlowInfo:
        """With its inputs as the target's agents have them, or else as the latest agent does."""
        target = checked("target", Name | None, target)
        for found in self._where(target, flow.c.name == checked_name("flow", name)):
            return found
        raise self.unknown(name)

    def unknown(self, name: str) -> NotFound:
        known = self._stores.postgres.rows(select(flow.c.name).where(self._policy.visible(flow)))
        advice = "No agent has registered it. Start one that does, or submit without the check."
        return missing("flow", name, (row.name for row in known), advice)

    def _where(
        self, target: str | None, *conditions: ColumnElement[bool]
    ) -> builtins.list[FlowInfo]:
        declared = flow_schema.c
        schema = select(declared.inputs).where(declared.flow == flow.c.name).limit(1)
        best = schema.order_by(declared.group_name != (target or ""), declared.declared_on.desc())
        flows = select(flow, best.scalar_subquery().label("inputs_schema")).order_by(flow.c.name)
        rows = self._stores.postgres.rows(flows.where(self._policy.visible(flow), *conditions))
        return [FlowInfo.model_validate(row._asdict()) for row in rows]

    def list(self) -> builtins.list[FlowInfo]:
        return self._where(None)
