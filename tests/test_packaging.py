"""Each way to install gives a `runyard demo` that works far from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import watch_demo

ROOT = Path(__file__).parents[1]

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_runyard_runs_its_demo(terminal, source):
    programs = terminal.folder / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    install = [programs / "pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
    subprocess.run([*install, source(terminal.folder)], check=True)

    assert "9 runs: 9 succeeded." in watch_demo(terminal, programs / "runyard")
