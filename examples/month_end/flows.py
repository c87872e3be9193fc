"""The robot of the month-end close, and the alert for a machine that needs a person."""

import os
import smtplib
from datetime import date
from decimal import Decimal
from email.message import EmailMessage
from pathlib import Path

from ledger import Ledger, VendorBlocked

from runyard import App, Context, Event, Reject

app = App(version="2027.1")
FOLDER = Path(os.environ.get("MONTH_END_FOLDER", "."))


@app.flow(timeout=120)
def post_invoice(ctx: Context, invoice: str, vendor: str, amount: Decimal, due: date) -> str:
    ledger, password = Ledger(FOLDER / "ledger.db"), ctx.secret("ledger_password")
    if (FOLDER / f"{ctx.machine}.broken").exists():
        # Careless, as real tools are. The password is masked all the same.
        raise OSError(f"Cannot start: ledger-gui --password {password}")
    with ledger.logged_in(password):
        try:
            ledger.post(invoice, vendor, str(amount))
        except VendorBlocked:
            raise Reject("VendorBlocked", f"{vendor} is blocked for payment.") from None
    return f"Posted, for {due}."


@app.step("MachineLost", name="alert_on_loss", retries=10)
@app.step("MachineQuarantined", name="alert_on_quarantine", retries=10)
def alert(ctx: Context, event: Event) -> None:
    """Mails it if SMTP_SERVER is set, as host:port. The job's log has it either way."""
    mail = EmailMessage()
    mail["From"], mail["To"] = "runyard@example.com", "operations@example.com"
    mail["Subject"] = f"{event.message}: {event.payload['name']}"
    mail.set_content(event.payload["reason"])
    print(mail)
    if server := os.environ.get("SMTP_SERVER"):
        with smtplib.SMTP(server, timeout=30, local_hostname="localhost") as smtp:
            smtp.send_message(mail)
