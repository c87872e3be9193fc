"""The backup and the restore of docs/operations.md."""

import subprocess

import psycopg
import pytest

from deployment.servers import operate
from runyard import InvalidState, PermissionDenied
from runyard.restoring import hold_after_restore, release_jobs
from runyard_cli.embedded.programs import postgres_folder
from support.gate import Gate
from support.site import Site, ids
from support.stores import in_database
from support.waiting import until


def contents(site):
    """Every row and every sequence, but for what each heartbeat changes."""
    tables = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
    names = {name for (name,) in tables} - {"worker"}
    rows = {name: sorted(site.sql(f'SELECT t::text FROM "{name}" t')) for name in names}
    numbers = "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = current_schema"
    return rows | dict(site.sql(numbers))


class Database:
    def __init__(self, stack, folder):
        self._server, self._dump = stack.postgres.url, folder / "runyard.dump"
        self.urls = stack.urls.model_copy(update={"database_url": self.url("live")})
        self._administer("CREATE DATABASE live")

    def url(self, name):
        return in_database(self._server, name)

    def back_up(self, site):
        options = ["--format=custom", f"--schema={site.settings.namespace}", "--file", self._dump]
        self._run("pg_dump", *options, self.url("live"))

    def restore(self):
        """Under a name by which no service knows it."""
        self._administer("DROP DATABASE live WITH (FORCE)")
        self._administer("CREATE DATABASE restored")
        options = ["--single-transaction", "--no-owner", "--role=runyard"]
        self._run("pg_restore", *options, "--dbname", self.url("restored"), self._dump)

    def switch(self):
        self._administer("ALTER DATABASE restored RENAME TO live")

    def _administer(self, statement):
        with psycopg.connect(self._server, autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        subprocess.run([postgres_folder(None) / program, *arguments], check=True)


@pytest.mark.deployment
def test_a_dump_alone_brings_everything_back(own_stack, tmp_path):
    database = Database(own_stack, tmp_path)
    with Site(database.urls, tmp_path) as site:
        yard, machine = site.yard, site.puppet()
        done = site.submit()
        machine.work_off()
        machine.source.leave()
        first, second, moved = (site.submit() for _ in range(3))
        high = site.submit(priority="high")
        yard.runs.move_to_top(moved)
        job = yard.jobs.enqueue("echo", {"large": "x" * 100_000}, dependency_token="t")
        yard.access.create_user("ana")
        yard.access.create_token("ana")
        before = contents(site)
        database.back_up(site)

        database.restore()
        database.switch()
        own_stack.redis.stop()
        own_stack.redis.start()
        assert contents(site) == before
        assert operate("after-restore", env=site.environment())[0] == 0
        assert operate("release-jobs", env=site.environment())[0] == 0
        yard.groups.set_maintenance("g", False)

        later = site.submit()
        assert site.puppet().work_off() == ids(moved, high, first, second, later)
        site.job_worker()
        assert site.wait_job(job).output == {"large": 100_000}
        assert yard.runs.get(done).state == "succeeded"


@pytest.mark.deployment
def test_nothing_is_repeated_though_redis_and_the_workers_know_more(own_stack, tmp_path):
    database = Database(own_stack, tmp_path)
    with Site(database.urls, tmp_path) as site:
        yard, gate, ledger = site.yard, Gate(site), tmp_path / "ledger"
        services = [site.job_worker(), site.agent()]
        running, locked = gate.submit(), gate.enqueue()
        gate.entered(2)
        paid, harmless = (site.submit("tally", {"ledger": ledger, "seconds": 0}) for _ in range(2))
        database.back_up(site)
        gate.open()
        site.wait(harmless), site.wait_job(locked)
        yard.groups.create("newer")
        site.submit(target="newer")

        database.restore()
        restored = site.environment(database_url=database.url("restored"))
        status, output = operate("after-restore", env=restored)
        assert (status, "maintenance: g." in output, "since: 2." in output) == (0, True, True)
        assert yard.stores.redis.client.keys("*{newer}*") == []
        database.switch()

        until(lambda: yard.machines.get("m1").online)
        until(lambda: site.sql("SELECT 1 FROM worker WHERE handlers <> '{}'"))
        yard.groups.create("fresh")
        site.agent("m2", group="fresh")
        assert site.wait(site.submit(target="fresh")).state == "succeeded"
        assert yard.runs.get(running).error_code == "MachineLost"
        assert "maintenance" in yard.runs.explain(paid).message
        assert yard.jobs.explain(locked).reason == "held"
        assert (len(gate.ledger), ledger.read_text().split()) == (4, ids(paid, harmless))

        yard.runs.cancel(paid)
        yard.groups.set_maintenance("g", False)
        assert operate("release-jobs", env=site.environment())[0] == 0
        assert (site.wait(harmless).state, site.wait_job(locked).status_code) == ("succeeded", 30)
        assert ledger.read_text().split() == ids(paid, harmless, harmless)
        assert [service.process.poll() for service in services] == [None, None]


def test_the_hold_stops_every_start_until_it_is_released(site, yard):
    yard.groups.create("g", queue_timeout=3600)
    yard.groups.create("broken")
    yard.groups.set_maintenance("broken", True)
    run, job = site.submit(), yard.jobs.enqueue("work")
    site.sql("UPDATE run SET waiting_since = now() - interval '1 day'")
    assert [hold_after_restore(yard).groups for _ in range(2)] == [["g"], []]

    site.timers.enforce_queue_timeouts()
    machine, worker = site.puppet(), site.job_puppet()
    assert machine.work_off() + worker.work_off() == []
    assert "runyard release-jobs" in yard.jobs.explain(job).message

    release_jobs(yard)
    assert (worker.work_off(), machine.work_off()) == (ids(job), [])
    yard.groups.set_maintenance("g", False)
    assert machine.work_off() == ids(run)
    with pytest.raises(InvalidState, match="not on hold"):
        release_jobs(yard)


def test_both_steps_are_for_admins_and_are_audited(yard):
    yard.access.create_user("ana", roles=["reader"])
    yard.access.create_user("bob", roles=["environment-admin"])
    for step in (hold_after_restore, release_jobs):
        with pytest.raises(PermissionDenied):
            step(yard.acting_as("ana"))
        step(yard.acting_as("bob"))
    actions = [entry.action for entry in yard.access.audit(actor="bob")]
    assert actions == ["release", "hold after restore"]
