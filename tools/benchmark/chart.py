"""The chart: a panel of bars for each comparison with the SDKs, as SVG."""

from collections.abc import Iterator
from html import escape

from tools.benchmark.consumers import OURS
from tools.benchmark.lab import Bars

_MARGIN, _PANEL_WIDTH, _PANEL_HEIGHT = 20, 440, 140
_LABEL_WIDTH, _BAR_WIDTH_MAX, _ROW_HEIGHT = 110, 260, 25
_COLUMNS = 2


def draw(panels: list[Bars]) -> str:
    rows = -(-len(panels) // _COLUMNS)
    width, height = _MARGIN + _COLUMNS * _PANEL_WIDTH, _MARGIN + rows * _PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{OURS} beside the Claude Agent SDKs</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
    ]
    for number, panel in enumerate(panels):
        row, column = divmod(number, _COLUMNS)
        x, y = _MARGIN + column * _PANEL_WIDTH, _MARGIN + row * _PANEL_HEIGHT
        parts += [f'<g transform="translate({x} {y})">', *_panel(panel), "</g>"]
    return "\n".join([*parts, "</svg>", ""])


def _panel(panel: Bars) -> Iterator[str]:
    yield f'<text y="10" font-weight="bold">{escape(panel.title)}</text>'
    yield f'<text y="28" fill="#59636e">{escape(panel.unit)}</text>'
    for row, (name, value) in enumerate(panel.by_consumer.items(), 1):
        y = 15 + row * _ROW_HEIGHT
        width = round(_BAR_WIDTH_MAX * value / max(panel.by_consumer.values()))
        colour = "#0969da" if name == OURS else "#afb8c1"
        yield f'<text y="{y + 13}">{escape(name)}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width}" height="18" fill="{colour}"/>'
        yield f'<text x="{_LABEL_WIDTH + width + 6}" y="{y + 13}">{value:.0f}</text>'
