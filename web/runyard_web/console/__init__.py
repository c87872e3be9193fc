"""The console: pages that are rendered on the server, and kept fresh by htmx."""

from runyard_web.console.app import create_console

__all__ = ["create_console"]
