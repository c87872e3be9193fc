"""The oldest stores that are supported, and the newest. It also covers tests on given URLs."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import redis

from deployment.servers import fetched
from runyard_cli.embedded import programs
from runyard_cli.embedded.stack import running_stack

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
# Those that rest most on the SQL and the Lua.
TESTS = ["test_order", "test_limits", "test_job_queue", "test_schema", "test_pgbouncer"]


def oldest():
    return programs.postgres_folder(15), fetched("redis-server-7", "redis-server 7.0.*")


def newest():
    return fetched("newest-postgresql", "postgresql"), fetched("newest-redis", "redis-server")


@pytest.mark.parametrize("folders", [oldest, newest])
def test_the_stores_own_tests_pass_on(folders, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders())), prepend=os.pathsep)
    with (
        running_stack(tmp_path / "stack") as stack,
        psycopg.connect(stack.postgres.url, autocommit=True) as postgres,
        redis.from_url(stack.redis.url) as cache,
    ):
        majors = (
            postgres.info.server_version // 10_000,
            int(cache.info()["redis_version"].split(".")[0]),
        )
        assert majors == (15, 7) if folders is oldest else majors[0] >= 18 and majors[1] >= 8

        given = {"DATABASE_URL": stack.postgres.url, "REDIS_URL": stack.redis.url, "DOCKER": ""}
        environment = os.environ | {f"RUNYARD_TEST_{name}": it for name, it in given.items()}
        command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'inner'}"]
        files = [f"tests/{name}.py" for name in TESTS]
        subprocess.run([*command, *files], cwd=ROOT, env=environment, check=True)

        assert cache.info("commandstats")["cmdstat_evalsha"]["calls"] > 100
        assert cache.keys() == []
        assert not postgres.execute("SELECT FROM pg_database WHERE datname ~ 'test'").rowcount
