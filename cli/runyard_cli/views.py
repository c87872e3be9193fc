"""Results as tables for people, or as JSON for scripts."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

import orjson
from pydantic import BaseModel
from pydantic_core import to_json
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.console import Group as Stacked
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text
lazy from rich.table import Table

from runyard import (
    Explanation,
    Forecast,
    Group,
    Job,
    JobExplanation,
    Machine,
    QueueEntry,
    Run,
    Schedule,
)
from runyard.jobs.codes import OPERATION_TYPES, JobError, StateCode, StatusCode
from runyard_cli.text import printable

_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "next_to_run": "yellow"}


def console() -> Console:
    return Console(width=_width())


def _width() -> int:
    """Lines that go to a file or a pipe are not wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000


def show(result: BaseModel | Sequence[BaseModel], as_json: bool, empty: str = "None.") -> None:
    if as_json:
        print(to_json(result, indent=2).decode())
    else:
        show_view(view_of(result, empty))


def show_view(view: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(view, crop=False)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def view_of(result: BaseModel | Sequence[BaseModel], empty: str = "None.") -> RenderableType:
    if isinstance(result, Explanation):
        return _explanation(result)
    if isinstance(result, Forecast):
        return Text(printable(f"{_text(result.at) or 'Unknown'}. {result.message}"))
    if isinstance(result, JobExplanation):
        return Text(printable(f"{result.message} ({result.reason})"))
    if isinstance(result, BaseModel):
        fields = [(name, value) for name, value in result if value not in (None, (), {})]
        return table([{"field": name, "value": value} for name, value in fields], header=False)
    return table([_row(item) for item in result]) if result else Text(empty)


def table(rows: Sequence[Mapping[str, Any]], header: bool = True) -> RenderableType:
    used = [name for name in rows[0] if any(row[name] not in (None, "", (), {}) for row in rows)]
    headings = [(name.upper(), "bold") for name in used]
    cells = [[_cell(name, row[name]) for name in used] for row in rows]
    if aligned := _aligned([headings] * header + cells):
        return aligned
    view = Table(box=None, pad_edge=False, show_header=header, header_style="bold")
    for name in used:
        view.add_column(name.upper(), overflow="fold", no_wrap=name == "id")
    for line in cells:
        view.add_row(*(Text(*cell) for cell in line))
    return view


def _aligned(lines: list[list[tuple[str, str]]]) -> Segments | None:
    """None if a cell has to be folded. Rich's tables can do that, at 0.5 ms for each row."""
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    plain = all(text.isprintable() for line in lines for text, _ in line)
    if not plain or sum(widths) + 2 * (len(widths) - 1) > _width():
        return None
    segments = []
    for line in lines:
        for (text, style), width in zip(line, widths, strict=True):
            gap = " " * (width + 2 - cell_len(text))
            segments += [Segment(text, Style.parse(style) if style else None), Segment(gap)]
        segments[-1] = Segment.line()
    return Segments(segments)


def show_counts(rows: list[dict[str, Any]]) -> None:
    """The rows of a diagnostic query, with labels for its codes."""
    labelled: dict[str, Any] = {
        "state_code": StateCode,
        "status_code": StatusCode,
        "operation_type": lambda code: f"{OPERATION_TYPES.get(code, 'Custom')} ({code})",
    }
    shown = [
        {
            name.replace("_", " "): labelled[name](it) if name in labelled else it
            for name, it in row.items()
        }
        for row in rows
    ]
    show_view(table(shown) if shown else Text("No such jobs."))


def show_queue(entries: Sequence[QueueEntry], starts: Mapping[UUID, datetime]) -> None:
    show_view(table([_row(it) | {"likely start": starts.get(it.run.id)} for it in entries]))


def short(id: UUID) -> str:
    """The end of an id, since ids that were made together start alike."""
    return id.hex[-8:]


def _cell(column: str, value: Any) -> tuple[str, str]:
    style = _COLOURS.get(value, "") if column in ("state", "status") else ""
    return printable(_text(value)), style


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case StateCode() | StatusCode() | JobError():
            return f"{value.label} ({value})"
        case float():
            return f"{value:g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case tuple():
            return ", ".join(map(_text, value))
        case dict() | list() | BaseModel():
            return orjson.dumps(value, BaseModel.model_dump, orjson.OPT_NON_STR_KEYS).decode()
    return str(value)


def _row(item: BaseModel | str) -> dict[str, Any]:
    match item:
        case QueueEntry(run=run):
            priority = f"{run.priority}, moved" if run.moved_to_top else run.priority
            head = {"#": item.position, "status": item.status, "id": short(run.id)}
            return head | picked(run, "flow mode run_as machine") | {"priority": priority}
        case Run():
            fields = "flow target state error_code run_as machine enqueued_on"
            return {"id": short(item.id)} | picked(item, fields)
        case Job():
            fields = "name status_code created_on postpone_until dependency_token friendly_message"
            return {"id": short(item.id)} | picked(item, fields)
        case Schedule():
            what = f"flow {item.run['flow']}" if item.run else f"job {item.job}"
            rule = picked(item, "recurrence timezone paused")
            return {"name": item.name, "starts": what} | rule | {"next": item.next_times[:1]}
        case Machine():
            head = {"name": item.name, "group": item.group, "status": item.status}
            return head | picked(
                item, "slots running labels signed_in app_version maintenance_reason"
            )
        case Group():
            extended = "on" if item.extended_active else "off"
            return {
                "name": item.name,
                "machines": len(item.machines),
                "extended": extended if item.extended is not None else f"auto ({extended})",
            } | picked(item, "queue_timeout maintenance")
        case str():
            return {"name": item}
    return {name.replace("_", " "): value for name, value in item if name != "business_unit_id"}


def picked(item: BaseModel, fields: str) -> dict[str, Any]:
    return {name.replace("_", " "): getattr(item, name) for name in fields.split()}


def _explanation(why: Explanation) -> RenderableType:
    place = f"Position {why.position}. " if why.position else ""
    parts: list[RenderableType] = [Text(printable(f"{place}{why.message} ({why.reason})"))]
    if rows := [
        {"machine": name, "verdict": it or "candidate"} for name, it in why.machines.items()
    ]:
        parts.append(table(rows))
    return Stacked(*parts)
