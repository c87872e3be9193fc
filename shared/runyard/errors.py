"""The exceptions that Runyard raises, and the one that flows raise."""

from collections.abc import Iterable, Sequence
lazy from difflib import get_close_matches
lazy from typing import Any
lazy from uuid import UUID

# Each command flow's keeper imports this module, so it imports little itself.


class RunyardError(Exception):
    """The root of every error that Runyard raises."""


class InvalidInput(RunyardError):
    """A value is malformed or past a limit. Nothing was stored."""


class NotFound(RunyardError):
    """There is no such run, job, schedule, group, machine or flow."""


class InvalidState(RunyardError):
    """The action does not apply to the thing in its present state."""


class Changed(InvalidState):
    """The job is no longer as it was when the caller read it."""


class PermissionDenied(RunyardError):
    """The caller may not do this."""


class Unavailable(RunyardError):
    """A store cannot be used right now.

    If a submit may have been committed, `ids` holds the ids that its runs would have.
    """

    ids: Sequence[UUID] = ()


class ChildFailed(RunyardError):
    """From a parent flow's `ctx.wait`. `children` has those that did not succeed."""

    def __init__(self, message: str, children: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.children = children


class Reject(Exception):
    """Raised by a flow to fail its run with a code of its own. It is never retried."""

    code = "Rejected"
    message = ""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message


def missing(kind: str, name: str, known: Iterable[str], otherwise: str) -> NotFound:
    """Word an unknown name, with the nearest known ones or else the next step."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = [repr(by_folded[match]) for match in get_close_matches(name.casefold(), by_folded)]
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else otherwise
    return NotFound(f"There is no {kind} {name!r}. {advice}")
