"""Flows with secrets, files and progress."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

from runyard import App, Context, Reject

app = App(version="1.4.0")


@app.flow
def leak(ctx: Context, how: str):
    secret = ctx.secret("sap-password")
    for letter in f"<{secret}>\n":
        print(letter, end="", flush=True)
    ctx.log.info("%r %s %s", secret, json.dumps(secret), quote(secret))
    ctx.progress(f"Signing in with {secret}")
    ctx.attach("notes.txt", f"password={secret}")
    (ctx.folder / "dump.txt").write_text(secret)
    if how == "raise":
        raise RuntimeError("x" * 4990 + secret + "x" * 9000)
    if how == "reject":
        raise Reject(secret, secret)
    return {"length": len(secret), secret: [f"a{secret}b"]}


@app.flow
def peek(ctx: Context, name: str):
    inherited = subprocess.run(["env"], capture_output=True, text=True, check=True).stdout
    return [ctx.secret(name)[::-1], "RUNYARD_SECRET_" in inherited]


@app.flow
def report(ctx: Context, gate: Path, end: str = "return"):
    (ctx.folder / "pages").mkdir()
    (ctx.folder / "pages" / "last.html").write_text(f"<p>{ctx.folder}</p>")
    (ctx.folder / "link").symlink_to(__file__)
    ctx.attach("early.png", b"\x89PNG")
    ctx.progress("Halfway", done=1, total=2)
    while not gate.exists():
        time.sleep(0.01)
    if end == "crash":
        os._exit(3)


@app.flow(retries=2, retry_on=ConnectionError)
def fussy(ctx: Context, errors: list[str]):
    if ctx.attempt <= len(errors):
        raise {"reset": ConnectionResetError, "value": ValueError}[errors[ctx.attempt - 1]]


app.command_flow("environment", ["env"], secrets=["sap-password"])
app.command_flow(
    "suite",
    [
        *(sys.executable, "-m", "robot", "--outputdir", "{ctx.folder}"),
        *("--variable", "MONTH:{month}", Path(__file__).with_name("closing.robot")),
    ],
    secrets=["sap-password"],
)
