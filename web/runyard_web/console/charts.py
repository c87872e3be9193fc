"""The geometry of the charts, for an SVG that is one unit wide for each value and 100 high."""

from collections.abc import Sequence
from typing import NamedTuple

# The highest value stays clear of the edge.
_HEIGHT = 94


class Bar(NamedTuple):
    x: int
    y: float
    height: float


def line(values: Sequence[float]) -> str:
    """The points of a line from the left edge to the right."""
    top, stride = max(values) or 1, len(values) / (len(values) - 1)
    return " ".join(
        f"{n * stride:.2f},{100 - _HEIGHT * value / top:.1f}" for n, value in enumerate(values)
    )


def bars(*series: Sequence[float | None]) -> list[list[Bar]]:
    """For each series its bars, which stand on those of the series before it."""
    top = max(totals(*series)) or 1
    floors, stacked = [100.0] * len(series[0]), []
    for values in series:
        layer = []
        for x, value in enumerate(values):
            if value:
                height = max(2, _HEIGHT * value / top)
                floors[x] -= height
                layer.append(Bar(x, round(floors[x], 1), round(height, 1)))
        stacked.append(layer)
    return stacked


def totals(*series: Sequence[float | None]) -> list[float]:
    return [sum(filter(None, column)) for column in zip(*series, strict=True)]
