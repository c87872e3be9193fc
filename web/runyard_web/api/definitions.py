"""The entity definitions that clients look up first.

They are tables of constants, so that the query options work on them as on any other.
"""

from collections.abc import Iterator
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

from sqlalchemy import ARRAY, Boolean, Text, Uuid, cast, column, select, values
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.types import TypeEngine

from runyard.jobs.entities import ENTITIES, JOBS
from runyard.query.entity import Entity, Link, attribute_name, relate
from runyard.query.kinds import Kind, kind_of

_ATTRIBUTE_TYPES = {
    Kind.TEXT: "String",
    Kind.INTEGER: "Integer",
    Kind.FLOAT: "Double",
    Kind.BOOLEAN: "Boolean",
    Kind.TIME: "DateTime",
    Kind.GUID: "Uniqueidentifier",
}
_SQL_TYPES: dict[type, TypeEngine[Any]] = {
    UUID: Uuid(),
    bool: Boolean(),
    list: JSONB(),
    tuple: ARRAY(Text),
}
_WRITABLE = ("statecode", "statuscode", "postponeuntil")

type Row = dict[str, Any]


def _id(*names: str) -> UUID:
    return uuid5(NAMESPACE_OID, ".".join(("runyard.definition", *names)))


def _table(name: str, title: str, rows: list[Row]) -> Entity:
    columns = [column(key, _SQL_TYPES.get(type(value), Text())) for key, value in rows[0].items()]
    given = values(*columns, name="given").data([tuple(row.values()) for row in rows])
    table = select(*(cast(it, it.type).label(it.name) for it in given.c)).subquery()
    return Entity(
        name, dict(zip(rows[0], table.c, strict=True)), title, unique_titles=True, public=True
    )


def _attribute(entity: Entity, name: str) -> Row:
    return {
        "MetadataId": _id(entity.name, name),
        "LogicalName": attribute_name(name),
        "SchemaName": attribute_name(name),
        "EntityLogicalName": entity.name,
        "AttributeType": _attribute_type(entity, name),
        "IsPrimaryId": name == entity.key,
        "IsPrimaryName": name == entity.title,
        "IsValidForUpdate": entity is JOBS and name in _WRITABLE,
    }


def _attribute_type(entity: Entity, name: str) -> str:
    if name in entity.labels:
        return {"statecode": "State", "statuscode": "Status"}.get(name, "Picklist")
    if name != attribute_name(name):
        return "Lookup"
    try:
        return _ATTRIBUTE_TYPES[kind_of(entity.column(name))]
    except ValueError:
        return "Virtual"


def _option_set(entity: Entity, name: str) -> Row:
    labels = {it: {"Label": text, "LanguageCode": 1033} for it, text in entity.labels[name].items()}
    options = [
        {"Value": value, "Label": {"LocalizedLabels": [label], "UserLocalizedLabel": label}}
        for value, label in labels.items()
    ]
    return {
        "MetadataId": _id(entity.name, name),
        "Name": f"{entity.name}_{name}",
        "Options": options,
    }


def _relationships() -> Iterator[Row]:
    for entity in ENTITIES.values():
        for link in (it for it in entity.links.values() if not it.many):
            ways_back = (it for it in link.target.links.values() if it.many and it.target is entity)
            back = next((it.name for it in ways_back if it.there == link.here), None)
            yield {
                "MetadataId": _id(entity.name, link.name, "relationship"),
                "SchemaName": f"{entity.name}_{link.name}",
                "ReferencingEntity": entity.name,
                "ReferencingAttribute": attribute_name(link.lookup or link.here),
                "ReferencingEntityNavigationPropertyName": link.name,
                "ReferencedEntity": link.target.name,
                "ReferencedAttribute": link.target.key,
                "ReferencedEntityNavigationPropertyName": back,
            }


_CHOICES = [(entity, name) for entity in ENTITIES.values() for name in entity.labels]
_ENTITIES = _table(
    "EntityDefinition",
    "LogicalName",
    [
        {
            "MetadataId": _id(name),
            "LogicalName": name,
            "SchemaName": name,
            "EntitySetName": entity.set_name,
            "PrimaryIdAttribute": entity.key,
            "PrimaryNameAttribute": entity.title,
            "PrimaryImageAttribute": None,
            "IsCustomEntity": False,
            "IsPrivate": False,
        }
        for name, entity in ENTITIES.items()
    ],
)
_ATTRIBUTES = _table(
    "Attribute",
    "LogicalName",
    [_attribute(it, name) for it in ENTITIES.values() for name in it.names],
)
# With states and statuses, so that Microsoft's SDK takes their labels in an update.
_PICKLISTS = _table("Picklist", "LogicalName", [_attribute(*it) for it in _CHOICES])
_OPTION_SETS = _table("OptionSet", "Name", [_option_set(*it) for it in _CHOICES])
_RELATIONSHIPS = _table("RelationshipDefinition", "SchemaName", list(_relationships()))
_KEYS = _table(
    "Key",
    "SchemaName",
    [
        {
            "MetadataId": _id(name, "key"),
            "SchemaName": f"{name}_{entity.title}",
            "EntityLogicalName": name,
            "KeyAttributes": (entity.title,),
        }
        for name, entity in ENTITIES.items()
        if entity.unique_titles
    ],
)
_MESSAGES = _table("sdkmessage", "name", [{"sdkmessageid": _id("many"), "name": "UpdateMultiple"}])
_MESSAGE_FILTERS = _table(
    "sdkmessagefilter",
    "primaryobjecttypecode",
    [
        {
            "sdkmessagefilterid": _id(JOBS.name, "many"),
            "_sdkmessageid_value": _id("many"),
            "primaryobjecttypecode": JOBS.name,
        }
    ],
)

for _name, _target, _there in (
    ("Attributes", _ATTRIBUTES, "EntityLogicalName"),
    ("Picklists", _PICKLISTS, "EntityLogicalName"),
    ("Keys", _KEYS, "EntityLogicalName"),
    ("ManyToOneRelationships", _RELATIONSHIPS, "ReferencingEntity"),
    ("OneToManyRelationships", _RELATIONSHIPS, "ReferencedEntity"),
):
    _ENTITIES.links[_name] = Link(_name, _target, "LogicalName", _there, many=True)
_PICKLISTS.links["OptionSet"] = Link("OptionSet", _OPTION_SETS, "MetadataId", "MetadataId")
relate(_MESSAGE_FILTERS, "sdkmessageid", _MESSAGES, "_sdkmessageid_value")

DEFINITIONS = (_ENTITIES, _RELATIONSHIPS, _MESSAGES, _MESSAGE_FILTERS)
