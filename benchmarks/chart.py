"""A bar chart, as SVG, of serrate's speed over the best peer's."""

from collections.abc import Sequence
from html import escape

from .measure import Row

_WIDTH = 640
_LEFT = 110
_RIGHT = 150
_LINE = 22


def svg(title: str, rows: Sequence[Row]) -> str:
    """A bar for each row that has a ratio. A dashed line marks the peer."""
    bars = [(row.case, row.ratios[row.best_peer], row.best_peer) for row in rows if row.best_peer]
    unit = (_WIDTH - _LEFT - _RIGHT) / max([1.0, *(ratio for _, ratio, _ in bars)])
    height = _LINE * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="18" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (case, ratio, peer) in enumerate(bars):
        top, length = _LINE * (index + 1.5), ratio * unit
        colour = "#2a6fb0" if ratio >= 1 else "#c0542a"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 13:.0f}" text-anchor="end">{escape(case)}</text>',
            f'<rect x="{_LEFT}" y="{top:.0f}" width="{length:.0f}" height="{_LINE - 5}" fill="{colour}"/>',
            f'<text x="{_LEFT + max(length, unit) + 6:.0f}" y="{top + 13:.0f}">{ratio:.2f} times {escape(peer)}</text>',
        ]
    parts.append(f'<path d="M{_LEFT + unit:.0f} {_LINE + 6}V{height - 8}" stroke="black" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>", ""])
