"""Reads .xlsx files. Calamine gives the values, and the XML tells what it leaves out."""

import re
from collections.abc import Iterator
from decimal import Decimal
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from defusedxml.ElementTree import fromstring
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from runyard.errors import InvalidInput
from runyard.worklists.advice import option
from runyard.worklists.cells import Cell, Row, Table, Unreadable, filled, trimmed
from runyard.worklists.columns import Columns

_MOST_BYTES = 512 * 1024 * 1024
# Calamine allocates the whole rectangle, however few of its cells are used.
_MOST_CELLS = 20_000_000
_USED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_STYLE = re.compile(rb'\bs="(\d+)"')
_FORMULA_ONLY = re.compile(
    rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</(?:\w+:)?f>)(?:<(?:\w+:)?v ?/>|<v></v>)?</(?:\w+:)?c>"
)
_DIGIT = "\0"
_FORMAT_PART = re.compile(
    r'(?P<zero>0)|"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|(?P<plain>[ ()/-])|[_*].|\[[^]]*]'
    r"|(?P<end>;)|(?P<other>.)"
)
_NOT_CALCULATED = Unreadable(
    "its formula has no result. Open the file in a spreadsheet and save it"
)
_MERGED = Unreadable("it is merged with the cell above. Unmerge them, and give each row its value")


def read_workbook(content: bytes, columns: Columns, wanted: str | None) -> Table:
    try:
        sheets = dict(_sheets(content, wanted))
    except InvalidInput:
        raise
    except Exception as error:  # A damaged archive can fail in any of three parsers.
        raise InvalidInput(
            f"it cannot be read as a workbook ({error}). Save it as .xlsx, with no password."
        ) from None
    if len(sheets) < 2:
        return columns.table(next(iter(sheets.values()), []))
    fitting = [name for name, rows in sheets.items() if columns.fit(rows)]
    if len(fitting) != 1:
        names = ", ".join(map(repr, fitting or sheets))
        raise InvalidInput(f"it has the sheets {names}. Choose one with {option('sheet', 'NAME')}.")
    table = columns.table(sheets[fitting[0]])
    table.notes.append(f"Only the sheet {fitting[0]!r} was read.")
    return table


def _sheets(content: bytes, wanted: str | None) -> Iterator[tuple[str, list[Row]]]:
    archive = ZipFile(BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
        raise InvalidInput(f"it unpacks to over {_MOST_BYTES >> 20} MiB. Split it.")
    book = CalamineWorkbook.from_filelike(BytesIO(content))
    sheets = [it for it in book.sheets_metadata if it.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [it.name for it in sheets if it.visible == SheetVisibleEnum.Visible]
    elif not (names := [it.name for it in sheets if it.name.casefold() == wanted.casefold()]):
        known = ", ".join(repr(it.name) for it in sheets)
        raise InvalidInput(f"it has no sheet {wanted!r}, only {known}.")
    paths, masks = _sheet_paths(archive), _zero_masks(archive)
    for name in names:
        xml = archive.read(paths[name])
        _check_extent(name, xml)
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        grid = [[_cell(value) for value in row] for row in values]
        _restore(grid, xml, masks)
        rows = [Row(number, cells) for number, cells in enumerate(grid, 1) if filled(cells)]
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for cells in grid[top + 1 : bottom + 1]:
                if left < len(cells) and grid[top][left] != "":
                    cells[left] = _MERGED
        if rows:
            yield name, rows


def _cell(value: Any) -> Cell:
    if isinstance(value, str):
        return trimmed(value)
    if isinstance(value, CellError):
        return Unreadable(f"it holds the error {value.value} instead of a value")
    if type(value) not in (float, int):
        return value
    if not abs(value) < 1e15:
        return Unreadable("a spreadsheet keeps only 15 digits of a number. Enter it as text")
    return Decimal(f"{value:.15g}")  # As the spreadsheet has it, without binary noise.


def _sheet_paths(archive: ZipFile) -> dict[str, str]:
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    return {
        sheet.attrib["name"]: "xl/" + targets[link].removeprefix("/xl/")
        for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        for name, link in sheet.items()
        if name.endswith("}id") and link in targets
    }


def _zero_masks(archive: ZipFile) -> dict[bytes, str]:
    """The styles that pad a number, as 00000 does a postcode and 000-00-0000 an id."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    codes = {
        it.get("numFmtId"): _template(it.get("formatCode", ""))
        for it in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return {
        b"%d" % index: code
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if (code := codes.get(style.get("numFmtId"), "")).count(_DIGIT) > 1
    }


def _template(code: str) -> str:
    """A format for whole numbers, with `_DIGIT` for each 0. Empty for any other format."""
    parts = []
    for found in _FORMAT_PART.finditer(code):
        if found["end"]:
            break
        if found["other"]:
            return ""
        parts.append(
            _DIGIT if found["zero"] else found["quoted"] or found["escaped"] or found["plain"] or ""
        )
    return "".join(parts).strip()


def _check_extent(name: str, xml: bytes) -> None:
    if used := _USED.findall(xml):
        height = max(int(row) for _, row in used)
        width = max(map(_column_number, {letters for letters, _ in used}))
        if height * width > _MOST_CELLS:
            raise InvalidInput(
                f"the sheet {name!r} spans {height:,} rows and {width:,} columns. "
                "Delete the cells outside the list, or split it."
            )


def _restore(grid: list[list[Cell]], xml: bytes, masks: dict[bytes, str]) -> None:
    """Put back leading zeros that are only a format, and mark formulas never calculated."""
    if not masks and not _FORMULA_ONLY.search(xml):
        return
    for tag in _USED.finditer(xml):
        row, column = int(tag[2]) - 1, _column_number(tag[1]) - 1
        style = _STYLE.search(tag[0])
        if _FORMULA_ONLY.match(xml, tag.end()) and b't="str"' not in tag[0]:
            grid.extend([] for _ in range(row + 1 - len(grid)))
            grid[row].extend([""] * (column + 1 - len(grid[row])))
            grid[row][column] = _NOT_CALCULATED
        elif style and style[1] in masks and row < len(grid) and column < len(grid[row]):
            grid[row][column] = _padded(grid[row][column], masks[style[1]])


def _padded(cell: Cell, mask: str) -> Cell:
    places = mask.count(_DIGIT)
    if not isinstance(cell, Decimal) or not str(cell).isdigit() or len(str(cell)) > places:
        return cell
    digits = iter(str(cell).zfill(places))
    return re.sub(_DIGIT, lambda _: next(digits), mask)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
