"""From a tree to a WHERE clause.

The clauses stay plain enough for indexes, so on a row that does not match they may be null
rather than false. To take the other rows, use `negated`, or compile a `Not`; never `~`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, false, or_

from runyard.query.conditions import Sql, compile_condition, negated
from runyard.query.entity import Entity
from runyard.query.tree import And, Condition, Filter, Not, Or, check_size


def compile_filter(tree: Filter, entity: Entity) -> ColumnElement[bool]:
    check_size(tree)
    return _compiled(tree, entity, _never).matches


def selected_by(
    tree: Filter, entity: Entity, counts: Callable[[Condition], bool]
) -> ColumnElement[bool]:
    """True for the rows that match through a condition that counts and is not under a `Not`.

    `counts` sees each property under the entity's own name for it, however it was spelled.
    """
    check_size(tree)
    compiled = _compiled(tree, entity, counts)
    return false() if compiled.through is False else _selected(compiled)


class _Compiled(NamedTuple):
    matches: Sql
    # Given that a row matches, whether it does so through a condition that counts. Assuming the
    # match means that a condition is repeated at most once for each `Or` above it.
    through: Sql | bool


def _compiled(tree: Filter, entity: Entity, counts: Callable[[Condition], bool]) -> _Compiled:
    match tree:
        case Condition():
            matches = compile_condition(tree, entity)
            resolved = replace(tree, property=entity.resolve(tree.property))
            return _Compiled(matches, bool(counts(resolved)))
        case Not(part):
            return _Compiled(negated(_compiled(part, entity, _never).matches), False)
        case And(parts):
            return _all_of([_compiled(part, entity, counts) for part in parts])
        case Or(parts):
            return _any_of([_compiled(part, entity, counts) for part in parts])


def _all_of(parts: list[_Compiled]) -> _Compiled:
    matches = and_(*(part.matches for part in parts))
    if any(part.through is True for part in parts):
        return _Compiled(matches, True)
    ways = [part.through for part in parts if not isinstance(part.through, bool)]
    return _Compiled(matches, or_(*ways) if ways else False)


def _any_of(parts: list[_Compiled]) -> _Compiled:
    matches = or_(*(part.matches for part in parts))
    if all(part.through is True for part in parts):
        return _Compiled(matches, True)
    ways = [_selected(part) for part in parts if part.through is not False]
    return _Compiled(matches, or_(*ways) if ways else False)


def _selected(part: _Compiled) -> Sql:
    return part.matches if isinstance(part.through, bool) else and_(part.matches, part.through)


def _never(condition: Condition) -> bool:
    return False
