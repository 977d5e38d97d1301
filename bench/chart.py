"""CPU per request as an SVG dot plot: a row for each workload, on a logarithmic axis."""

import math
from html import escape

from bench.report import machine, number
from bench.results import Comparison

# Colours that colour-blind readers can tell apart, and a shape each for print. Drawn in order.
_MARKS = {
    "nginx": '<path d="M-4-4l8 8m0-8l-8 8" stroke="#666" stroke-width="2"/>',
    "SMG": '<rect x="-4.5" y="-4.5" width="9" height="9" fill="#e69f00"/>',
    "LiteLLM": '<path d="M0-6l6 10h-12z" fill="#cc79a7"/>',
    "xdog": '<circle r="5" fill="#0072b2"/>',
}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW, _GAP = 900, 280, 780, 100, 17, 9


def draw(comparisons: list[Comparison]) -> str:
    rows = [
        (c.workload, {name: c.measured[name].cpu_ms for name in _MARKS if name in c.measured})
        for c in comparisons
    ]
    powers = [math.log10(cost) for _, costs in rows for cost in costs.values()]
    low, high = math.floor(min(powers, default=0)), math.floor(max(powers, default=0)) + 1

    def x_of(cost: float) -> float:
        return _LEFT + (math.log10(cost) - low) / (high - low) * (_RIGHT - _LEFT)

    body, y, title = [], _TOP, None
    for workload, costs in rows:
        y += _ROW
        if workload.title != title:
            title, y = workload.title, y + _GAP
            body.append(_text(16, y, title, 'font-weight="bold"'))
        body.append(_text(_LEFT - 12, y, workload.direction, 'text-anchor="end"'))
        body.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#eee"/>')
        body += [_mark(name, x_of(cost), y) for name, cost in costs.items()]
        if "xdog" in costs:
            body.append(_text(_WIDTH - 24, y, number(costs["xdog"]), 'text-anchor="end"'))

    frame = [
        _text(16, 22, "CPU time per request: further left is better", 'font-size="16"'),
        _text(16, 44, f"Logarithmic scale. {machine()}.", 'fill="#555"'),
        _text(_WIDTH - 24, _TOP, "xdog, ms", 'text-anchor="end" fill="#555"'),
    ]
    shown = [name for name in reversed(_MARKS) if any(name in costs for _, costs in rows)]
    for place, name in enumerate(shown):
        frame += [_mark(name, 22 + place * 90, 70), _text(34 + place * 90, 70, name)]
    for power in range(low, high + 1):
        x = x_of(10**power)
        frame.append(f'<path d="M{x:.1f} {_TOP + 12}V{y + 12}" stroke="#ccc"/>')
        label = f"{10**power:g} ms"
        frame += [_text(x, at, label, 'text-anchor="middle" fill="#555"') for at in (_TOP, y + 24)]
    height = y + 44
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12">',
            "<title>CPU time per request, by workload and proxy</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *frame,
            *body,
            "</svg>\n",
        ]
    )


def _text(x: float, middle: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{middle + 4}" {style}>{escape(content)}</text>'


def _mark(name: str, x: float, y: float) -> str:
    return f'<g transform="translate({x:.1f} {y})">{_MARKS[name]}</g>'
