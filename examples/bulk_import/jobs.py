"""A bulk import that can be paused, postponed or killed, and goes on where it was.

    runyard up -A examples/bulk_import/jobs.py
    runyard job enqueue import_contacts -d source=contacts.jsonl -d database=contacts.db

Each line of the source is a JSON object with an `email` and a `name`.
"""

import json
import sqlite3
from contextlib import closing
from itertools import islice
from pathlib import Path

from runyard import App, Context, Reject

app = App()

TABLE = "CREATE TABLE IF NOT EXISTS contact (email TEXT PRIMARY KEY, name TEXT NOT NULL)"
# A batch may be repeated after a crash, so writing it twice has to be harmless.
UPSERT = "INSERT OR REPLACE INTO contact VALUES (?, ?)"


@app.job(operation_type=5, retries=3, concurrency=1)
def import_contacts(ctx: Context, source: Path, database: Path, batch: int = 500) -> dict:
    done = ctx.saved or {"offset": 0, "lines": 0}
    with source.open("rb") as file, closing(sqlite3.connect(database)) as contacts:
        contacts.execute(TABLE)
        file.seek(done["offset"])
        while lines := list(islice(file, batch)):
            numbered = enumerate(lines, done["lines"] + 1)
            with contacts:
                contacts.executemany(UPSERT, [parsed(*it) for it in numbered if it[1].strip()])
            done = {"offset": file.tell(), "lines": done["lines"] + len(lines)}
            ctx.progress(f"{done['lines']:,} lines imported.")
            ctx.checkpoint(done)
    return {"lines": done["lines"]}


def parsed(number: int, line: bytes) -> tuple[str, str]:
    try:
        contact = json.loads(line)
        return contact["email"].strip().lower(), contact["name"]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Reject("BadLine", f"Line {number} is not a contact: {error!r}") from None
