"""Finds the header, and what each of its columns means."""

from collections.abc import Collection
from difflib import get_close_matches
from string import ascii_uppercase

from runyard.errors import InvalidInput, missing
from runyard.worklists.advice import option
from runyard.worklists.cells import Cell, Row, Table, filled, folded, refuse, shown
from runyard.worklists.models import Reading
from runyard.worklists.schema import Schema

HEADER_WITHIN = 50
# No parameter can have these names, so they never hide an input.
RUN_FIELDS = {f"run.{name}": name for name in ("run_as", "priority", "mode", "key")}


class Columns:
    """A column means an input, by its name, or one of `RUN_FIELDS`."""

    def __init__(self, schema: Schema, defaults: Collection[str], reading: Reading) -> None:
        self._inputs: dict[str, Schema] = schema.get("properties", {})
        self._takes_any = bool(schema.get("additionalProperties"))
        self._needed = [name for name in schema.get("required", ()) if name not in defaults]
        self._ignored = {folded(heading) for heading in reading.ignore}
        self._renamed = {folded(heading): name for heading, name in reading.columns.items()}
        self._meanings = {
            **{folded(name): field for field, name in RUN_FIELDS.items()},
            **{folded(field): field for field in RUN_FIELDS},
            **{folded(it["title"]): name for name, it in self._inputs.items() if "title" in it},
            **{folded(name): name for name in (*defaults, *self._inputs)},
        }

    def meaning(self, heading: Cell) -> str | None:
        name = self._renamed.get(folded(heading), str(heading))
        return name if name in self._inputs else self._meanings.get(folded(name))

    def known_in(self, row: Row) -> int:
        return len({self.meaning(cell) for cell in row.cells} - {None})

    def header_index(self, rows: list[Row]) -> int:
        """The first row with the most known names. With none, the first that is not a title."""
        top = rows[:HEADER_WITHIN]
        known = [self.known_in(row) for row in top]
        # Where any name will do, a cell that happens to say `priority` proves nothing.
        if any(known) and (self._inputs or not self._takes_any):
            best = known.index(max(known))
            return next((index for index in range(best) if self._is_header(top[index])), best)
        return next((index for index, row in enumerate(top) if len(filled(row.cells)) > 1), 0)

    def fit(self, rows: list[Row]) -> bool:
        named = {self.meaning(cell) for cell in rows[self.header_index(rows)].cells} - {None}
        return named.issuperset(self._needed) and (bool(named) or self._takes_any)

    def table(self, rows: list[Row]) -> Table:
        if not rows:
            raise InvalidInput("it is empty.")
        index = self.header_index(rows)
        header = rows[index]
        notes = [f"The header is row {header.number}. What is above it was left out."] * (index > 0)
        # Lists that were pasted together, or printed in pages, repeat their header.
        names, body = [folded(cell) for cell in filled(header.cells)], []
        starts = {*names, *self._meanings, *self._renamed}
        for row in rows[index + 1 :]:
            first = row.cells[0] or next(iter(filled(row.cells)))
            if type(first) is str and folded(first) in starts:
                if [folded(cell) for cell in filled(row.cells)] == names:
                    continue
                if self._is_header(row):
                    raise InvalidInput(
                        f"row {row.number} is a second header, unlike that in row {header.number}. "
                        "Submit the two lists apart."
                    )
            body.append(row)
        return Table(header, body, notes)

    def _is_header(self, row: Row) -> bool:
        named = [cell for cell in filled(row.cells) if folded(cell) not in self._ignored]
        return 1 < len(named) == self.known_in(row)

    def places(self, table: Table) -> dict[str, int]:
        """Where each input and field is. No column is dropped unasked: it may be a misspelling."""
        places: dict[str, int] = {}
        faults = []
        for place, heading in enumerate(table.header.cells):
            label = f"column {_letters(place)}" if heading == "" else str(heading)
            if folded(label) in self._ignored:
                continue
            name = self.meaning(label)
            if name is None and self._takes_any and heading != "":
                name = self._renamed.get(folded(label), label)
            if name in places:
                faults.append(
                    f"columns {_letters(places[name])} and {_letters(place)} are both "
                    f"{name.removeprefix('run.')}. Delete or rename one"
                )
            elif name is not None:
                places[name] = place
            elif heading != "":
                faults.append(self._unknown(label))
            elif any(filled(row.cells[place : place + 1]) for row in table.rows):
                faults.append(f"{label} has no name. Name it, or add {option('ignore', label)}")
        if lacking := [name for name in self._needed if name not in places]:
            names = ", ".join(lacking)
            faults.insert(0, f"there is no column for {names}. Add it, or use {option('inputs')}")
        if faults and not self.known_in(table.header):
            wanted = ", ".join(self._inputs or RUN_FIELDS.values())
            raise InvalidInput(
                f"there is no header with names such as {wanted}. Row {table.header.number} starts "
                f"with {shown(next(iter(filled(table.header.cells)), ''))}. "
                f"Add a header, or match its names with {option('columns', 'HEADING', 'INPUT')}."
            )
        refuse(
            [fault if table.is_json else f"row {table.header.number}: {fault}" for fault in faults]
        )
        return places

    def _unknown(self, label: str) -> str:
        if renamed := self._renamed.get(folded(label)):
            unknown = missing("input", renamed, self._inputs, "See the flow.")
            return f"{option('columns', label, renamed)}: {unknown}"
        near = get_close_matches(folded(label), self._meanings, n=1)
        guess = self._meanings[near[0]] if near else "INPUT"
        return (
            f"the flow has no input {shown(label)}. "
            f"Add {option('columns', label, guess)} or {option('ignore', label)}"
        )


def _letters(place: int) -> str:
    return (_letters(place // 26 - 1) if place >= 26 else "") + ascii_uppercase[place % 26]
