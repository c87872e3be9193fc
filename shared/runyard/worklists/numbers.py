"""Numbers as people write them."""

import re
from decimal import Decimal

_CURRENCY = re.compile(r"[$£¥€₹₩₽₺₪]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)\b")
_SIGNED = re.compile(r"\((?P<owed>.+)\)|[-\u2212](?P<minus>.+)|(?P<after>.+)-|\+?(?P<plus>.+)")
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_LONGEST = 100


def _pattern(mark: str, grouper: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?P<gap>[{grouper}{_SPACERS}])\d{{3}}(?:(?P=gap)\d{{3}})*"
    lakhs = rf"[1-9]\d?(?:[{grouper}]\d\d)+[{grouper}]\d{{3}}" if grouper == "," else "(?!)"
    return re.compile(
        rf"(?=[{mark}]?\d)(?P<whole>\d*|{thousands}|{lakhs})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{{1,2}})?",
        re.ASCII,
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# The usual forms that can be read one way only, which need none of the work below.
_PLAIN = {
    ".": re.compile(r"-?(?:\d+\.(?:\d\d?|\d{4,})|[1-9]\d{0,2}(?:,\d{3})+\.\d+)", re.ASCII),
    ",": re.compile(r"-?(?:\d+,(?:\d\d?|\d{4,})|[1-9]\d{0,2}(?:\.\d{3})+,\d+)", re.ASCII),
}


def currency_of(text: str) -> str | None:
    return found[0] if (found := _CURRENCY.search(text)) else None


def number_readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark that the text allows."""
    if len(text) > _LONGEST:
        return {}
    if text.isascii() and text.isdigit():
        return dict.fromkeys(".,", Decimal(text))
    if _PLAIN["."].fullmatch(text):
        return {".": Decimal(text.replace(",", ""))}
    if _PLAIN[","].fullmatch(text):
        return {",": Decimal(text.replace(".", "").replace(",", "."))}
    signed = _SIGNED.fullmatch(_without_currency(text))
    if not signed or not signed.lastgroup:
        return {}
    sign, digits = "" if signed["plus"] else "-", signed[signed.lastgroup].strip()
    readings = {}
    for mark, pattern in _PATTERNS.items():
        if (parts := pattern.fullmatch(digits)) and not (parts["gap"] and parts["exponent"]):
            whole = re.sub(r"\D", "", parts["whole"])
            readings[mark] = Decimal(
                f"{sign}{whole}.{parts['fraction'] or ''}{parts['exponent'] or ''}"
            )
    return readings


def _without_currency(text: str) -> str:
    """A sign may stand outside the symbol, but digits on one side of it only."""
    parts = _CURRENCY.split(text, maxsplit=1)
    if sum(any(map(str.isdigit, part)) for part in parts) > 1:
        return text
    return "".join(part.strip() for part in parts)


def shortest(number: Decimal | str) -> str:
    """One spelling for each value."""
    text = number if isinstance(number, str) else f"{number:f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text
