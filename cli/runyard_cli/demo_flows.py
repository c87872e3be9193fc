"""The demo's flows. Each stands for a robot that takes a while."""

import time

from runyard import App, Context

app = App()


def _work(ctx: Context, task: str) -> None:
    ctx.log.info("%s as %s on %s", task, ctx.run_as, ctx.machine)
    time.sleep(2)


@app.flow
def post_invoice(ctx: Context) -> None:
    _work(ctx, "Posting an invoice")


@app.flow
def approve_payment(ctx: Context) -> None:
    _work(ctx, "Approving a payment")


@app.flow(requires=["sap"])
def export_ledger(ctx: Context) -> None:
    _work(ctx, "Exporting the ledger")
