"""From a tree to a WHERE clause.

The clauses stay plain enough for indexes, so on a row that does not match they may be null
rather than false. To take the other rows, use `negated`, or compile a `Not`; never `~`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, false, or_, true

from runyard.query.conditions import Sql, compile_condition, negated
from runyard.query.entity import Entity
from runyard.query.scope import Scope, Viewer
from runyard.query.tree import And, Condition, Filter, Not, Or, Some, check_size, refusal, shown


def compile_filter(tree: Filter, entity: Entity, viewer: Viewer | None = None) -> Sql:
    """For a statement on the entity's own table. Without a viewer, it reaches no other."""
    check_size(tree)
    return matching(tree, Scope(entity, viewer))


def matching(tree: Filter | None, scope: Scope) -> Sql:
    """For a tree whose size has been checked."""
    return _compiled(tree, scope, _never).matches if tree else true()


def selected_by(
    tree: Filter, entity: Entity, counts: Callable[[Condition], bool], viewer: Viewer | None = None
) -> ColumnElement[bool]:
    """True for the rows that match through a condition that counts and is not under a `Not`.

    `counts` sees each property under the entity's own name for it, however it was spelled.
    """
    check_size(tree)
    compiled = _compiled(tree, Scope(entity, viewer), counts)
    return false() if compiled.through is False else _selected(compiled)


class _Compiled(NamedTuple):
    matches: Sql
    # Given that a row matches, whether it does so through a condition that counts. Assuming the
    # match means that a condition is repeated at most once for each `Or` above it.
    through: Sql | bool


def _compiled(tree: Filter, scope: Scope, counts: Callable[[Condition], bool]) -> _Compiled:
    match tree:
        case Condition():
            matches = compile_condition(tree, scope)
            resolved = replace(tree, property=scope.resolve(tree.property))
            return _Compiled(matches, bool(counts(resolved)))
        case Some(path):
            return _Compiled(_some(tree, scope, scope, path), False)
        case Not(part):
            return _Compiled(negated(_compiled(part, scope, _never).matches), False)
        case And(parts):
            return _all_of([_compiled(part, scope, counts) for part in parts])
        case Or(parts):
            return _any_of([_compiled(part, scope, counts) for part in parts])


def _some(tree: Some, scope: Scope, reached: Scope, path: str) -> Sql:
    start, path = reached.start_of(path)
    name, _, rest = path.partition("/")
    link = start.entity.link(name)
    if link.many == bool(rest):
        raise refusal(
            f"{shown(tree.path)}: any and all take a path that ends at its one collection"
        )
    far = start.across(link)
    if rest:
        inner = _some(tree, scope, far, rest)
    else:
        named = {**scope.named, tree.variable: far}
        inner = matching(tree.part, replace(scope, named=named, depth=far.depth))
    related = far.column(link.there) == start.column(link.here)
    return far.select(far.column(link.there)).where(related, inner).exists()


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
