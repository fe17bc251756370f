"""A report as one HTML page."""

import base64
import html
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl_hier.run._reports.comparison import Comparison
from jaxrl_hier.run._reports.figures import Wording, printable
from jaxrl_hier.run._reports.marks import marks
from jaxrl_hier.run._reports.reading.runs import Result, is_plain_file
from jaxrl_hier.run._reports.tables import NOTES, aggregate_table, number, summary

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>jaxrl-hier report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
td:not(:first-child, :has(mark)) { white-space: nowrap }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere; min-width: 9rem }
img { max-width: 100% }
figure { display: inline-block; margin: 0 1rem 1rem 0; width: 14rem; vertical-align: top }
aside { max-width: 26rem }
figure img { width: 100% }
mark { background: #ffe3b3; padding: 0 .3rem }
</style>
<h1>Report</h1>
<p>A seed's score is its last value, and a seed that ended early keeps that value in the curves.
IQM is the interquartile mean over seeds.
Brackets and bands are 95% bootstrap intervals, which are too narrow with only a few seeds.</p>
"""


class _Markup(str):
    """HTML. Any other string is text."""


def page(
    plots: Sequence[tuple[Comparison, bytes]],
    overall: Sequence[Mapping[str, Any]],
    overview: bytes,
    wording: Wording,
) -> str:
    """Return a page that needs no other file. The `overview` draws any scores `overall`."""
    sections = [_section(plot, comparison, wording) for comparison, plot in plots]
    if overall:
        table, picture = (
            _table(aggregate_table(overall, wording)),
            _image(overview, "png", "Normalised scores"),
        )
        sections.insert(0, _tag("section", _tag("h2", "All tasks"), table, _tag("aside", picture)))
    return _HEAD + "\n".join(sections) + "\n</html>\n"


def _section(plot: bytes, comparison: Comparison, wording: Wording) -> _Markup:
    results = [result for results in comparison.arms.values() for result in results]
    runs = [["Arm", "Seed", "Step", printable(comparison.metric), "State", NOTES]]
    for x in results:
        figures = (number(x.last(name)) for name in ("step", comparison.metric))
        notes = "; ".join(mark for mark in marks(x, comparison.metric) if mark != x.state)
        runs.append([wording.label(x.arm), str(x.seed), *figures, x.state, notes])
    return _tag(
        "section",
        _tag("h2", wording.title(comparison.env)),
        _table(summary(comparison, wording)),
        _image(plot, "png", f"{printable(comparison.curve_metric)} against steps and seconds"),
        *(_video(results, wording) for results in comparison.arms.values()),
        _tag("details", _tag("summary", "Every run"), _table(runs)),
    )


def _video(results: Sequence[Result], wording: Wording) -> _Markup:
    """Show an arm's first video."""
    for result in results:
        for file in (result.path / "video.gif", result.path / "video.webp"):
            if is_plain_file(file):
                caption = f"{wording.label(result.arm)}, seed {result.seed}"
                image = _image(file.read_bytes(), file.suffix[1:], caption)
                return _tag("figure", image, _tag("figcaption", caption))
            if os.path.lexists(file):
                warnings.warn(f"{file} is a link or a special file, and is left out.", stacklevel=1)
    return _Markup()


def _table(rows: Sequence[Sequence[str]]) -> _Markup:
    head, *body = rows

    def cell(column: str, text: str) -> _Markup:
        return _tag("td", _tag("mark", text) if text and column == NOTES else text)

    lines = (_tag("tr", *map(cell, head, row)) for row in body)
    return _tag("table", _tag("tr", *(_tag("th", x) for x in head)), *lines)


def _image(data: bytes, format: str, description: str) -> _Markup:
    source = f"data:image/{format};base64,{base64.b64encode(data).decode()}"
    return _Markup(f'<img alt="{html.escape(description)}" src="{source}">')


def _tag(name: str, *children: str) -> _Markup:
    inner = "".join(x if isinstance(x, _Markup) else html.escape(x) for x in children)
    return _Markup(f"<{name}>{inner}</{name}>")
