"""Bulk e-mail: a parent flow, and one job for each message, of which four are sent at a time.

python -m aiosmtpd -n    # a local server that prints what it gets (pip install aiosmtpd)
runyard up -A examples/bulk_email/jobs.py
runyard job enqueue newsletter -d subject=Hello -d text=Hi -d 'to:=["ana@example.com"]' --wait
"""

import smtplib
from email.message import EmailMessage

from runyard import App, Context, Reject, StatusCode, WorkflowContext

app = App()


@app.job(operation_type=2, retries=5, concurrency=4)
def send_email(ctx: Context, to: str, subject: str, text: str, port: int) -> None:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "news@example.com", to, subject
    # A job can run twice. With the same id, mail programs show the message once.
    message["Message-ID"] = f"<{ctx.id}@example.com>"
    message.set_content(text)
    with smtplib.SMTP("127.0.0.1", port, local_hostname="localhost", timeout=30) as server:
        try:
            server.send_message(message)
        except smtplib.SMTPRecipientsRefused as refusal:
            if all(code >= 500 for code, _ in refusal.recipients.values()):
                raise Reject("Undeliverable", to) from None
            raise


@app.workflow
def newsletter(ctx: WorkflowContext, to: list[str], subject: str, text: str, port: int = 8025):
    ctx.stage("Sending")
    letter = {"subject": subject, "text": text, "port": port}
    jobs = ctx.enqueue_many({"name": "send_email", "data": letter | {"to": each}} for each in to)
    ended = ctx.wait(jobs, check=False)
    failed = [
        each for each, job in zip(to, ended, strict=True) if job.status_code != StatusCode.SUCCEEDED
    ]
    return {"sent": len(to) - len(failed), "failed": failed}
