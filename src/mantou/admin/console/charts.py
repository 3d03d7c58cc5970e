"""Lay out a line chart as SVG coordinates, so that it needs no script and no inline style."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mantou.admin.views import Sample

WIDTH, HEIGHT = 600, 160
_WINDOWS_MINUTES = (2, 10, 30, 60)


@dataclass(frozen=True, slots=True)
class Chart:
    minutes: int
    top: int
    # For each series, the points of its line and of the area under it.
    series: list[tuple[str, str]]

    @property
    def ticks(self) -> list[str]:
        return [_short(self.top), _short(self.top // 2), "0"]


def chart(samples: Sequence[Sample], fields: Sequence[str], now_ms: int) -> Chart:
    """Plot the last hour, or the shortest window that holds a younger broker's whole life."""
    age_ms = now_ms - samples[0].time_ms if samples else 0
    minutes = next((m for m in _WINDOWS_MINUTES if age_ms <= m * 60_000), _WINDOWS_MINUTES[-1])
    top = _round_up(max((getattr(s, field) for s in samples for field in fields), default=0))
    xs = [
        max(0, WIDTH * (1 - (samples[-1].time_ms - s.time_ms) / (minutes * 60_000)))
        for s in samples
    ]
    series = []
    for field in fields if samples else ():
        ys = (HEIGHT * (1 - getattr(sample, field) / top) for sample in samples)
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        series.append((line, f"{xs[0]:.1f},{HEIGHT} {line} {WIDTH},{HEIGHT}"))
    return Chart(minutes, top, series)


def _round_up(peak: float) -> int:
    """A round number above the peak, whose half is whole."""
    if peak < 10:
        return 10
    unit: int = 10 ** int(math.log10(peak))
    return next(unit * step for step in (2, 3, 4, 6, 8, 10, 20) if unit * step > peak)


def _short(value: int) -> str:
    for limit, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if value >= limit:
            return f"{value / limit:g}{suffix}"
    return str(value)
