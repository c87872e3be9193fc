"""A refusal names the option that would settle it, as the caller's own interface spells it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# Each argument of `lists.submit`, and a format for it with a value.
ARGUMENTS = {
    "again": "again=True",
    "columns": "columns={{{!r}: {!r}}}",
    "dates": "dates={!r}",
    "decimal": "decimal={!r}",
    "encoding": "encoding={!r}",
    "ignore": "ignore=[{!r}]",
    "inputs": "inputs={{...}}",
    "sheet": "sheet={!r}",
    "timezone": "timezone={!r}",
    "totals": "totals=False",
}
_formats: ContextVar[Mapping[str, str]] = ContextVar("formats", default=ARGUMENTS)


def option(name: str, *values: str) -> str:
    return _formats.get()[name].format(*values)


@contextmanager
def options_as(formats: Mapping[str, str]) -> Iterator[None]:
    """`formats` has the keys of `ARGUMENTS`."""
    token = _formats.set(formats)
    try:
        yield
    finally:
        _formats.reset(token)
