"""One real Postgres and Redis for each test process, and a namespace of its own for each test."""

import os
import sys

import pytest

from support.commands import Terminal
from support.gate import Gate
from support.site import Site
from support.stores import chosen_stack, embedded_stack

for name in [name for name in os.environ if name.startswith(("RUNYARD_", "CELERY_", "FLOWER_"))]:
    if not name.startswith("RUNYARD_TEST_"):
        del os.environ[name]
# Hundreds of processes are started, and each would compile Runyard anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with chosen_stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def own_stack(tmp_path):
    """Stores that the test may stop and start, whichever ones the other tests share."""
    with embedded_stack(tmp_path / "stack") as stack:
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
