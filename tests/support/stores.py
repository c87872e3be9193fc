"""Where the tests' stores come from: containers, given URLs, or else the embedded stack."""

import os
import secrets
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import psycopg
import pytest

from runyard import Unavailable
from runyard.stores.redis import Redis
from runyard_cli.embedded.stack import Stack, running_stack


def chosen_stack(folder):
    if os.environ.get("RUNYARD_TEST_DOCKER"):
        return _containers()
    urls = [os.environ.get(f"RUNYARD_TEST_{store}_URL") for store in ("DATABASE", "REDIS")]
    if any(urls) and not all(urls):
        pytest.exit("Set both RUNYARD_TEST_DATABASE_URL and RUNYARD_TEST_REDIS_URL, or neither.")
    return _given(*urls) if all(urls) else _throwaway(folder)


@contextmanager
def _throwaway(folder):
    """Each test creates a schema, and no test cuts the power."""
    with running_stack(folder) as stack:
        with psycopg.connect(stack.urls.database_url, autocommit=True) as server:
            server.execute("ALTER SYSTEM SET fsync = off")
            server.execute("SELECT pg_reload_conf()")
        yield stack


@contextmanager
def embedded_stack(folder):
    with ExitStack() as cleanup:
        try:
            stack = cleanup.enter_context(running_stack(folder))
        except Unavailable as error:
            if str(error).startswith("Cannot fetch"):
                skip_outside_ci(str(error))
            raise
        yield stack


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def in_database(url, name):
    return urlsplit(url)._replace(path=f"/{name}").geturl()


@contextmanager
def _containers():
    from testcontainers.community.postgres import PostgresContainer
    from testcontainers.community.redis import RedisContainer

    password = secrets.token_hex(16)
    postgres = PostgresContainer("postgres:18", username="runyard", password=password)
    redis = RedisContainer("redis:8", password=password)
    with postgres.with_command("postgres -N 300"), redis:
        login = f"{password}@127.0.0.1"
        yield _stack(
            f"postgresql://runyard:{login}:{postgres.get_exposed_port(5432)}/postgres",
            f"redis://:{login}:{redis.get_exposed_port(6379)}/0",
        )


@contextmanager
def _given(database_url, redis_url):
    """These outlast the tests, which keep to a database of their own and leave nothing behind."""
    name = f"runyard_test_{secrets.token_hex(6)}"
    own_url = in_database(database_url, name)
    with psycopg.connect(database_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield _stack(own_url, redis_url)
            _delete_keys(own_url, redis_url)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _delete_keys(database_url, redis_url):
    with psycopg.connect(database_url) as database, closing(Redis(redis_url)) as redis:
        made = "SELECT schemaname FROM pg_tables WHERE tablename = 'installation'"
        for (namespace,) in database.execute(made):
            if keys := list(redis.client.scan_iter(f"{namespace}:*", count=1000)):
                redis.client.unlink(*keys)


def _stack(database_url, redis_url):
    """Its servers can be reached, and not restarted."""
    urls = (database_url, redis_url)
    return Stack(*(SimpleNamespace(url=url, port=urlsplit(url).port) for url in urls))
