"""Calls a second as a bar chart, in plain SVG."""

from __future__ import annotations

from html import escape

from compare.report import rounded
from compare.results import Results
from compare.speed import Speed
from measure import CONNECTIONS

WIDTH, MARGIN, LINE = 840, 20, 24
BARS_AT, LONGEST_BAR = 340, 400
# It brings its own background, since a page's theme need not be the one that the browser prefers.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title, .group { font-weight: 600 } .note { font-size: 12px }
.page { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #768390 }
}
"""


def chart(results: Results) -> str:
    speeds = [it for it in results.speeds if it.connections == CONNECTIONS]
    speeds.sort(key=lambda it: it.sample.rate, reverse=True)
    title = f"Calls a second, at {CONNECTIONS} connections"
    y = MARGIN + 14
    shapes = [_text(MARGIN, y, title, "title")]
    for durable, heading in [
        (False, "Not durable: nothing is on disk before the reply"),
        (True, "Durable: on disk before it is sent, and again before the reply"),
    ]:
        y += LINE + 10
        shapes.append(_text(MARGIN, y, heading, "group"))
        for speed in (it for it in speeds if it.durable == durable):
            y += LINE
            shapes += _bar(y, speed, speeds[0].sample.rate)
    y += 12
    for note in [
        "Effectgate has authentication, validation, a CEL rule, secret filtering and audit on. "
        "The others are untuned, and check nothing.",
        f"One run on {results.machine}, shared with the load and the upstream.",
    ]:
        y += 18
        shapes.append(_text(MARGIN, y, note, "note"))
    height = y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{title}</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(y: int, speed: Speed, fastest: float) -> list[str]:
    length = max(1, round(LONGEST_BAR * speed.sample.rate / fastest))
    kind = "ours" if speed.label.startswith("Effectgate") else "peer"
    return [
        _text(MARGIN, y, speed.label, "label"),
        f'<rect class="{kind}" x="{BARS_AT}" y="{y - 13}" width="{length}" height="16"/>',
        _text(BARS_AT + length + 6, y, rounded(speed.sample.rate), "figure"),
    ]


def _text(x: int, y: int, words: str, kind: str) -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(words)}</text>'
