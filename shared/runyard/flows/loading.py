"""Finds the `App` that `-A` names."""

import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType

import runyard
from runyard.errors import InvalidInput
from runyard.flows.app import App
from runyard.flows.context import serve_app


def load_app(reference: str | None) -> App:
    """`reference` is a module or a .py file, with `:name` after it if it has several apps."""
    if reference is None:
        serve_app(bare := App())
        return bare
    source, _, name = reference.partition(":")
    module = _imported(source)
    apps = {
        id(it): it for key, it in vars(module).items() if name in ("", key) and isinstance(it, App)
    }
    if len(apps) != 1:
        problem = "several apps. Name one, as in" if apps else "no App. Name one, as in"
        raise InvalidInput(
            f"{reference} has {problem} `-A {source}:app` for `app = runyard.App()`."
        )
    [app] = apps.values()
    for declared in (*app.flows.values(), *app.handlers.values()):
        declared.prepare()
    serve_app(app)
    return app


def _imported(source: str) -> ModuleType:
    path = Path(source)
    is_file = path.suffix == ".py" or len(path.parts) > 1
    folder, name = (path.resolve().parent, path.stem) if is_file else (Path.cwd(), source)
    sys.path.insert(0, str(folder))
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InvalidInput(
                f"There is no module {name!r} in {folder}. Give -A your module or file of flows."
            ) from None
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InvalidInput(
            f"Cannot import {source}{_place(error, folder)}: {cause}. Fix that, and start again."
        ) from None


def _place(error: BaseException, folder: Path) -> str:
    """The last line of the user's own code on the way to the error."""
    others = (sys.prefix, str(Path(runyard.__file__).parent))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.startswith(str(folder)) and not frame.filename.startswith(others):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""
