"""Flows that do what real ones do, apart from their work."""

from runyard import App, Reject

app = App()
app.command_flow("command", ["true"])


def nothing(ctx):
    pass


for number in range(100):
    app.flow(name=f"flow{number}")(nothing)


@app.flow
def echo(ctx, rows: list[dict[str, str]]):
    return rows


@app.flow
def log(ctx, lines: int):
    for number in range(lines):
        ctx.log.info("Posted line %d", number)
    ctx.progress(done=lines, total=lines)


@app.flow
def reject(ctx):
    raise Reject("NoSuchVendor", "There is no such vendor.")


@app.flow
def crash(ctx):
    raise LookupError("The button has moved.")


@app.flow(retries=1)
def flaky(ctx):
    if ctx.attempt == 1:
        raise ConnectionError("The server is busy.")


@app.flow(timeout=0.1)
def slow(ctx):
    ctx.wait_for_cancel(60)
    raise TimeoutError


@app.flow
async def coroutine(ctx):
    pass


@app.flow
def attach(ctx):
    (ctx.folder / "receipt.txt").write_text("Paid.\n" * 1000)


@app.flow
def use_client(ctx):
    return ctx.client.runs.get(ctx.id).flow
