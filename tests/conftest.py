"""One real Postgres and Redis for each test process, and a namespace of its own for each test."""

import os

import pytest

from runyard_cli.embedded.stack import running_stack
from support.commands import Terminal
from support.gate import Gate
from support.site import Site

for name in [name for name in os.environ if name.startswith(("RUNYARD_", "CELERY_", "FLOWER_"))]:
    del os.environ[name]


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def site(stack, tmp_path):
    with Site(stack.urls, tmp_path) as site:
        yield site


@pytest.fixture
def yard(site):
    return site.yard


@pytest.fixture
def gate(site):
    return Gate(site)


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as terminal:
        yield terminal
