"""Finds totals and footnotes, which would otherwise run as one more, or a very large, invoice."""

import re
from decimal import Decimal
from itertools import islice

from runyard.errors import InvalidInput
from runyard.worklists.advice import option
from runyard.worklists.cells import Cell, Row, Table, filled
from runyard.worklists.numbers import number_readings

_LABEL = re.compile(
    r"\b(?:(?P<partial>sub-? ?total|zwischensumme|sous-total)|totals?|sum|totale|totaal|totalt"
    r"|summe|summa|suma|somme|gesamt(?:summe|betrag|ergebnis)?|ergebnis)\b",
    re.IGNORECASE,
)
_ONLY_LABEL = re.compile(rf"\W*(?:grand )?{_LABEL.pattern}\W*", re.IGNORECASE)
# Every label has one of these in it, which are much quicker to look for.
_STEMS = ("tota", "sum", "somme", "gesamt", "ergebn")
_MOST_CANDIDATES = 5
_CENT = Decimal("0.005")


def without_totals(table: Table) -> Table:
    """Leaves out a last row that both says it is a total and is one. Refuses any doubtful row."""
    rows = table.rows
    if table.is_json or len(rows) < 2:
        return table
    *body, last = rows
    sizes = [len(row.cells) - row.cells.count("") for row in rows]
    widest = max(sizes)
    labelled, sparse = _label(last), sizes[-1] < widest
    text = "\n".join([cell for row in rows for cell in row.cells if type(cell) is str]).casefold()
    if any(stem in text for stem in _STEMS):
        for row, size in zip(body, sizes, strict=False):
            label = _label(row)
            if label and (label["partial"] or size < widest):
                raise _doubt(row)
        _refuse_sums_with_text(rows)
    _refuse_footnote(rows, sizes)
    # A vendor may be called Total Energies, but would fill its row.
    plain = labelled and (sparse or (len(body) > 1 and _ONLY_LABEL.fullmatch(labelled.string)))
    if plain and _adds_up(body, last):
        note = f"Row {last.number} holds totals, and was left out."
        return table._replace(rows=body, notes=[*table.notes, note])
    only_numbers = all(map(_values, filled(last.cells)))
    if labelled or (sparse and only_numbers and len(body) > 1 and _adds_up(body, last)):
        raise _doubt(last)
    return table


def _refuse_sums_with_text(rows: list[Row]) -> None:
    """A total with a currency or a name beside it. Only its first few candidates are added up."""
    candidates = (
        (index, found)
        for index, row in enumerate(rows)
        for cell in row.cells
        if type(cell) is str and (found := _LABEL.search(cell)) and not _label(row)
    )
    for index, found in islice(candidates, _MOST_CANDIDATES):
        row, bare = rows[index], _ONLY_LABEL.fullmatch(found.string)
        leads = bare and (found["partial"] or (row is rows[-1] and filled(row.cells)[0] == bare[0]))
        if leads or (index > 1 and _adds_up(rows[:index], row)):
            raise _doubt(row)
    last = rows[-1]
    if (
        not _label(last)
        and _LABEL.search(str(last.cells))
        and len(rows) > 2
        and _adds_up(rows[:-1], last)
    ):
        raise _doubt(last)


def _refuse_footnote(rows: list[Row], sizes: list[int]) -> None:
    """Lone cells under a gap, at the end of a list whose rows all have more."""
    lone = [size == 1 for size in sizes]
    first = lone.index(True) if any(lone) else 0
    if first and all(lone[first:]) and rows[first].number > rows[first - 1].number + 1:
        raise _doubt(rows[first], "footnote")


def _label(row: Row) -> re.Match[str] | None:
    """A word for a total, with nothing after it but numbers."""
    first = row.cells[0] or filled(row.cells)[0]
    found = _LABEL.search(first) if isinstance(first, str) else None
    return found if found and all(map(_values, filled(row.cells)[1:])) else None


def _values(cell: Cell) -> dict[str, Decimal]:
    if isinstance(cell, Decimal):
        return dict.fromkeys(".,", cell)
    return number_readings(cell) if isinstance(cell, str) else {}


def _adds_up(body: list[Row], last: Row) -> bool:
    for place, cell in enumerate(last.cells):
        if totals := _values(cell):
            above = [_values(it) for row in body for it in row.cells[place : place + 1]]
            for mark, total in totals.items():
                if total and abs(sum(it.get(mark, 0) for it in above) - total) < _CENT:
                    return True
    return False


def _doubt(row: Row, kind: str = "total") -> InvalidInput:
    return InvalidInput(
        f"row {row.number} looks like a {kind}. Delete it, or add {option('totals')} if it is work."
    )
