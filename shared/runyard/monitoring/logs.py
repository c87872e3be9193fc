"""A service's own log: lines for people, or JSON with a line for each start and end."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

import orjson

from runyard.settings import Settings
from runyard.slots import masking
from runyard.slots.attempt import Attempt
from runyard.slots.threads import logger
from runyard.values import escaped

_OUTCOMES = dict.fromkeys(("transient", "unlisted", "refused"), "failed")
Observer = Callable[[list[Attempt]], None]


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": escaped(masking.everything.text(super().format(record))),
        }
        return orjson.dumps(line | getattr(record, "about", {})).decode()


def set_up(settings: Settings) -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json() if settings.log_format == "json" else plain)
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def also_logging(settings: Settings, kind: str, observe: Observer) -> Observer:
    """`kind` is "run" or "job"."""
    started: set[Attempt] = set()

    def log_and_observe(attempts: list[Attempt]) -> None:
        for it in attempts:
            about = {
                f"{kind}_id": it.id,
                "name": it.name,
                "attempt": it.number,
                "machine": it.machine,
            }
            if it not in started:
                started.add(it)
                logger.info("Started.", extra={"about": about})
            elif it.result:
                started.remove(it)
                ending = {"outcome": _OUTCOMES.get(it.result.outcome, it.result.outcome)}
                ending |= {"error_code": it.result.code} if it.result.code else {}
                logger.info("Ended.", extra={"about": about | ending})
        observe(attempts)

    return log_and_observe if settings.log_format == "json" else observe
