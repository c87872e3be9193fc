"""Checksumming and archiving files. Doing either twice is harmless, so both declare retries."""

import hashlib
from pathlib import Path

from runyard import App, Context

app = App()


@app.flow(retries=2, timeout=60)
def checksum(ctx: Context, path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


app.command_flow(
    "archive",
    ["tar", "--create", "--gzip", "--file={archive}", "--directory={root}", "./{name}"],
    requires=["tar"],
    retries=2,
    timeout=60,
)
