"""What a later release of Runyard would do to the schema."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest

from runyard.stores import migrate
from runyard.stores.connect import REVISION

STORES = Path(migrate.__file__).parent
MIGRATION = """
from alembic import op

revision, down_revision, only_adds = "9999", "{before}", {only_adds}

def upgrade():
    for table in {tables}:
        op.execute(f'ALTER TABLE "{{table}}" ADD novelty int NOT NULL DEFAULT 7')
    op.execute("CREATE TABLE novelty (id int)")
"""


def migrate_as_a_later_release(site, only_adds=None):
    """Replace the functions. Unless `only_adds` is None, also give every table a new column."""
    folder = Path(mkdtemp(dir=site.folder))
    for part in ("migrations", "sql"):
        shutil.copytree(STORES / part, folder / part)
    for file in folder.glob("sql/*.sql"):
        file.write_text(file.read_text().replace("\nBEGIN\n", "\nBEGIN -- later\n"))
    if only_adds is not None:
        found = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
        tables = [name for (name,) in found if name != "alembic_version"]
        text = MIGRATION.format(before=REVISION, only_adds=only_adds, tables=tables)
        (folder / "migrations/versions/9999_later.py").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrate, "_HERE", folder)
        patch.setattr(migrate, "version", lambda _: "9999")
        migrate.migrate(site.settings)


def has_the_later_functions(site):
    [(source,)] = site.sql("SELECT prosrc FROM pg_proc WHERE oid = 'take_turn'::regproc")
    return "-- later" in source
