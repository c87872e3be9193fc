"""Declaring flows, and finding them with `-A`."""

import subprocess
import sys

import pytest

from runyard import App, Context, InvalidInput
from runyard.flows.loading import load_app


def fine(ctx: Context):
    return 1


def forgot_context(month: str):
    pass


def yields(ctx: Context):
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.flow(forgot_context), "first parameter must be `ctx: Context`"),
        (lambda app: app.flow(yields), "not yield"),
        (lambda app: app.flow("name"), r"name=\.\.\."),
        (lambda app: app.flow(retries=-1)(fine), "fine: retries"),
        (lambda app: app.flow(name="simulate")(fine), "already a flow"),
        (lambda app: app.command_flow("c", "ls -l"), "as a list"),
        (lambda app: app.command_flow("c", ["awk", "{print $1}"]), "literal brace"),
        (lambda app: app.command_flow("c", ["ls", "{path.__class__}"]), "write an input as"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(declare, message):
    with pytest.raises(InvalidInput, match=message):
        declare(App())


def test_a_declared_function_stays_a_plain_function():
    assert App().flow(fine) is fine


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "has no App"),
        ("import runyard\na, b = runyard.App(), runyard.App()", "several apps"),
        ("\nimport no_such_module", r"line 2\): ModuleNotFoundError: .*no_such_module"),
        ("def (", "SyntaxError.*line 1"),
        ("import runyard\na = runyard.App()\n@a.flow\ndef f(ctx, x: 'Nope'): ...", "f: .*Nope"),
    ],
)
def test_a_module_that_cannot_be_used_says_why(tmp_path, monkeypatch, source, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / f"{tmp_path.name}.py"
    file.write_text(source)
    with pytest.raises(InvalidInput, match=message):
        load_app(str(file))


def test_the_client_loads_no_celery():
    check = "import sys; from runyard import *; Client(); assert 'celery' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_annotations_may_name_what_is_defined_later_or_only_for_type_checkers(tmp_path):
    (tmp_path / "later.py").write_text(
        "import typing, pydantic, runyard\n"
        "if typing.TYPE_CHECKING: from runyard import Context, Event\n"
        "app = runyard.App()\n"
        "@app.flow\n"
        "def pay(ctx: Context, invoices: list[Invoice]) -> Receipt: ...\n"
        "@app.step('Create')\n"
        "def note(ctx: Context, event: Event): ...\n"
        "class Invoice(pydantic.BaseModel):\n"
        "    number: int\n"
    )
    schema = load_app(str(tmp_path / "later.py")).flows["pay"].inputs_schema()
    assert schema["$defs"]["Invoice"]["required"] == ["number"]
