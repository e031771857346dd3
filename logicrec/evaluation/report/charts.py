"""Charts with confidence intervals, as SVG to put inside a page."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from logicrec.evaluation.confidence_intervals import Estimate

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 300, 66, 462, 12, 254
_BAR_HEIGHT, _CHARACTER_WIDTH, _MAX_LABEL_LENGTH = 28, 7, 28


class ChartBar(NamedTuple):
    """One bar of a chart, with the interval of `estimate` as its whisker."""

    label: str
    estimate: Estimate
    colour: str


class ChartPoint(NamedTuple):
    """One point of a series, with the interval of `y` as its whisker."""

    x: float
    y: Estimate


class _Axis:
    """Maps values from 0 to a round number at or above `maximum` onto the pixels `start` to `end`."""

    def __init__(self, maximum: float, start: float, end: float, min_step: float = 0.0) -> None:
        maximum = maximum or 1.0
        unit = 10.0 ** math.floor(math.log10(maximum / 5))
        step = max(min_step, next(unit * multiple for multiple in (1, 2, 5, 10, 20) if unit * multiple * 5 >= maximum))
        self.ticks = [step * number for number in range(math.ceil(maximum / step - 1e-9) + 1)]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * min(value / self.ticks[-1], 1), 1)


def _draw_text(x: float, y: float, content: str, anchor: str = "middle", attributes: str = "") -> str:
    """Return an SVG text element with the escaped `content`. `attributes` is inserted unescaped."""
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {attributes}>{escape(content)}</text>'


def _draw_tooltip(label: str, estimate: Estimate) -> str:
    """Return an SVG title element with `label` and the value and interval of `estimate`."""
    return f"<title>{escape(label)}: {estimate.value:.4g} [{estimate.low:.4g}, {estimate.high:.4g}]</title>"


def _wrap_in_svg(shapes: Iterable[str], height: float, title: str) -> str:
    """Return an SVG element that contains `shapes` and has `title` as its accessible label."""
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>'


def _draw_x_axis(axis: _Axis, bottom: float, title: str) -> list[str]:
    """Return the SVG grid lines, tick labels and `title` of a horizontal axis at the y coordinate `bottom`."""
    lines = [f'<path class="grid" d="M{axis(tick)} {_TOP}V{bottom}"/>' for tick in axis.ticks]
    labels = [_draw_text(axis(tick), bottom + 17, f"{tick:g}") for tick in axis.ticks]
    return [*lines, *labels, _draw_text((axis.start + axis.end) / 2, bottom + 38, title)]


def draw_bar_chart(bars: Sequence[ChartBar], title: str) -> str:
    """Return an SVG element with horizontal `bars` over an axis labelled `title`."""
    labels = [
        bar.label if len(bar.label) <= _MAX_LABEL_LENGTH else f"{bar.label[: _MAX_LABEL_LENGTH - 1]}…" for bar in bars
    ]
    left, bottom = 12 + _CHARACTER_WIDTH * max(map(len, labels)), _TOP + _BAR_HEIGHT * len(bars)
    axis = _Axis(max(bar.estimate.high for bar in bars), left, _RIGHT)
    shapes = _draw_x_axis(axis, bottom, title)
    for row, (label, (name, estimate, colour)) in enumerate(zip(labels, bars, strict=True)):
        y, low, high = _TOP + _BAR_HEIGHT * (row + 0.5), axis(estimate.low), axis(estimate.high)
        shapes += [
            _draw_text(left - 8, y + 4, label, "end"),
            f'<rect x="{left}" y="{y - 9}" width="{axis(estimate.value) - left:.1f}" height="18" fill="{colour}">'
            f"{_draw_tooltip(name, estimate)}</rect>",
            f'<path class="whisker" d="M{low} {y - 4}v8m0-4H{high}m0-4v8"/>',
        ]
    return _wrap_in_svg(shapes, bottom + 46, title)


def draw_point_chart(
    series: Mapping[str, Sequence[ChartPoint]],
    colours: Mapping[str, str],
    x_title: str,
    y_title: str,
    diagonal: bool = False,
) -> str:
    """Return an SVG element with a line through each of `series`. With `diagonal`, both axes are equal and x = y is
    dashed.
    """
    points = [point for series_points in series.values() for point in series_points]
    max_x, max_y = max(point.x for point in points), max(point.y.high for point in points)
    if diagonal:
        max_x = max_y = max(max_x, max_y)
    min_step = all(isinstance(point.x, int) for point in points)
    x_axis, y_axis = _Axis(max_x, _LEFT, _RIGHT, min_step), _Axis(max_y, _BOTTOM, _TOP)
    shapes = [
        *_draw_x_axis(x_axis, _BOTTOM, x_title),
        _draw_text(-(_TOP + _BOTTOM) / 2, 13, y_title, attributes='transform="rotate(-90)"'),
    ]
    for tick in y_axis.ticks:
        shapes += [
            f'<path class="grid" d="M{_LEFT} {y_axis(tick)}H{_RIGHT}"/>',
            _draw_text(_LEFT - 6, y_axis(tick) + 4, f"{tick:g}", "end"),
        ]
    if diagonal:
        shapes.append(f'<path class="whisker" stroke-dasharray="4 4" d="M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}"/>')
    for name, series_points in reversed(list(series.items())):
        line = " ".join(f"{x_axis(x)},{y_axis(y.value)}" for x, y in series_points)
        whiskers = "".join(f"M{x_axis(x)} {y_axis(y.low)}V{y_axis(y.high)}" for x, y in series_points)
        dots = "".join(
            f'<circle cx="{x_axis(x)}" cy="{y_axis(y.value)}" r="3">{_draw_tooltip(name, y)}</circle>'
            for x, y in series_points
        )
        shapes.append(
            f'<g stroke="{colours[name]}" fill="{colours[name]}">'
            f'<polyline points="{line}" fill="none" stroke-width="2"/><path d="{whiskers}"/>{dots}</g>'
        )
    return _wrap_in_svg(shapes, _HEIGHT, f"{y_title} by {x_title}")
