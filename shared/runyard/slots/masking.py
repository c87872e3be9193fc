"""Hides secrets in text, in JSON and in a stream, however a program has quoted them."""

import html
import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

_HIDDEN = b"***"
_adding = threading.Lock()


class Mask:
    """Empty, and then false, until a secret is added."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: frozenset[bytes] = frozenset()
        self._pattern = re.compile(b"(?!)")
        for secret in secrets:
            self.add(secret)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def add(self, secret: str) -> None:
        forms = self._forms | {_encoded(it) for it in _spellings(secret)}
        if forms != self._forms:
            longest_first = sorted(forms, key=len, reverse=True)
            self._pattern = re.compile(b"|".join(map(re.escape, longest_first)))
            self._forms = forms

    def data(self, data: bytes) -> bytes:
        return self._pattern.sub(_HIDDEN, data) if self._forms else data

    def text(self, text: str) -> str:
        return self.data(_encoded(text)).decode(errors="replace") if self._forms else text

    def value(self, value: Any) -> Any:
        """Of parsed JSON."""
        match value:
            case str():
                return self.text(value)
            case list():
                return [self.value(item) for item in value]
            case dict():
                return {self.text(key): self.value(item) for key, item in value.items()}
            case int() if _encoded(str(value)) in self._forms:
                return _HIDDEN.decode()
        return value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Of a stream: what can be shown, masked, and an end that may be the start of a secret."""
        first = max(0, len(data) - max(map(len, self._forms), default=0) + 1)
        whole = [found.span() for found in self._pattern.finditer(data) if found.end() > first]
        for cut in range(first, len(data)):
            end = data[cut:]
            unfinished = any(len(it) > len(end) and it.startswith(end) for it in self._forms)
            if unfinished and not any(start < cut < stop for start, stop in whole):
                return self.data(data[:cut]), end
        return self.data(data), b""


# Every secret that this process has handed out. One flow may well print what another has read.
everything = Mask()
# Outputs and files are data, and one flow's secret may be a common word in another's.
by_flow: dict[str, Mask] = defaultdict(Mask)


def remember(flow: str, secret: str) -> str:
    with _adding:
        everything.add(secret)
        by_flow[flow].add(secret)
    return secret


def _spellings(secret: str) -> set[str]:
    return {
        secret,
        secret.replace("\n", "\r\n"),
        *(it[1:-1] for it in (repr(secret), repr(_encoded(secret))[1:], json.dumps(secret))),
        json.dumps(secret, ensure_ascii=False)[1:-1],
        *(quoted(_encoded(secret), safe) for quoted in (quote, quote_plus) for safe in ("", "/")),
        html.escape(secret),
        html.escape(secret, quote=False),
        html.escape(secret, quote=False).replace('"', "&quot;"),
    }


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
