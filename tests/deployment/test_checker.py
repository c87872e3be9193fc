"""The chaos checker, on ledgers that are made up to break one guarantee each."""

from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import orjson
import pytest

with pytest.MonkeyPatch.context() as patch:  # The harness is not installed.
    patch.syspath_prepend(Path(__file__).parents[2])
    from chaos.checker import Checker
    from chaos.world import LEASE_SECONDS, SLOTS

Item = namedtuple("Item", "id flow state attempt error_code")
OF_THE_LEDGER = ("nothing_lost", "nothing_twice", "slots_and_sessions", "tokens", "faults_struck")


def line(what, at=0, **fields):
    return [{"what": what, "at": at, "pid": 1, **fields}]


def work(id, start, end, kind="once", attempt=1, **fields):
    fields = {"machine": "m1", "user": None, "child_of": "", "token": ""} | fields
    this = {"id": id, "attempt": attempt}
    return line("start", start, kind=kind, **this, **fields) + line("end", end, **this)


def job(id, start, end):
    return work(id, start, end, "job", token="t")


def accepted(*ids):
    return [it for id in ids for it in line("accepted", id=id)]


def frozen(seconds):
    return line("freeze", 0.5, pids=[1]) + line("thaw", 0.5 + seconds)


def ended(state, attempt=1):
    return [Item("a", "once", state, attempt, None)]


JOBS = [Item(id, "job", "succeeded", 1, None) for id in "ab"]
RETRIED_TOO_SOON = work("a", 0, 9, "again") + work("a", 5, 6, "again", attempt=2)
CASES = [
    (None, accepted("a") + work("a", 0, 1), ended("succeeded")),
    ("nothing_lost", accepted("a"), []),
    ("nothing_lost", accepted("a"), ended("queued")),
    ("nothing_lost", accepted("a"), ended("succeeded")),
    ("nothing_lost", accepted("a"), ended("failed", attempt=0)),
    ("nothing_lost", accepted("a"), ended("canceled")),
    (None, accepted("a") + line("canceling", id="a"), ended("canceled")),
    ("nothing_lost", work("a", 0, 1) + line("saw", id="a", state="failed"), ended("succeeded")),
    ("nothing_twice", work("a", 0, 1) + work("a", 2, 3, attempt=2), []),
    ("nothing_twice", work("a", 0, 1, child_of="p") + work("b", 2, 3, child_of="p"), []),
    ("nothing_twice", RETRIED_TOO_SOON + frozen(1), []),
    (None, RETRIED_TOO_SOON + frozen(2 * LEASE_SECONDS), []),
    ("slots_and_sessions", [it for n in range(SLOTS) for it in work(str(n), 0, 1)], []),
    ("slots_and_sessions", work("a", 0, 2, user="bob") + work("b", 1, 3, user="bob"), []),
    (None, accepted("a", "b") + job("a", 0, 1) + job("b", 2, 3), JOBS),
    ("tokens", accepted("a", "b") + job("a", 0, 2) + job("b", 1, 3), JOBS),
    ("tokens", accepted("a", "b") + job("b", 0, 1) + job("a", 2, 3), JOBS),
    ("faults_struck", line("missed", sign="a lost reply"), []),
]


@pytest.mark.parametrize(("broken", "lines", "items"), CASES)
def test_the_checker_sees_just_what_was_broken(tmp_path, broken, lines, items):
    (ledger := tmp_path / "ledger").write_bytes(b"".join(orjson.dumps(it) + b"\n" for it in lines))
    world = SimpleNamespace(ledger=ledger, sql=lambda text: items if "handler" in text else [])
    assert {*dict(Checker(world).violations(OF_THE_LEDGER))} == {broken} - {None}
