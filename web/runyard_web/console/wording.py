"""The templates' filters: times, numbers and codes as people say them."""

import json
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from markupsafe import Markup

from runyard.runs.models import Run, State
from runyard.runs.retrying import UNKNOWN_OUTCOMES

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
SHOWN_CHARACTERS = 50_000
_OBSTACLES = {
    "offline": "It is offline",
    "shutting_down": "It is shutting down",
    "maintenance": "It is in maintenance",
    "not_responding": "Its agent is not responding",
    "missing_flow": "It does not offer this flow",
    "missing_label": "It lacks a label that the run requires",
    "not_signed_in": "The user is not signed in there",
    "session_busy": "The user's session is executing another run",
    "no_free_slot": "It has no free slot",
    "session_open": "The user already has a session there",
}


def duration(length: float | timedelta) -> str:
    seconds = max(0, length.total_seconds() if isinstance(length, timedelta) else length)
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    rest, parts = round(seconds), list[str]()
    for unit, size in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


def when(moment: datetime | None, now: datetime) -> str:
    """In the zone of `now`, and with no more of the date than differs from it."""
    if moment is None:
        return ""
    local = moment.astimezone(now.tzinfo)
    year = "" if local.year == now.year else f" {local.year}"
    text = f"{local.day} {local:%b}{year}, {local:%H:%M}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(
        local.isoformat(" ", "seconds"), f"{local:%H:%M:%S}" if local.date() == now.date() else text
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else f"{value:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def words(code: object) -> str:
    return str(code).replace("_", " ").replace("-", " ").capitalize()


def pretty(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    cut = len(text) - SHOWN_CHARACTERS
    return f"{text[:SHOWN_CHARACTERS]}\n[{cut:,} more characters]" if cut > 0 else text


def gist(inputs: dict[str, Any]) -> str:
    """Enough of a run's inputs to tell it from its neighbours."""
    return ", ".join(f"{name}: {str(value)[:60]}" for name, value in list(inputs.items())[:4])


def caution(run: Run) -> str:
    """What to know before running it again."""
    if run.error_code in UNKNOWN_OUTCOMES:
        return (
            f"The outcome is unknown: after {run.error_code}, this run may have done its work. "
            "Check that it has not, or the work will be done twice."
        )
    return "This run succeeded, so its work is done." if run.state == State.SUCCEEDED else ""


def prose(message: str) -> Markup:
    """Runyard's messages put commands between backticks."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        parts = [message]
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(it) if n % 2 else it for n, it in enumerate(parts))


FILTERS: dict[str, Callable[..., Any]] = {
    **{it.__name__: it for it in (duration, when, number, counted, words)},
    **{it.__name__: it for it in (pretty, gist, caution, prose)},
    # Ids start with their time, so it is their ends that differ.
    "short": lambda id: str(id)[-8:],
    "obstacle": lambda reason: _OBSTACLES.get(reason, words(reason)),
}
