"""Everything, migration included, behind PgBouncer in transaction mode."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psycopg
import pytest

from runyard.processes import posix
from runyard.processes.tree import ProcessTree
from runyard_cli.embedded.stack import free_port
from support.gate import Gate
from support.site import Site
from support.stores import skip_outside_ci
from support.waiting import until

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
SETTINGS = """
[databases]
* = host=127.0.0.1 port={postgres}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@pytest.fixture
def pooled_urls(stack):
    if not PROGRAM:
        skip_outside_ci("PgBouncer is not installed")
    port, direct = free_port(), urlsplit(stack.postgres.url)
    url = stack.postgres.url.replace(f":{direct.port}/", f":{port}/")
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{direct.username}" "{direct.password}"')
        (folder / "ini").write_text(SETTINGS.format(postgres=direct.port, port=port, folder=folder))
        if user := posix.unprivileged():
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, user["user"])
        bouncer = ProcessTree([PROGRAM, "-q", str(folder / "ini")], **user)

        def answers():
            with suppress(psycopg.OperationalError), psycopg.connect(url):
                return True

        until(answers)
        yield stack.urls.model_copy(update={"database_url": url})
        bouncer.stop(0)


def test_work_flows_through_a_pooler(pooled_urls, tmp_path):
    with Site(pooled_urls, tmp_path) as site:
        services = [site.job_worker(), site.agent("m1", "--slots=4")]
        held, retried = Gate(site).submit(), site.submit("flaky", {"failures": 1})
        runs = [site.submit("chatty", {"word": "hi"}) for _ in range(50)]
        jobs = [site.yard.jobs.enqueue("echo", dependency_token="t") for _ in range(10)]
        site.yard.runs.cancel(held)

        assert {site.wait(run).state for run in [*runs, retried]} == {"succeeded"}
        assert {site.wait_job(job).status_code for job in jobs} == {30}
        assert site.wait(held).state == "canceled"
        assert "hi on stdout" in site.yard.runs.logs(runs[-1])
        assert not [service.output for service in services if "Cannot use" in service.output]
