"""Charts as inline SVG. Every function escapes the text that it is given."""

import html
import math
from collections.abc import Sequence

import numpy as np

from pqdb.formats.escaping import printable

_WIDTH, _HEIGHT = 480, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 22, 16, 44
_MAX_HEAT_ROWS, _MAX_HEAT_COLUMNS = 64, 64
_MAX_BARS = 40
_MAP_SIZE, _MAP_MARGIN, _MAX_STRETCH = (1000, 520), 25, 2.5
_OUTLIER_SHARE, _POINTS_FOR_OUTLIERS = 0.002, 500
_SMALL_DOT, _LARGE_DOT, _POINTS_FOR_SMALL_DOTS = 3.2, 6, 200


def escape(text: object) -> str:
    return html.escape("\n".join(map(printable, str(text).split("\n"))))


def _svg(description: str, parts: Sequence[str], width: int = _WIDTH, height: int = _HEIGHT) -> str:
    opening = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}">'
    return f"{opening}{''.join(parts)}</svg>"


def _text(x: float, y: float, text: object, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {more}>{escape(text)}</text>'


def _rect(x: float, y: float, width: float, height: float, tip: str, more: str = 'class="c0"') -> str:
    box = f'x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}"'
    return f"<rect {box} {more}><title>{escape(tip)}</title></rect>"


def _dot(x: float, y: float, radius: float, style: str, tip: str) -> str:
    circle = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius}" class="{style}"'
    return f"<circle {circle}><title>{escape(tip)}</title></circle>"


def _axis_titles(x: str, y: str) -> list[str]:
    return [
        _text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 6, x),
        _text(-(_TOP + _HEIGHT - _BOTTOM) / 2, 12, y, more='transform="rotate(-90)"'),
    ]


def ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """About five round values that span a range."""
    span = high - low if high - low > 1e-6 * abs(high) else abs(high) or 1
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = max(next(unit * each for each in (1, 2, 5, 10) if unit * each * 6 >= span), 1 if whole else 0)
    first = math.floor(low / step + 1e-9)
    return [each * step for each in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _figure(value: float) -> str:
    if 1e4 <= value < 1e9:
        return f"{value / 1e3:g}k" if value < 1e6 else f"{value / 1e6:g}M"
    return f"{value:.4g}"


class _Frame:
    """Two axes with their grid."""

    def __init__(self, xs: list[float], ys: list[float], x_title: str, y_title: str) -> None:
        self._xs, self._ys = xs, ys
        self.parts = _axis_titles(x_title, y_title)
        for y in ys:
            self.parts.append(f'<path class="grid" d="M{_LEFT} {self.y(y):.1f}H{_WIDTH - _RIGHT}"/>')
            self.parts.append(_text(_LEFT - 7, self.y(y) + 4, _figure(y), "end"))
        self.parts += [_text(self.x(x), _HEIGHT - _BOTTOM + 17, _figure(x)) for x in xs]

    def x(self, value: float) -> float:
        return _LEFT + (value - self._xs[0]) / (self._xs[-1] - self._xs[0]) * (_WIDTH - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _TOP + (self._ys[-1] - value) / (self._ys[-1] - self._ys[0]) * (_HEIGHT - _TOP - _BOTTOM)

    def line(self, points: Sequence[tuple[float, float]]) -> None:
        path = "L".join(f"{self.x(x):.1f} {self.y(y):.1f}" for x, y in points)
        self.parts.append(f'<path class="line" d="M{path}"/>')


def descent(values: Sequence[float], title: str) -> str:
    frame = _Frame(ticks(1, len(values), whole=True), ticks(min(values), max(values)), "iteration", title)
    points = list(enumerate(values, 1))
    frame.line(points)
    dots = [_dot(frame.x(x), frame.y(y), 3, "c0", f"iteration {x}: {y:.5g}") for x, y in points]
    return _svg(f"{title} by iteration", frame.parts + dots)


def trade_off(points: Sequence[tuple[float, float, str, bool]]) -> str:
    """Points of latency, recall, a label, and whether to stress it."""
    latencies, recalls = [point[0] for point in points], [point[1] for point in points]
    xs, ys = ticks(0, 1.08 * max(latencies)), ticks(min(*recalls, 0.95) - 0.01, 1)
    frame = _Frame(xs, ys, "milliseconds a query", "measured recall@10")
    frame.line([point[:2] for point in points])
    for x, y, label, is_stressed in points:
        frame.parts.append(
            _dot(frame.x(x), frame.y(y), 6 if is_stressed else 4, "c1" if is_stressed else "c0", label)
        )
    return _svg("recall against latency", frame.parts)


def histogram(sizes: np.ndarray) -> str:
    width = max(1, math.ceil((int(sizes.max()) + 1) / _MAX_BARS))
    counts = np.bincount(sizes // width)
    xs, ys = ticks(0, len(counts) * width, whole=True), ticks(0, int(counts.max()), whole=True)
    frame = _Frame(xs, ys, "codes in a cell", "cells")
    for place in np.flatnonzero(counts).tolist():
        low, top = place * width, frame.y(counts[place])
        tip = f"{counts[place]:,} cells hold {low:,} to {low + width - 1:,} codes"
        bar = max(1, frame.x(low + width) - frame.x(low) - 1)
        frame.parts.append(_rect(frame.x(low), top, bar, frame.y(0) - top, tip))
    return _svg("cell sizes", frame.parts)


def heat(use: np.ndarray) -> str:
    """Each subspace's codewords from the most to the least used, as a multiple of an even share."""
    shares = -np.sort(-use, axis=1) * use.shape[1] / np.maximum(use.sum(axis=1, keepdims=True), 1)
    rows = np.array_split(np.arange(use.shape[0]), min(use.shape[0], _MAX_HEAT_ROWS))
    columns = np.array_split(np.arange(use.shape[1]), min(use.shape[1], _MAX_HEAT_COLUMNS))
    width, height = (_WIDTH - _LEFT - _RIGHT) / len(columns), (_HEIGHT - _TOP - _BOTTOM) / len(rows)
    parts = _axis_titles("codewords, most used first", "subspace")
    for down, subspaces in enumerate(rows):
        for across, ranks in enumerate(columns):
            share = float(shares[np.ix_(subspaces, ranks)].mean())
            strength = min(1, abs(math.log2(max(share, 1e-9))) / 2)
            style = f'class="{"c1" if share > 1 else "c0"}" opacity="{0.06 + 0.94 * strength:.2f}"'
            tip = f"subspace {subspaces[0]}: {share:.2f} of an even share"
            parts.append(
                _rect(_LEFT + across * width, _TOP + down * height, width + 0.02, height + 0.02, tip, style)
            )
    bottom = _HEIGHT - _BOTTOM
    parts += [_text(_LEFT - 7, _TOP + 9, 0, "end"), _text(_LEFT, bottom + 17, 1, "start")]
    parts += [
        _text(_LEFT - 7, bottom, use.shape[0] - 1, "end"),
        _text(_WIDTH - _RIGHT, bottom + 17, use.shape[1], "end"),
    ]
    return _svg("codeword use", ['<g shape-rendering="crispEdges">', *parts, "</g>"])


def scatter(points: np.ndarray, styles: Sequence[str], tips: Sequence[str]) -> str:
    """A few outliers are drawn at the edge, so that they do not shrink the rest."""
    size = np.array(_MAP_SIZE)
    share = _OUTLIER_SHARE if len(points) > _POINTS_FOR_OUTLIERS else 0
    low, high = np.quantile(points, [share, 1 - share], axis=0)
    scale = (size - 2 * _MAP_MARGIN) / np.maximum(high - low, 1e-9)
    scale = np.minimum(scale, _MAX_STRETCH * scale.min())  # fill the frame, but keep a thin cloud thin
    placed = np.clip(size / 2 + (points - (low + high) / 2) * scale * (1, -1), _LARGE_DOT, size - _LARGE_DOT)
    radius = _SMALL_DOT if len(points) > _POINTS_FOR_SMALL_DOTS else _LARGE_DOT
    dots = [_dot(x, y, radius, style, tip) for (x, y), style, tip in zip(placed, styles, tips, strict=True)]
    return _svg("a map of the sample", ['<g class="points">', *dots, "</g>"], *size.tolist())
