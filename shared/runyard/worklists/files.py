"""Reads a file as a table: CSV and JSON Lines here, and workbooks in `workbook`."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

from runyard.errors import InvalidInput
from runyard.worklists.advice import option
from runyard.worklists.cells import BadValue, Row, Table, folded, parsed_json, trimmed
from runyard.worklists.columns import HEADER_WITHIN, Columns
from runyard.worklists.models import Reading
lazy from runyard.worklists.workbook import read_workbook

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)


def read_table(content: bytes, name: str, columns: Columns, reading: Reading) -> Table:
    match PurePath(name).suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return _delimited(_decoded(content, reading.encoding), columns)
        case ".jsonl" | ".ndjson":
            return _json_lines(_decoded(content, reading.encoding), columns)
        case ".xlsx" | ".xlsm":
            return read_workbook(content, columns, reading.sheet)
    raise InvalidInput("this kind of file cannot be read. Save it as .csv, .xlsx or .jsonl.")


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError:
        raise InvalidInput(f"encoding: there is no text encoding {encoding!r}") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidInput(
            f"line {line} is not {encoding.removesuffix('-sig')} text. Save the file as CSV UTF-8, "
            f"or name its encoding, such as {option('encoding', 'cp1252')} "
            f"or {option('encoding', 'utf-16')}."
        ) from None


def _delimited(text: str, columns: Columns) -> Table:
    if declared := _DECLARED.match(text):  # A spreadsheet hides this line, so it has no number.
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda it: _fit(text, it, columns))
    table = columns.table(list(_records(text, delimiter, strict=True)))
    # A stray delimiter shifts the cells after it, even if all that it pushes out is an empty one.
    width = max(len(table.header.cells), min((len(row.cells) for row in table.rows), default=0))
    for number, cells in table.rows:
        if len(cells) > width or any(cells[len(table.header.cells) :]):
            raise InvalidInput(
                f"row {number} has {len(cells)} cells, and the header {len(table.header.cells)}. "
                f"Put double quotes around a value that contains {delimiter!r}."
            )
    return table


def _fit(text: str, delimiter: str, columns: Columns) -> tuple[int, int]:
    """The right delimiter is the one that gives the best header."""
    with suppress(InvalidInput):
        if rows := list(islice(_records(text[:100_000], delimiter, strict=False), HEADER_WITHIN)):
            header = rows[columns.header_index(rows)]
            return columns.known_in(header), len(header.cells)
    return 0, 0


def _records(text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    lines, number = io.StringIO(text, newline=""), 0
    try:
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        for number, record in enumerate(records, 1):
            if any(cells := [trimmed(cell) for cell in record]):
                yield Row(number, cells)
    except (csv.Error, ValueError) as error:
        large = ", or if a cell is really that large, use .jsonl" * ("field limit" in str(error))
        raise InvalidInput(
            f"row {number + 1} is not valid CSV ({error}). Look for a stray double quote{large}."
        ) from None


def _json_lines(text: str, columns: Columns) -> Table:
    # Lines may spell one name in several ways.
    places: dict[str, int] = {}
    names: dict[str, int] = {}
    header, rows = Row(1, []), []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not (line := trimmed(line)):
            continue
        try:
            fields = parsed_json(line)
        except BadValue as fault:
            raise InvalidInput(f"row {number} {fault}. Write one object on each line.") from None
        if not isinstance(fields, dict):
            raise InvalidInput(f"row {number} is not a JSON object. Write one on each line.")
        for name in fields:
            if name not in names:
                meaning = columns.meaning(name) or folded(name)
                names[name] = places.setdefault(meaning, len(places))
                if len(places) > len(header.cells):
                    header.cells.append(name)
        cells = {names[name]: value for name, value in fields.items()}
        if len(cells) < len(fields):
            raise InvalidInput(f"row {number} has the same name twice, in two spellings.")
        values = (cells.get(place, "") for place in range(len(places)))
        rows.append(Row(number, [trimmed(it) if isinstance(it, str) else it for it in values]))
    if not header.cells:
        raise InvalidInput("it is empty.")
    return Table(header, rows, [], is_json=True)
