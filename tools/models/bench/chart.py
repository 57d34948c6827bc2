"""Draws the races as SVG. It has a background of its own, so it reads on any page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from xml.sax.saxutils import escape

from tools.models.bench.results import Race

# They stay apart for readers with a colour deficiency.
_AHEAD, _BEHIND = "#0072b2", "#e69f00"
_STYLE = """<style>
text { font: 12px sans-serif; fill: #1f2328 }
.page { fill: #ffffff } .grid { stroke: #d1d9e0 } .faint { fill: #59636e; font-size: 11px }
.even { stroke: #59636e } .bold { font-weight: bold }
.title { font-size: 16px; font-weight: bold }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .grid { stroke: #3d444d } .faint { fill: #9198a1 }
}
</style>"""
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _MARGIN = 760, 196, 130, 48, 32, 16
_LINE, _BAR, _TICK = 18, 12, 0.5
_LONGEST = 4  # A longer bar is cut off, so that the others can be read.


def _text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(content)}</text>'


def _row(race: Race, y: float, unit: float) -> Iterator[str]:
    lead, ms = race.lead(), next(iter(race.entries.values())).median
    width = min(lead, _LONGEST) * unit
    yield _text(_LEFT - 10, y, race.title, anchor="end")
    box = f'x="{_LEFT}" y="{y - _BAR + 2:.1f}" width="{width:.1f}" height="{_BAR}"'
    yield f'<rect {box} fill="{_AHEAD if lead >= 1 else _BEHIND}"/>'
    yield _text(_LEFT + max(width, unit) + 5, y, f"{lead:.2f}x")
    yield _text(_WIDTH - _MARGIN, y, f"{ms:.3g} ms" if ms < 100 else f"{ms:.0f} ms", "faint", "end")


def _elements(sections: Mapping[str, Sequence[Race]], top: int, end: int) -> Iterator[str]:
    most = max(race.lead() for races in sections.values() for race in races)
    ticks = math.ceil(min(max(most, 1), _LONGEST) / _TICK)
    unit, y = (_WIDTH - _LEFT - _RIGHT) / (ticks * _TICK), top
    for tick in range(ticks + 1):
        at, style = _LEFT + tick * _TICK * unit, "even" if tick * _TICK == 1 else "grid"
        yield f'<line class="{style}" x1="{at:.1f}" x2="{at:.1f}" y1="{top}" y2="{end}"/>'
        yield _text(at, end + 16, f"{tick * _TICK:g}x", "faint", "middle")
    for heading, races in sections.items():
        y += _LINE
        yield _text(_MARGIN, y, heading, "bold")
        yield _text(_WIDTH - _MARGIN, y, "Braid's time", "faint", "end")
        for race in sorted(races, key=Race.lead, reverse=True):
            y += _LINE
            yield from _row(race, y, unit)


def draw(title: str, captions: Sequence[str], sections: Mapping[str, Sequence[Race]]) -> str:
    """A bar for each race's lead over its fastest rival. There is at least one race."""
    sections = {heading: races for heading, races in sections.items() if races}
    top = _TOP + len(captions) * _LINE - 8
    end = top + sum(1 + len(races) for races in sections.values()) * _LINE + 8
    size = f'width="{_WIDTH}" height="{end + _BOTTOM}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {end + _BOTTOM}">',
        _STYLE,
        f'<rect class="page" {size} rx="6"/>',
        _text(_MARGIN, 28, title, "title"),
        *(_text(_MARGIN, _TOP + k * _LINE, line, "faint") for k, line in enumerate(captions)),
        *_elements(sections, top, end),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
