"""The flows of the tests' agents. They keep their own ledger, in files."""

import asyncio
import io
import itertools
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import date
from pathlib import Path

from runyard import App, Context, Reject, State

app = App()


def note(ledger, *words):
    with Path(ledger).open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def hold(ctx: Context, gate: Path, heed: bool = True):
    """Runs until the gate exists. Its ledger is the gate's name with `.ledger`."""
    ledger = f"{gate}.ledger"
    note(ledger, "start", ctx.id, ctx.attempt, os.getpid())
    while not gate.exists() and not (heed and ctx.canceled):
        time.sleep(0.01)
    note(ledger, "end", ctx.id, ctx.attempt, os.getpid())
    return "opened"


app.flow(hold)
app.flow(name="hold_again", retries=1)(hold)
app.flow(name="hold_briefly", timeout=0.3)(hold)


@app.flow
def tally(ctx: Context, ledger: Path, seconds: float):
    note(ledger, ctx.id)
    time.sleep(seconds)


@app.flow
def echo(ctx: Context, **inputs):
    return inputs


@app.flow
def typed(ctx: Context, day: date, count: int = 1):
    return {"weekday": day.isoweekday(), "count": count, "day": day}


@app.flow
def whoami(ctx: Context):
    own = ctx.client.runs.get(ctx.id)
    return [ctx.id, ctx.attempt, ctx.machine, ctx.run_as, ctx.canceled, own.state]


@app.flow
async def later(ctx: Context, seconds: float):
    print("awaiting")
    await asyncio.sleep(seconds)
    return seconds


@app.flow
def chatty(ctx: Context, word: str):
    print(word, "on stdout")
    print(word, "on stderr", file=sys.stderr)
    ctx.log.info("%s by ctx.log", word)
    logging.getLogger("library").warning("%s by logging", word)
    sys.stdout.buffer.write(b"\xff\x00\n")


@app.flow
def flood(ctx: Context, megabytes: int):
    print("first")
    for _ in range(megabytes * 16):
        print("x" * 65_535)
    print("last")


@app.flow
def misbehave(ctx: Context, how: str):
    if how == "raise":
        raise ValueError("bad \0 \ud800 value")
    if how == "exit":
        sys.exit(3)
    if how == "reject":
        raise Reject("Duplicate", "Already paid.")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return {"nan": float("nan"), "nul": "\0", "object": object(), "huge": "x" * 2**21}[how]


@app.flow(retries=2)
def flaky(ctx: Context, failures: int, reject: bool = False):
    print("try", ctx.attempt)
    if ctx.attempt <= failures:
        raise Reject("No", "never") if reject else RuntimeError("not yet")
    return ctx.attempt


@app.flow
def meddle(ctx: Context, how: str):
    if how == "fork":
        if not (child := os.fork()):
            sys.exit(7)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if how == "keys":
        return len(ctx.client.runs.submit("echo", {State.QUEUED: 1}, target="g").inputs) * 7
    if how == "close":
        sys.stdout.close()
    if how == "rewrap":
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
        print("mine")
    if how == "thread":
        threading.Thread(target=lambda: [print("mine") for _ in itertools.count()]).start()
    return 7


@app.flow(requires=["sap"])
def needs_sap(ctx: Context):
    pass


@app.flow
def parallel(ctx: Context):
    with multiprocessing.Pool(2) as pool:
        return pool.map(abs, [-1, -2])


# Detaches twice over and ignores SIGTERM. It writes its process id, and stays.
DAEMON = "trap '' TERM; (setsid sh -c 'echo $$ > \"$0\"; exec sleep 600' \"$0\" &); "
AWAIT_DAEMON = 'until [ -s "$0" ]; do sleep 0.02; done; '


@app.flow
def spawn(ctx: Context, pidfile: str, stay: bool):
    subprocess.run(["sh", "-c", DAEMON + AWAIT_DAEMON + "sleep 600" * stay, pidfile], check=False)


app.command_flow("daemon", ["sh", "-c", DAEMON + AWAIT_DAEMON + "sleep {seconds}", "{pidfile}"])
app.command_flow("say", ["printf", "[%s]", "{text}", "{{x}}"])
app.command_flow("shell", ["sh", "-c", "{script}"], cwd="/", env={"GREETING": "hello"})
app.command_flow("absent", ["no-such-program"])
