"""Text on its way to a terminal."""

import re
import sys

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Keep users' text from acting as commands to the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def report(problem: str) -> None:
    """Print an error as one line, without the password of any URL in it."""
    line = re.sub(r"(://[^:/@\s]*:)\S*@", r"\1***@", " ".join(problem.split()))
    print(f"Error: {printable(line)}", file=sys.stderr, flush=True)
