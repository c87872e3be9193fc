"""`$metadata`. Its operations are read from the OpenAPI document, so the two cannot differ."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from sqlalchemy import ARRAY, BigInteger, ColumnElement

from runyard.jobs.entities import ENTITIES
from runyard.query.entity import Entity
from runyard.query.kinds import Kind, kind_of
from runyard_web.api.answers import NAMESPACE

type Schema = dict[str, Any]

_OASIS = "http://docs.oasis-open.org/odata/ns"
_OPERATION = re.compile(
    rf"/(?:(?P<set>\w+)(?P<one>\(\{{key}}\))?/{NAMESPACE}\.)?(?P<name>[A-Z]\w+)(?:\((?P<takes>\w+)=.*)?"
)
# A type with no declared properties, for any JSON object.
_OPEN = "mscrm.expando"
_BY_KIND = {
    Kind.TEXT: "Edm.String",
    Kind.INTEGER: "Edm.Int32",
    Kind.FLOAT: "Edm.Double",
    Kind.BOOLEAN: "Edm.Boolean",
    Kind.TIME: "Edm.DateTimeOffset",
    Kind.GUID: "Edm.Guid",
}
_KINDS = {
    "integer": Kind.INTEGER,
    "number": Kind.FLOAT,
    "boolean": Kind.BOOLEAN,
    "date-time": Kind.TIME,
    "uuid": Kind.GUID,
}


def csdl(openapi: Schema) -> bytes:
    root = Element("edmx:Edmx", {"Version": "4.0", "xmlns:edmx": f"{_OASIS}/edmx"})
    services = SubElement(root, "edmx:DataServices")
    schema = SubElement(
        services, "Schema", xmlns=f"{_OASIS}/edm", Namespace=NAMESPACE, Alias="mscrm"
    )
    container, models = Element("EntityContainer", Name="System"), openapi["components"]["schemas"]
    for entity in ENTITIES.values():
        schema.append(_entity_type(entity))
        its_set = SubElement(
            container, "EntitySet", Name=entity.set_name, EntityType=f"mscrm.{entity.name}"
        )
        for link in entity.links.values():
            SubElement(
                its_set, "NavigationPropertyBinding", Path=link.name, Target=link.target.set_name
            )

    operations = list(_operations(openapi, models))
    names = {it.attrib["Name"] for it in operations}
    for operation in operations:
        schema.append(operation)
        if "IsBound" not in operation.attrib:
            kind, name = operation.tag, operation.attrib["Name"]
            SubElement(container, f"{kind}Import", {"Name": name, kind: f"mscrm.{name}"})
    SubElement(schema, "ComplexType", Name="expando", OpenType="true")
    for name, model in models.items():
        if model.get("properties") and name not in names:
            SubElement(schema, "ComplexType", Name=name).extend(_members("Property", model, models))
    schema.append(container)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document


def _entity_type(entity: Entity) -> Element:
    element = Element("EntityType", Name=entity.name)
    SubElement(SubElement(element, "Key"), "PropertyRef", Name=entity.key)
    for name in entity.names:
        needed = {"Nullable": "false"} if name == entity.key else {}
        SubElement(element, "Property", needed, Name=name, Type=_column_type(entity.column(name)))
    for link in entity.links.values():
        kind = _collection(f"mscrm.{link.target.name}", link.many)
        SubElement(element, "NavigationProperty", Name=link.name, Type=kind)
    return element


def _column_type(column: ColumnElement[Any]) -> str:
    if isinstance(column.type, ARRAY):
        return _collection(_BY_KIND[Kind.TEXT])
    try:
        return "Edm.Int64" if isinstance(column.type, BigInteger) else _BY_KIND[kind_of(column)]
    except ValueError:
        return _OPEN


def _operations(openapi: Schema, models: Schema) -> Iterator[Element]:
    for path, methods in openapi["paths"].items():
        if not (found := _OPERATION.fullmatch(path)):
            continue
        [(method, operation)] = methods.items()
        element = Element("Function" if method == "get" else "Action", Name=found["name"])
        if found["set"]:
            element.set("IsBound", "true")
            kind = _collection(f"mscrm.{found['set'][:-1]}", not found["one"])
            SubElement(element, "Parameter", Name="entity", Type=kind, Nullable="false")
        if found["takes"]:
            SubElement(element, "Parameter", Name=found["takes"], Type="Edm.String")
        if body := _content(operation.get("requestBody")):
            element.extend(_members("Parameter", models[_model_name(body)], models))
        if result := _content(operation["responses"].get("200")):
            SubElement(element, "ReturnType", Type=_type(result, models))
        yield element


def _members(tag: str, model: Schema, models: Schema) -> list[Element]:
    members = model.get("properties", {}).items()
    return [Element(tag, Name=name, Type=_type(schema, models)) for name, schema in members]


def _type(schema: Schema, models: Schema) -> str:
    schema = _first(schema)
    if "$ref" in schema:
        name = _model_name(schema)
        return _BY_KIND[Kind.TEXT] if "enum" in models[name] else f"mscrm.{name}"
    match schema.get("format") or schema.get("type", "object"):
        case "array":
            return _collection(_type(schema["items"], models))
        case "object":
            return _OPEN
        case other:
            return _BY_KIND[_KINDS.get(other, Kind.TEXT)]


def _content(part: Schema | None) -> Schema | None:
    return _first(part["content"]["application/json"]["schema"]) if part else None


def _first(schema: Schema) -> Schema:
    """Of a union, such as with null."""
    first: Schema = schema.get("anyOf", [schema])[0]
    return first


def _model_name(schema: Schema) -> str:
    return str(schema["$ref"]).rpartition("/")[2]


def _collection(kind: str, many: bool = True) -> str:
    return f"Collection({kind})" if many else kind
