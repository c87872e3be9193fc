"""The handlers, steps and parent flows of the tests' schedulers."""

import multiprocessing
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from flows import hold, note

from runyard import App, ChildFailed, Context, Event, Reject, WorkflowContext

if "pytest" not in sys.modules:
    socket.setdefaulttimeout(300)  # As some apps do. It makes new sockets non-blocking.
contexts = []

app = App()
app.job(hold)
app.job(name="capped", concurrency=2)(hold)


@app.job(operation_type=5)
def echo(ctx: Context, **data):
    print("echoing")
    ctx.progress("Nearly there.")
    return {name: len(str(value)) for name, value in data.items()}


@app.job(auto_delete=True)
def fleeting(ctx: Context):
    pass


@app.job
def tally(ctx: Context, ledger: Path, word: str = ""):
    note(ledger, "start", word or ctx.id)
    time.sleep(0.002)
    note(ledger, "end", word or ctx.id)


@app.job(retries=1)
def flaky(ctx: Context, failures: int, reject: bool = False):
    ctx.checkpoint([*(ctx.saved or []), ctx.attempt])
    if ctx.attempt <= failures:
        raise Reject("No", "never") if reject else RuntimeError("not\nyet")
    return ctx.saved


@app.job
def count(ctx: Context, gate: Path):
    """Counts, with a checkpoint after each number, until the gate exists."""
    number = ctx.saved or 0
    while not gate.exists():
        number += 1
        note(f"{gate}.ledger", "start", number, ctx.attempt, os.getpid())
        ctx.checkpoint(number)
        time.sleep(0.01)
    return number


@app.job
def crash(ctx: Context, progress: int):
    if ctx.attempt <= progress:
        ctx.checkpoint(ctx.attempt)
    elif ctx.saved:
        ctx.checkpoint(ctx.saved)
    os.kill(os.getpid(), signal.SIGKILL)


@app.job
def lean(ctx: Context, text: str):
    ctx.progress("Working")
    ctx.checkpoint([ctx.saved, len(text)])
    return ctx.saved, "sqlalchemy" in sys.modules


@app.job
def hectic(ctx: Context):
    """Calls its worker from forks, and from a signal handler that interrupts another call."""

    def report():
        for done in range(50):
            ctx.progress(done=done)

    def interrupt(*_):
        ctx.progress("Interrupted")
        raise TimeoutError

    forks = [multiprocessing.get_context("fork").Process(target=report) for _ in range(3)]
    for fork in forks:
        fork.start()
    signal.signal(signal.SIGALRM, interrupt)
    for _ in range(20):
        with suppress(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            while True:
                ctx.checkpoint("again" * 100_000)
    for fork in forks:
        fork.join()
    ctx.checkpoint("last")
    return ctx.record.saved(), [fork.exitcode for fork in forks]


@app.job
def stale(ctx: Context):
    """Uses the context of the first such job in its process."""
    contexts.append(ctx)
    contexts[0].progress(f"From job {len(contexts)}")


@app.job
def again(ctx: Context):
    ctx.client.jobs.enqueue("again")


@app.step("Create", "invoice", mode="sync", rank=2)
def check_amount(ctx: Context, event: Event):
    if event.payload["amount"] < 0:
        raise ValueError("negative")
    if event.payload["amount"] == 0:
        ctx.transaction.exec_driver_sql("SELECT FROM no_such_table")


@app.step("create", mode="sync", rank=1)
def audit(ctx: Context, event: Event):
    ctx.client.jobs.enqueue("echo", {"audited": event.entity})


@app.step("Create", "Invoice")
def notify(ctx: Context, event: Event):
    return [event.payload, event.depth, event.regarding]


@app.step("Update")
def touch(ctx: Context, event: Event):
    ctx.client.events.publish("Update", event.entity)


@app.workflow
def family(ctx: WorkflowContext, gate: Path):
    ctx.stage("Fanning out")
    stamp = ctx.once(lambda: str(uuid4()))
    runs = [ctx.submit("hold", {"gate": gate}, target="g") for _ in range(2)]
    child = ctx.enqueue("inner", {"stamp": stamp})
    short = ctx.enqueue("fleeting")
    return [stamp, [it.output for it in ctx.wait([*runs, child, short])]]


@app.workflow
def inner(ctx: WorkflowContext, stamp: str):
    ctx.sleep(0.1)
    return ctx.wait(ctx.submit("echo", {"stamp": stamp}, target="g")).output["stamp"]


@app.workflow
def unlucky(ctx: WorkflowContext, how: str):
    failing = ctx.submit("simulate", {"fail": True}, target="g")
    if how == "unchecked":
        return ctx.wait(failing, check=False).state
    try:
        ctx.wait([failing])
    except ChildFailed as error:
        if how != "caught":
            raise
        ctx.sleep(0)
        return len(error.children)


@app.workflow
def changing(ctx: WorkflowContext, code: Path):
    """It makes whatever calls the file lists, as if that were its code."""
    for word in code.read_text().split():
        ctx.enqueue("echo", {"word": word})
    ctx.wait(ctx.submit("simulate", target="g", check=False))


@app.workflow
def thousand(ctx: WorkflowContext):
    runs = [ctx.submit("echo", {"n": n}, target="g") for n in range(500)]
    runs += ctx.submit_many(
        {"flow": "echo", "inputs": {"n": n}, "target": "g"} for n in range(500, 1000)
    )
    return sum(run.output["n"] for run in ctx.wait(runs))


@app.workflow
def borrower(ctx: WorkflowContext):
    child = ctx.enqueue("fleeting", key="shared")
    ctx.sleep(0.3)
    return ctx.wait(child).status_code


@app.workflow
def nesting(ctx: WorkflowContext):
    ctx.once(lambda: ctx.enqueue("fleeting").id)


@app.job
def whose(ctx: Context):
    ctx.attach("who.txt", ctx.client.access.me().name)
    return ctx.client.access.me().name
