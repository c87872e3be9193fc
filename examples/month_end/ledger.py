"""Stands in for the system that the invoices go to. It keeps its own account of what it saw."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path


class VendorBlocked(Exception):
    pass


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file = file

    def create(self, password: str, blocked: str) -> None:
        self.sql("PRAGMA journal_mode = WAL")
        self.sql("CREATE TABLE posting (invoice, amount)")
        self.sql("CREATE TABLE blocked AS SELECT ? AS vendor", blocked)
        self.sql("CREATE TABLE login AS SELECT ? AS digest, 0 AS now, 0 AS most", _digest(password))

    @contextmanager
    def logged_in(self, password: str) -> Iterator[None]:
        entering = "UPDATE login SET now = now + 1, most = max(most, now + 1) WHERE digest = ?"
        if not self.sql(f"{entering} RETURNING now", _digest(password)):
            raise PermissionError("The password is wrong.")
        try:
            yield
        finally:
            self.sql("UPDATE login SET now = now - 1")

    def post(self, invoice: str, vendor: str, amount: str) -> None:
        """It would post an invoice twice without a word."""
        if self.sql("SELECT 1 FROM blocked WHERE vendor = ?", vendor):
            raise VendorBlocked(vendor)
        self.sql("INSERT INTO posting VALUES (?, ?)", invoice, amount)

    def sql(self, statement: str, *values: str) -> list[tuple]:
        with closing(sqlite3.connect(self._file, timeout=60, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, values).fetchall()


def _digest(password: str) -> str:
    return sha256(password.encode()).hexdigest()
