"""From the QueryExpression that BulkDelete takes to a tree."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_snake

from runyard.query.criteria import criterion
from runyard.query.entity import Entity
from runyard.query.tree import Filter, Or, Property, all_of, check_level

# An operator may come as its number.
_NUMBERED = (
    *("Equal", "NotEqual", "GreaterThan", "LessThan", "GreaterEqual", "LessEqual", "Like"),
    *("NotLike", "In", "NotIn", "Between", "NotBetween", "Null", "NotNull", "Yesterday", "Today"),
    *("Tomorrow", "Last7Days", "Next7Days"),
)
_Nothing = Annotated[list[Any], Field(max_length=0)]
_Scalar = str | bool | int | float


class Payload(BaseModel):
    """A JSON object from a client. What is not declared is refused, bar OData's annotations."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _unannotated(cls, given: Any) -> Any:
        return unannotated(given) if isinstance(given, Mapping) else given

    def arguments(self) -> dict[str, Any]:
        """The fields that were given, as a call of the client names them."""
        return {to_snake(name): value for name, value in self if name in self.model_fields_set}


def unannotated(given: Mapping[str, Any]) -> dict[str, Any]:
    described = ("@odata.type", "@odata.context")
    return {name: value for name, value in given.items() if not name.endswith(described)}


class TypedValue(Payload):
    """`Type` is often wrong, so the column's own type decides."""

    Type: str = ""
    Value: _Scalar


class ConditionExpression(Payload):
    AttributeName: str
    Operator: str | Annotated[int, Field(ge=0, lt=len(_NUMBERED))]
    Values: list[TypedValue | _Scalar] = []
    CompareColumns: bool = False
    EntityName: None = None

    def tree(self, entity: Entity) -> Filter:
        texts = [str(it.Value if isinstance(it, TypedValue) else it) for it in self.Values]
        values = [Property(entity.resolve(it)) if self.CompareColumns else it for it in texts]
        operator = _NUMBERED[self.Operator] if isinstance(self.Operator, int) else self.Operator
        return criterion(entity, self.AttributeName, operator, values)


class FilterExpression(Payload):
    FilterOperator: Literal["And", "Or", 0, 1] = "And"
    Conditions: list[ConditionExpression] = []
    Filters: list[FilterExpression] = []
    IsQuickFindFilter: Literal[False] = False

    def tree(self, entity: Entity, level: int = 0) -> Filter | None:
        check_level(level)
        parts = [it.tree(entity) for it in self.Conditions]
        parts += filter(None, (it.tree(entity, level + 1) for it in self.Filters))
        either = self.FilterOperator in ("Or", 1)
        return Or(tuple(parts)) if either and len(parts) > 1 else all_of(*parts)


class QueryExpression(Payload):
    """Only the criteria choose rows. Joins and limits, which would too, are refused."""

    EntityName: str
    Criteria: FilterExpression | None = None
    ColumnSet: Any = None
    Distinct: bool = False
    NoLock: bool = False
    Orders: list[Any] = []
    LinkEntities: _Nothing = []
    TopCount: None = None
    PageInfo: None = None
