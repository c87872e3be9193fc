"""The examples, and the code in the README and the docs, as a reader would run them.

Blocks marked `python` or `sh` are executed, and those marked `console` are not. A Python block
that starts with `# flows.py` goes to the agent.
"""

import json
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from runyard_cli.embedded.stack import free_port
from support.waiting import until

pytestmark = pytest.mark.walkthrough

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if blocks(page, "python") or blocks(page, "sh")
]


def test_three_agents_archive_this_repository_though_one_is_killed(terminal):
    terminal.start("runyard", "up").said("Serving")
    script, saved = ROOT / "examples/archive/main.py", terminal.folder / "saved"
    output = terminal.run(sys.executable, script, source := ROOT / "shared", saved)

    assert "Killing archiver-2" in output
    assert int(re.search(r"All (\d+) archives match", output)[1]) > 100
    assert (saved / "runyard/client.py.tar.gz").exists()
    terminal.run(
        "sh", "-c", 'cd "$0" && sha256sum --quiet --check "$1"', source, saved / "SHA256SUMS"
    )


def test_the_import_goes_on_after_a_pause_and_a_kill(site, yard, tmp_path):
    source, database = tmp_path / "contacts.jsonl", tmp_path / "contacts.db"
    contacts = [{"email": f"user{n}@example.com", "name": f"User {n}"} for n in range(3000)]
    source.write_text("\r\n".join(map(json.dumps, contacts)) + "\n\n", "utf-8-sig")
    example = {"app": str(ROOT / "examples/bulk_import/jobs.py"), "lease_seconds": 2}
    job = yard.jobs.enqueue("import_contacts", {"source": source, "database": database, "batch": 5})
    scheduler = site.job_worker(**example)
    until(lambda: yard.jobs.get(job).friendly_message)
    yard.jobs.pause(job)
    site.job_in(10, job)
    yard.jobs.resume(job)
    site.job_in(20, job)
    scheduler.kill()
    site.job_worker(**example)

    assert site.wait_job(job).attempt == 3
    with closing(sqlite3.connect(database)) as imported:
        assert imported.execute("SELECT count(*) FROM contact").fetchone() == (3000,)


def test_the_newsletter_reaches_a_local_mail_server(site, yard):
    class Mailbox(list):
        async def handle_RCPT(self, server, session, envelope, address, options):
            envelope.rcpt_tos.append(address)
            return "550 No such user" if address.startswith("gone") else "250 OK"

        async def handle_DATA(self, server, session, envelope):
            self.extend(envelope.rcpt_tos)
            return "250 OK"

    mailbox, readers = Mailbox(), [f"reader{n}@example.com" for n in range(30)]
    server = Controller(mailbox, "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    site.callback(server.stop)
    site.job_worker(app=str(ROOT / "examples/bulk_email/jobs.py"))
    letter = {"to": [*readers, "gone@example.com"], "subject": "Hi", "text": "News."}

    ended = site.wait_job(yard.jobs.enqueue("newsletter", letter | {"port": server.port}))
    assert ended.output == {"sent": 30, "failed": ["gone@example.com"]}
    assert sorted(mailbox) == sorted(readers)


def test_the_month_end_close_posts_each_invoice_once(site, terminal):
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope.content.decode())
            return "250 OK"

    server = Controller(mails := Mailbox(), "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    site.callback(server.stop)
    password, folder = "correct-horse-battery", terminal.folder / "close"
    terminal.environment |= site.settings.environment() | {
        "RUNYARD_SECRET_LEDGER_PASSWORD": password,
        "SMTP_SERVER": f"127.0.0.1:{server.port}",
    }
    output = terminal.run(sys.executable, ROOT / "examples/month_end/main.py", folder)

    for line in (
        *("2000 new, 0 already", "0 new, 2000 already", "1960 succeeded and 40 failed"),
        *("robot-17 took 5 runs", "--password ***", "Retried 40", "2000 postings of 2000 invoices"),
    ):
        assert line in output
    assert int(re.search(r"(\d+) logins at once", output)[1]) <= 5
    [mail] = mails
    assert "MachineQuarantined: robot-17" in mail
    logs = "".join(log.read_text() for log in folder.glob("*.log"))
    assert password not in site.everything_stored() + logs + output + mail


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_works(site, terminal, page):
    python = blocks(page, "python")
    flows = [block for block in python if block.startswith("# flows.py")]
    program = [block for block in python if block not in flows]
    (terminal.folder / "flows.py").write_text("\n".join(flows))
    terminal.environment |= site.settings.environment()
    up = terminal.start("runyard", "up", *["--app=flows"] * bool(flows)).said("Serving")

    terminal.run(sys.executable, "-c", "\n".join(program))
    terminal.run("sh", "-ec", "\n".join(blocks(page, "sh")))
    own_jobs = site.yard.jobs.list("statuscode eq 30 and not (startswith(handler, 'runyard.'))")
    assert site.yard.runs.list(state="succeeded") or own_jobs
    assert site.yard.runs.list(state="failed") == site.yard.jobs.list("statuscode eq 31") == []
    assert up.process.poll() is None


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
