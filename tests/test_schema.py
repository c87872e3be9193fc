"""Migrations, and what a process does with a schema that is not the one it needs."""

from pathlib import Path
from uuid import uuid4

import pytest
from alembic import command
from sqlalchemy import select

from runyard import Unavailable
from runyard.stores import access_tables, job_tables, tables
from runyard.stores.migrate import migrate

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
    WHERE k.connamespace = '{0}'::regnamespace
    UNION ALL
    SELECT 'index', tablename, indexdef FROM pg_indexes WHERE schemaname = '{0}'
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


def test_runs_and_logs_of_the_first_revision_survive_the_upgrade(site, monkeypatch):
    old = site.settings.model_copy(update={"namespace": f"old{site.settings.namespace}"})
    with monkeypatch.context() as patched:
        upgrade = command.upgrade
        patched.setattr(command, "upgrade", lambda config, _: upgrade(config, "0001"))
        patched.setattr(Path, "glob", lambda *_: [])
        migrate(old)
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


def test_another_revision_is_refused_with_the_next_step(site):
    with pytest.raises(Unavailable, match="Run `runyard migrate`"):
        site.client(namespace="absent").groups.list()
    site.sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="Upgrade"):
        site.client().groups.list()
    with pytest.raises(Unavailable, match="Upgrade"):
        migrate(site.settings)
