"""From a flow's JSON Schema to the fields of a form, and from their text to its inputs."""

import json
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any

from pydantic import FiniteFloat

from runyard.errors import InvalidInput
from runyard.values import checked
from runyard_web.console.visit import Visit

type Schema = dict[str, Any]
_BY_FORMAT = {"date": "date", "date-time": "datetime-local", "time": "time"}
_PARSED: dict[str, Any] = {"integer": int, "number": FiniteFloat, "decimal": Decimal, "date": date}


@dataclass(frozen=True)
class Field:
    name: str
    # "text", "choice", "json", one of `_PARSED`, or an HTML input's type
    kind: str
    schema: Schema
    required: bool
    nullable: bool
    # Label -> value
    choices: dict[str, Any]
    # What the field starts with
    text: str = ""

    @property
    def key(self) -> str:
        return f"input.{self.name}"


def fields_of(schema: Schema | None) -> list[Field]:
    schema = schema or {}
    return [
        _field(name, declared, schema) for name, declared in schema.get("properties", {}).items()
    ]


def takes_others(schema: Schema | None) -> bool:
    return schema is None or bool(schema.get("additionalProperties"))


def read_inputs(visit: Visit, schema: Schema | None) -> dict[str, Any]:
    """A field that is left empty takes the flow's default."""
    inputs = json_object(visit, "inputs")
    for field in fields_of(schema):
        if visit.text(field.key) or (field.required and field.name not in inputs):
            inputs[field.name] = _value(visit, field)
    return inputs


def fields_holding(schema: Schema | None, inputs: dict[str, Any]) -> list[Field]:
    return [_holding(it, inputs[it.name]) if it.name in inputs else it for it in fields_of(schema)]


def others_text(schema: Schema | None, inputs: dict[str, Any]) -> str:
    """The inputs that have no field of their own."""
    named = {it.name for it in fields_of(schema)}
    others = {name: value for name, value in inputs.items() if name not in named}
    return _json_text(others) if others else ""


def read_corrections(visit: Visit, schema: Schema | None, old: dict[str, Any]) -> dict[str, Any]:
    """Only what was changed in the fields, so that the rest keep their exact values."""
    others = json_object(visit, "inputs").items()
    changed = {name: it for name, it in others if name not in old or old[name] != it}
    for field in fields_holding(schema, old):
        if visit.text(field.key).replace("\r\n", "\n") != field.text:
            changed[field.name] = _value(visit, field)
    return changed


def json_object(visit: Visit, name: str) -> dict[str, Any]:
    found = _json(name, visit.text(name).strip() or "{}")
    if not isinstance(found, dict):
        raise InvalidInput(f'{name}: must be a JSON object, such as {{"month": "2027-01"}}')
    return found


def _field(name: str, declared: Schema, root: Schema) -> Field:
    options = [_resolved(it, root) for it in declared.get("anyOf", [declared])]
    kept = [it for it in options if it.get("type") != "null"]
    schema = (kept[0] if len(kept) == 1 else {}) | declared
    types = sorted(str(it.get("type")) for it in kept)
    choices = {str(it): it for it in schema.get("enum", ())}
    if types == ["boolean"]:
        choices = {"Yes": True, "No": False}
    match types:
        case _ if choices:
            kind = "choice"
        case ["string"]:
            kind = _BY_FORMAT.get(schema.get("format", ""), "text")
        case ["integer" | "number" as numeric]:
            kind = numeric
        case ["number", "string"]:
            kind = "decimal"
        case ["None"]:
            kind = "text"
        case _:
            kind = "json"
    required = name in root.get("required", ())
    text = _label(choices, schema.get("default"))
    return Field(name, kind, schema, required, len(kept) < len(options), choices, text)


def _label(choices: dict[str, Any], value: Any) -> str:
    return next((label for label, it in choices.items() if it == value), "")


def _holding(field: Field, value: Any) -> Field:
    if field.kind == "choice":
        return replace(field, text=_label(field.choices, value))
    if value is None:
        return replace(field, text="")
    # A field of one line would drop line breaks, and an empty one means the default.
    one_line = isinstance(value, str | int | float) and str(value).isprintable() and value != ""
    if one_line and field.kind != "json":
        return replace(field, text=str(value))
    return replace(field, kind="json", text=_json_text(value))


def _resolved(schema: Schema, root: Schema) -> Schema:
    named: Schema = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
    return named


def _value(visit: Visit, field: Field) -> Any:
    if visit.text(field.key):
        try:
            return _read(visit, field)
        except InvalidInput as error:
            raise InvalidInput(str(error).removeprefix("input.")) from None
    if not (field.nullable or "default" in field.schema):
        # A retry can change an input, and cannot take it away.
        why = "is missing" if field.required else "had a value, so it cannot be left empty"
        raise InvalidInput(f"{field.name}: {why}")
    return field.schema.get("default")


def _read(visit: Visit, field: Field) -> Any:
    text = visit.text(field.key)
    match field.kind:
        case "choice" if text in field.choices:
            return field.choices[text]
        case "choice":
            raise InvalidInput(f"{field.name}: must be one of {', '.join(field.choices)}")
        case "json":
            return _json(field.name, text)
        case "datetime-local":
            return visit.moment(field.key)
    return checked(field.name, _PARSED[field.kind], text) if field.kind in _PARSED else text


def _json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name}: is not JSON: {error}") from None
