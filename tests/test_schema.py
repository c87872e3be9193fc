"""Migrations, and what a process does with a schema that is not the one it needs."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import select

from deployment.later import STORES, has_the_later_functions, migrate_as_a_later_release
from runyard import InvalidState, Unavailable
from runyard.slots.attempt import Result
from runyard.stores import access_tables, job_tables, tables
from runyard.stores.migrate import migrate
from support.waiting import until

CATALOG = """
    SELECT 'column', c.relname, concat_ws(' ', a.attname, a.attnum,
        format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attidentity, a.attgenerated,
        pg_get_expr(d.adbin, d.adrelid))
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE c.relnamespace = '{0}'::regnamespace AND c.relkind IN ('r', 'S')
    UNION ALL
    SELECT 'constraint', c.relname, concat_ws(' ', k.conname, pg_get_constraintdef(k.oid))
    FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
    WHERE k.connamespace = '{0}'::regnamespace AND k.contype <> 'n' -- Postgres 18 names NOT NULL.
    UNION ALL
    SELECT 'index', tablename, replace(indexdef, ' WITH (fillfactor=''50'')', '') -- Undeclarable.
    FROM pg_indexes WHERE schemaname = '{0}'
"""


def catalog(site, schema):
    rows = site.sql(CATALOG.format(schema))
    return {
        (kind, table, text.replace(f"{schema}.", ""))
        for kind, table, text in rows
        if table != "alembic_version"
    }


def test_the_migrations_produce_the_declared_schema(site):
    assert job_tables.metadata is access_tables.metadata
    declared = f"declared_{site.settings.namespace}"
    site.sql(f"CREATE SCHEMA {declared}")
    with site.stores.postgres.connect() as connection:
        access_tables.metadata.create_all(
            connection.execution_options(schema_translate_map={None: declared})
        )
    migrated = catalog(site, site.settings.namespace)
    assert len(migrated) > 100
    assert migrated == catalog(site, declared)


def test_migrating_again_or_at_once_keeps_the_data(site, yard):
    yard.groups.create("g")
    run = site.submit()
    fresh = f"x{site.settings.namespace}"
    migrate(site.settings)
    at_once = [site.start("migrate", namespace=fresh) for _ in range(2)]
    assert [process.wait() for process in at_once] == [0, 0]

    assert yard.runs.get(run) == run
    assert len(site.stores.postgres.rows(select(tables.installation))) == 1
    assert site.client(namespace=fresh).runs.list() == []


def test_runs_and_logs_of_the_first_revision_survive_the_upgrade(site):
    old = site.settings.model_copy(update={"namespace": f"old{site.settings.namespace}"})
    with site.stores.postgres.transaction() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {old.namespace}")
        connection.exec_driver_sql(f"SET LOCAL search_path = {old.namespace}")
        config = Config(attributes={"connection": connection, "namespace": old.namespace})
        config.set_main_option("script_location", str(STORES / "migrations"))
        command.upgrade(config, "0001")
    with pytest.raises(Unavailable, match=r"at revision 0001.*Run `runyard migrate`"):
        site.client(namespace=old.namespace).groups.list()
    run_id = uuid4()
    site.sql(f"""
        INSERT INTO {old.namespace}.run (id, enqueued_on, waiting_since, flow, target, mode,
            priority, owner, account, requires, inputs)
        VALUES ('{run_id}', now(), now(), 'f', 'g', 'unattended',
            'high', 'system', '', '{{}}', '{{}}');
        INSERT INTO {old.namespace}.run_log VALUES ('{run_id}', 1, 0, 'kept')""")
    migrate(old)
    runs = site.client(namespace=old.namespace).runs
    assert (runs.get(run_id).priority, runs.logs(run_id)) == ("high", "kept")


def test_a_missing_schema_is_refused_with_the_next_step(site):
    with pytest.raises(Unavailable, match="Run `runyard migrate`"):
        site.client(namespace="absent").groups.list()


def test_a_newer_schema_that_only_adds_is_used_and_left_as_it_is(site, yard):
    machine, worker = site.puppet(), site.job_puppet()

    def work(client):
        run = client.runs.submit("simulate", target="g", key=uuid4().hex)
        job = client.jobs.enqueue("work", dependency_token="t", key=uuid4().hex)
        machine.turn()
        machine.finish(run, Result("failed", code="FlowError", message="no"))
        worker.work_off()
        assert client.runs.submit("simulate", target="g", key=run.key).state == "failed"
        assert client.jobs.enqueue("work", dependency_token="t", key=job.key).status_code == 30
        assert all([client.groups.list(), client.machines.list(), client.access.users()])

    work(yard)
    migrate_as_a_later_release(site, only_adds=True)
    work(yard)  # On connections that have the plans of before.
    work(site.client())
    migrate(site.settings)
    assert has_the_later_functions(site)


def test_an_older_release_does_not_put_its_functions_back(site):
    migrate_as_a_later_release(site)
    migrate(site.settings)
    assert has_the_later_functions(site)


def test_a_newer_schema_that_changes_more_needs_a_stop_and_is_then_refused(site):
    machine = site.puppet()
    site.sql("UPDATE worker SET renewed_on = now() + '1 hour'")
    with pytest.raises(InvalidState, match="stop every agent"):
        migrate_as_a_later_release(site, only_adds=False)
    machine.source.leave()
    migrate_as_a_later_release(site, only_adds=False)

    with pytest.raises(Unavailable, match="Upgrade"):
        site.client().groups.list()
    with pytest.raises(Unavailable, match="Upgrade"):
        migrate(site.settings)


def test_a_migration_that_waits_for_a_table_lets_work_pass(site, yard, monkeypatch):
    yard.groups.create("g")
    waiting = "SELECT 1 FROM pg_locks WHERE relation = 'run'::regclass AND NOT granted"
    with ThreadPoolExecutor() as threads:
        with site.stores.postgres.transaction(patient=True) as open_transaction:
            site.submit(transaction=open_transaction)
            migration = threads.submit(migrate, site.settings)
            until(lambda: site.sql(waiting))
            site.submit()
            assert not migration.done()
        migration.result()

    monkeypatch.setattr("runyard.stores.migrate._TRIES", 1)
    with site.stores.postgres.transaction() as open_transaction:
        site.submit(transaction=open_transaction)
        with pytest.raises(Unavailable, match="nothing was changed"):
            migrate(site.settings)
