"""Hides secrets in text, in JSON, in files and in a stream, however a program has quoted them."""

import json
import re
import threading
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus
lazy import html

_HIDDEN = b"***"
# A secret shorter than this turns up by chance inside numbers and words.
_DISTINCTIVE = 8
# Error messages shorten a long value to its two ends.
_FRAGMENTS = range(12, 65)
# Robot Framework's reports keep long messages as zlib in Base64.
_PACKED = re.compile(rb'(?<=")e[JN][A-Za-z0-9+/]{8,}={0,2}(?=")')
_MOST_UNPACKED = 1 << 27
_adding = threading.Lock()


class Mask:
    """Empty, and then false, until a secret is added.

    One `for_data` changes as little as it can. Any other hides whatever may be part of a secret.
    """

    def __init__(self, secrets: Iterable[str] = (), for_data: bool = False) -> None:
        self._for_data = for_data
        self._secrets: set[str] = set()
        self._forms: frozenset[bytes] = frozenset()
        self._heads: frozenset[bytes] = frozenset()
        self._pattern = re.compile(b"(?!)")
        for secret in secrets:
            self.add(secret)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def add(self, secret: str) -> None:
        if secret in self._secrets:
            return
        bare = secret.strip() or secret
        texts = _spellings(secret) | _spellings(bare)
        if not self._for_data:
            texts |= {part for size in _FRAGMENTS for part in (bare[:size], bare[-size:])}
        wide = (bare.encode(it, "replace") for it in ("utf-16-le", "utf-16-be"))
        forms = self._forms.union(map(_encoded, texts), wide)
        longest_first = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(self._expression, longest_first)))
        self._heads = frozenset(form[:size] for form in forms for size in (1, 2, 3))
        self._forms = forms
        self._secrets.add(secret)

    def data(self, data: bytes) -> bytes:
        return self._pattern.sub(_HIDDEN, data) if self._forms else data

    def text(self, text: str) -> str:
        return self.data(_encoded(text)).decode(errors="replace") if self._forms else text

    def file(self, content: bytes) -> bytes:
        if not self._forms:
            return content
        if b"\0" in content:  # A binary file has offsets, so its length must stay.
            return self._pattern.sub(lambda found: re.sub(rb"[^\0]", b"*", found[0]), content)
        return _PACKED.sub(self._repacked, self.data(content))

    def value(self, value: Any) -> Any:
        """Of parsed JSON."""
        match value:
            case str():
                return self.text(value)
            case list():
                return [self.value(item) for item in value]
            case dict():
                return {self.text(key): self.value(item) for key, item in value.items()}
            case int() if str(value) in self._secrets:
                return _HIDDEN.decode()
        return value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Of a stream: what can be shown, masked, and an end that may be the start of a secret."""
        first = max(0, len(data) - max(map(len, self._forms), default=0) + 1)
        whole = [found.span() for found in self._pattern.finditer(data) if found.end() > first]
        for cut in range(first, len(data)):
            if data[cut : cut + 3] in self._heads and not any(a < cut < b for a, b in whole):
                end = data[cut:]
                if any(len(it) > len(end) and it.startswith(end) for it in self._forms):
                    return self.data(data[:cut]), end
        return self.data(data), b""

    def _expression(self, form: bytes) -> bytes:
        if self._for_data and len(form) < _DISTINCTIVE:
            return rb"(?<![A-Za-z0-9])(?<![0-9][.,])%s(?![A-Za-z0-9]|[.,][0-9])" % re.escape(form)
        return re.escape(form)

    def _repacked(self, found: re.Match[bytes]) -> bytes:
        with suppress(ValueError, zlib.error):
            plain = zlib.decompressobj().decompress(b64decode(found[0]), _MOST_UNPACKED)
            if (masked := self.data(plain)) != plain:
                return b64encode(zlib.compress(masked, 9))
        return found[0]


def new_masks() -> tuple[Mask, dict[str, Mask]]:
    return Mask(), defaultdict(partial(Mask, for_data=True))


# Logs get every secret that this process has handed out, since one flow may print what another has
# read. Outputs and files get only their own flow's, which may be a common word in another's.
everything, by_flow = new_masks()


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
