"""A report as one HTML page."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier.run._reports.comparison import Comparison
from jaxrl_hier.run._reports.figures import Wording
from jaxrl_hier.run._reports.results import Result
from jaxrl_hier.run._reports.tables import aggregate_table, number, summary

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>jaxrl-hier report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere }
img { max-width: 100% }
figure { display: inline-block; margin: 0 1rem 1rem 0; width: 14rem; vertical-align: top }
aside { max-width: 26rem }
figure img { width: 100% }
mark { background: #ffe3b3; padding: 0 .3rem }
</style>
<h1>Report</h1>
<p>A score is the last value of a finished run. IQM is the interquartile mean over seeds.
Brackets and bands are 95% bootstrap intervals, which are too narrow with only a few seeds.</p>
"""


class _Markup(str):
    """HTML. Any other string is text."""


def page(
    plots: Mapping[Path, Comparison],
    overall: Sequence[Mapping[str, Any]],
    overview: Path,
    wording: Wording,
) -> str:
    """Return a page that needs no other file. The `overview` draws any scores `overall`."""
    sections = [_section(plot, comparison, wording) for plot, comparison in plots.items()]
    if overall:
        table, picture = (
            _table(aggregate_table(overall, wording)),
            _image(overview, "Normalised scores"),
        )
        sections.insert(0, _tag("section", _tag("h2", "All tasks"), table, _tag("aside", picture)))
    return _HEAD + "\n".join(sections) + "\n</html>\n"


def _section(plot: Path, comparison: Comparison, wording: Wording) -> _Markup:
    results = [result for results in comparison.arms.values() for result in results]
    runs = [["Arm", "Seed", "Step", comparison.metric, "State"]]
    for x in results:
        figures = (number(x.last(name)) for name in ("step", comparison.metric))
        state = "finished" if x.finished else _tag("mark", "unfinished" if x.rows else "not begun")
        runs.append([wording.label(x.arm), str(x.seed), *figures, state])
    return _tag(
        "section",
        _tag("h2", wording.title(comparison.env)),
        _table(summary(comparison, wording)),
        _image(plot, f"{comparison.curve_metric} against steps and seconds"),
        *(_video(results, wording) for results in comparison.arms.values()),
        _tag("details", _tag("summary", "Every run"), _table(runs)),
    )


def _video(results: Sequence[Result], wording: Wording) -> _Markup:
    """Show an arm's first video."""
    for result in results:
        for file in (result.path / "video.gif", result.path / "video.webp"):
            if file.exists():
                caption = f"{wording.label(result.arm)}, seed {result.seed}"
                return _tag("figure", _image(file, caption), _tag("figcaption", caption))
    return _Markup()


def _table(rows: Sequence[Iterable[str]]) -> _Markup:
    cells = ([_tag("td" if i else "th", x) for x in row] for i, row in enumerate(rows))
    return _tag("table", *(_tag("tr", *row) for row in cells))


def _image(file: Path, description: str) -> _Markup:
    source = f"data:image/{file.suffix[1:]};base64,{base64.b64encode(file.read_bytes()).decode()}"
    return _Markup(f'<img alt="{html.escape(description)}" src="{source}">')


def _tag(name: str, *children: str) -> _Markup:
    inner = "".join(x if isinstance(x, _Markup) else html.escape(x) for x in children)
    return _Markup(f"<{name}>{inner}</{name}>")
