"""What can be stored: the limits on names, numbers and JSON, and the wording of a refusal."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime
from functools import cache
from typing import Annotated, Any

import orjson
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import ErrorDetails, to_jsonable_python

from runyard.errors import InvalidInput

MAX_NAME = 256
MAX_JSON_BYTES = 2 * 1024 * 1024
MAX_DATA_BYTES = 128 * 1024 * 1024
MAX_JSON_DEPTH = 100
MAX_MESSAGE = 10_000
# A log keeps this much of its start, and as much of its end.
KEPT_LOG_BYTES = 5 * 1024 * 1024
_TEN_YEARS = 10 * 365 * 86_400


def one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str) else () if value is None else value


# Names hold no control characters, which leaves those free to separate the parts of Redis keys.
Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00-\x1f\x7f]*$")
]
Names = Annotated[frozenset[Name], BeforeValidator(one_or_many)]


def _written_out(value: Any) -> Any:
    if isinstance(value, date) or (isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value)):
        return value
    raise ValueError("must be a time like 2030-01-31T14:05:00Z")


# Pydantic would take a number, even the text "20300131", for seconds since 1970.
NO_EPOCH = BeforeValidator(_written_out)
# Well within what every time zone can show.
Moment = Annotated[
    AwareDatetime,
    Field(ge=datetime(1000, 1, 1, tzinfo=UTC), lt=datetime(9998, 1, 1, tzinfo=UTC)),
    NO_EPOCH,
]
Seconds = Annotated[float, Field(gt=0, le=_TEN_YEARS, allow_inf_nan=False)]
Several = Annotated[int, Field(ge=1, le=10_000)]
Count = Annotated[int, Field(ge=0, lt=2**31)]

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def checked(field: str, kind: Any, value: Any) -> Any:
    """Validate one argument, or raise `InvalidInput` with its name."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise InvalidInput(f"{field}: {first_fault(error)[1]}") from None


def validated(validate: Callable[[Any], Any], arguments: Any) -> Any:
    """Validate a dict of arguments, or raise `InvalidInput` with the name of a bad one."""
    try:
        return validate(arguments)
    except ValidationError as error:
        where, problem = first_fault(error)
        raise InvalidInput(f"{where[0]}: {problem}" if where else problem) from None


def checked_rows(
    field: str, rows: Any, check: Callable[[Any], dict[str, Any]]
) -> list[dict[str, Any]]:
    """Check each row of a bulk call, and name the first bad one."""
    if isinstance(rows, Mapping | str) or not isinstance(rows, Iterable):
        raise InvalidInput(f"{field}: must be a list with one dict for each")
    good: list[dict[str, Any]] = []
    try:
        for row in rows:
            good.append(check(row))
    except InvalidInput as error:
        raise InvalidInput(f"{field}[{len(good)}]: {error}") from None
    return good


def checked_name(field: str, value: str) -> str:
    name: str = checked(field, Name, value)
    return name


def account_of(user: str | None) -> str:
    """The form in which user names are compared. Empty for no user."""
    return user.casefold() if user else ""


def first_fault(error: ValidationError) -> tuple[tuple[int | str, ...], str]:
    """Where validation failed and why, without the value, which may be a secret."""
    fault = error.errors()[0]
    return fault["loc"], problem_of(fault)


def problem_of(fault: ErrorDetails) -> str:
    plainer = {
        "string_pattern_mismatch": "must not contain NUL or another control character",
        "string_unicode": "must not contain a lone surrogate",
        "extra_forbidden": "is not expected",
        "missing": "is missing",
    }
    return plainer.get(fault["type"], fault["msg"].removeprefix("Value error, "))


def escaped(text: str, limit: int | None = None) -> str:
    """Make any text storable, keeping its start and its end if it is over the limit."""
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    if limit and len(text) > limit:
        half = (limit - 3) // 2
        return f"{text[:half]}...{text[-half:]}"
    return text


_OPTIONS = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_UNSTORABLE_TEXT = re.compile("[\0\ud800-\udfff]")


def to_json_object(field: str, value: Any, limit: int = MAX_JSON_BYTES) -> bytes:
    encoded = b"{}" if value is None else to_json(field, value, limit)
    if encoded[:1] != b"{":
        raise InvalidInput(f"{field}: must be a dict of keyword arguments")
    return encoded


def to_json(field: str, value: Any, limit: int = MAX_JSON_BYTES) -> bytes:
    """Encode inputs or an output, or raise `InvalidInput` with the place that cannot be stored."""
    try:
        encoded = orjson.dumps(value, option=_OPTIONS)
        # orjson accepts NUL, and writes NaN as null. Only a value that may hide one is walked.
        plain = (
            b"\\u0000" not in encoded
            and (len(encoded) <= 2 * MAX_JSON_DEPTH or _is_shallow(encoded))
            and (b"null" not in encoded or orjson.loads(encoded) == value)
        )
    except TypeError:
        plain = False
    if not plain:
        encoded = orjson.dumps(_storable(value, (field,)))
    if len(encoded) > limit:
        raise InvalidInput(
            f"{field}: {len(encoded):,} bytes of JSON is over the limit of {limit >> 20} MiB"
        )
    return encoded


def _is_shallow(encoded: bytes) -> bool:
    """Whether JSON is within the limit on nesting: each pass takes off its innermost level."""
    unescaped = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_AS_BRACKETS, _NOT_MARKS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_JSON_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _storable(value: Any, path: tuple[Any, ...]) -> Any:
    """Reduce a value to plain JSON types."""
    match value:
        case None | bool():
            return value
        case str() if _UNSTORABLE_TEXT.search(value):
            raise _refusal(path, "NUL and lone surrogates cannot be stored")
        case str():
            return value if type(value) is str else value.encode().decode()
        case int() if not -(2**63) <= value < 2**64:
            raise _refusal(path, "an integer past 64 bits cannot be stored; pass it as text")
        case int():
            return int(value)
        case float() if not math.isfinite(value):
            raise _refusal(path, "NaN and infinity cannot be stored")
        case float():
            return float(value)
        case datetime() if value.utcoffset() is None:
            raise _refusal(path, "a time with no zone cannot be stored")
        case Mapping() | list() | tuple() | set() | frozenset() if len(path) > MAX_JSON_DEPTH:
            raise _refusal(path[:1], f"is nested more than {MAX_JSON_DEPTH} deep")
        case Mapping():
            return _storable_object(value.items(), path)
        case set() | frozenset():  # In an order that every process agrees on.
            return sorted((_storable(item, (*path, "*")) for item in value), key=repr)
        case list() | tuple():
            return [_storable(item, (*path, index)) for index, item in enumerate(value)]
    try:
        if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
            simpler = _adapter(type(value)).dump_python(value, by_alias=True)
        else:
            simpler = to_jsonable_python(value)
    except Exception:
        raise _refusal(path, f"this {type(value).__name__} cannot be stored as JSON") from None
    return _storable(simpler, path)


def _storable_object(items: Iterable[tuple[Any, Any]], path: tuple[Any, ...]) -> dict[str, Any]:
    result = {}
    for key, item in items:
        name = _storable(key, path)
        name = name if isinstance(name, str) else orjson.dumps(name).decode()
        if name in result:
            raise _refusal(path, f"two keys are both {name!r} in JSON")
        result[name] = _storable(item, (*path, name))
    return result


def _refusal(path: tuple[Any, ...], problem: str) -> InvalidInput:
    return InvalidInput(f"{escaped('.'.join(map(str, path)), MAX_NAME)}: {problem}")
