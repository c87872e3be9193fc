"""What the warehouse's agents execute. The shop does not import this."""

from runyard import App, Context

app = App()


@app.flow
def ship_order(ctx: Context, number: str, item: str) -> dict[str, str]:
    ctx.log.info("Packing %s", item)
    return {"tracking": f"PARCEL-{number}"}
