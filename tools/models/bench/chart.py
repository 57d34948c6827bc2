"""Draws the races as SVG. It has a background of its own, so it reads on any page."""

import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from tools.models.bench.results import Race

# They stay apart for readers with a colour deficiency.
_COLOURS = {"Braid": "#0072b2", "ONNX Runtime": "#e69f00", "OpenVINO": "#009e73"}
_OTHER_COLOUR = "#cc79a7"
_STYLE = """<style>
text { font: 12px sans-serif; fill: #1f2328 }
.page { fill: #ffffff } .grid { stroke: #d1d9e0 } .faint { fill: #59636e; font-size: 11px }
.title { font-size: 16px; font-weight: bold }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .grid { stroke: #3d444d } .faint { fill: #9198a1 }
}
</style>"""
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _MARGIN = 760, 150, 70, 92, 32, 16
_BAR, _GAP, _TICK = 13, 12, 0.25


def _text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(content)}</text>'


def _box(x: float, y: float, width: float, name: str) -> str:
    size = f'width="{width:.1f}" height="{_BAR - 2}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{_COLOURS.get(name, _OTHER_COLOUR)}"/>'


def _speeds(race: Race) -> dict[str, float]:
    """As a share of the first entry's."""
    return dict.fromkeys(race.entries, 1.0) | {n: 1 / race.speedup(n) for n in race.rivals()}


def _elements(races: Sequence[Race], caption: str, pitch: int) -> Iterator[str]:
    ticks = math.ceil(max(max(_speeds(race).values()) for race in races) / _TICK)
    unit = (_WIDTH - _LEFT - _RIGHT) / (ticks * _TICK)
    yield _text(_MARGIN, 28, "Speed relative to Braid (longer is faster)", "title")
    yield _text(_MARGIN, 47, caption, "faint")
    for index, (name, entry) in enumerate(races[0].entries.items()):
        x = _LEFT + index * 145
        yield _box(x, 63, _BAR - 2, name)
        yield _text(x + 16, 73, f"{name} {'.'.join(entry.version.split('.')[:2])}".strip())
    end = _TOP + len(races) * pitch - _GAP + 4
    for tick in range(ticks + 1):
        at = _LEFT + tick * _TICK * unit
        yield f'<line class="grid" x1="{at:.1f}" x2="{at:.1f}" y1="{_TOP - 4}" y2="{end}"/>'
        yield _text(at, end + 16, f"{tick * _TICK:g}x", "faint", "middle")
    for index, race in enumerate(races):
        top = _TOP + index * pitch
        yield _text(_LEFT - 10, top + (pitch - _GAP) / 2 + 3, race.title, anchor="end")
        for row, (name, speed) in enumerate(_speeds(race).items()):
            y, ms = top + row * _BAR, race.entries[name].median
            yield _box(_LEFT, y, speed * unit, name)
            label = f"{ms:.3g} ms" if ms < 100 else f"{ms:.0f} ms"
            yield _text(_LEFT + speed * unit + 5, y + _BAR - 3, label, "faint")


def draw(races: Sequence[Race], caption: str) -> str:
    """All the races have the same entrants."""
    pitch = len(races[0].entries) * _BAR + _GAP
    height = _TOP + len(races) * pitch + _BOTTOM
    size = f'width="{_WIDTH}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {height}">',
        _STYLE,
        f'<rect class="page" {size} rx="6"/>',
        *_elements(races, caption, pitch),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
