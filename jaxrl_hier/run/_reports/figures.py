"""A report's pictures: an overview for the page, and single panels for a paper."""

import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl_hier.run._reports.comparison import Comparison

AXES = {"step": "steps", "seconds": "seconds"}
_COLOURS = ("#14143c", "#d55e00", "#7cc4f0", "#7b3294", "#2fae87", "#e6c229")
"""Their lightness is about 9, 54, 76, 35, 64 and 79, so the first ones stay apart in grey."""
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (7, 3)))
_COLUMN_INCHES, _LABEL_WIDTH, _PAPER_LABEL_WIDTH = 3.25, 55, 48
_PAPER: Any = {"font.size": 8, "axes.titlesize": 9, "pdf.fonttype": 42, "svg.fonttype": "path"}
_NO_MARKUP: Any = {
    "text.usetex": False,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal, or that no file or font can hold."""
    return _UNPRINTABLE.sub(lambda x: " " if x[0].isspace() else ascii(x[0])[1:-1], text)


class Wording(NamedTuple):
    """What the user calls the arms, the environments and the metric."""

    arms: Sequence[str]
    """These are all the report's arms, in order. An arm's place decides its style."""
    labels: Mapping[str, str]
    titles: Mapping[str, str]
    ylabel: str | None

    def label(self, arm: str) -> str:
        return printable(self.labels.get(arm, arm))

    def title(self, env: str) -> str:
        return printable(self.titles.get(env, env))

    def quantity(self, comparison: Comparison) -> str:
        """Name what the curves show, which may be the metric's counterpart in training."""
        if not self.ylabel:
            return printable(comparison.quantity)
        return self.ylabel + " in training" * (comparison.curve_metric != comparison.metric)

    def style(self, arm: str) -> dict[str, Any]:
        place = self.arms.index(arm)
        return {
            "color": _COLOURS[place % len(_COLOURS)],
            "linestyle": _DASHES[place % len(_DASHES)],
        }


@matplotlib.rc_context(_NO_MARKUP)
def draw_overview(comparison: Comparison, wording: Wording) -> bytes:
    """Plot each arm's IQM and interval against steps and time. Unfinished runs are also dotted."""
    handles, labels = _legend(comparison, wording, _LABEL_WIDTH)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(10, 4 + 0.11 * min(lines, 400)), layout="constrained")
    figure.suptitle(_legible(wording.title(comparison.env), ""))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, x in zip(panels, AXES, strict=True):
        _draw_curves(axes, comparison, wording, x)
    panels[0].set_ylabel(_legible(wording.quantity(comparison), "metric"))
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return _encoded(figure, "png", dpi=110)


@matplotlib.rc_context(_PAPER | _NO_MARKUP)
def draw_panel(comparison: Comparison, wording: Wording, x: str, format: str) -> bytes:
    """Plot the curves against one of `AXES`, at a column's width and with the fonts embedded."""
    handles, labels = _legend(comparison, wording, _PAPER_LABEL_WIDTH)
    columns = min(max(_PAPER_LABEL_WIDTH // (max(map(len, labels)) + 8), 1), 3)
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure = Figure(figsize=(_COLUMN_INCHES, 2.2 + 0.16 * min(lines, 400)), layout="constrained")
    axes = figure.add_subplot()
    _draw_curves(axes, comparison, wording, x)
    axes.set_title(textwrap.fill(_legible(wording.title(comparison.env), ""), 38, max_lines=3))
    axes.set_ylabel(_legible(wording.quantity(comparison), "metric"))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    return _encoded(figure, format)


@matplotlib.rc_context(_PAPER | _NO_MARKUP)
def draw_aggregate(rows: Sequence[Mapping[str, Any]], wording: Wording, format: str) -> bytes:
    """Plot each arm's normalised IQM over all tasks, with its interval. Notes stand below."""
    labels: list[str] = []
    footnotes: list[str] = []
    for number, row in enumerate(rows, 1):
        label = textwrap.fill(_legible(wording.label(row["arm"]), _nth(number)), 20, max_lines=3)
        if row["note"]:
            footnotes.append(_note(f"({len(footnotes) + 1}) {row['note']}", 60))
        labels.append(label + f" ({len(footnotes)})" * bool(row["note"]))
    height = 0.6 + 0.2 * min(len(rows), 200) * max(x.count("\n") + 1.2 for x in labels)
    height += 0.13 * min(sum(x.count("\n") + 1 for x in footnotes), 400)
    figure = Figure(figsize=(_COLUMN_INCHES, height), layout="constrained")
    axes = figure.add_subplot(xlabel=f"normalised IQM over {max(x['tasks'] for x in rows)} tasks")
    for place, row in enumerate(rows):
        colour = wording.style(row["arm"])["color"]
        if row["low"] is not None:
            axes.plot([row["low"], row["high"]], [place] * 2, color=colour, linewidth=2)
        if row["iqm"] is not None:
            axes.plot(row["iqm"], place, "o", color=colour, markersize=5)
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    if footnotes:
        figure.supxlabel("\n".join(footnotes), x=0.02, ha="left", fontsize=7)
    return _encoded(figure, format, dpi=200)


def _draw_curves(axes: Axes, comparison: Comparison, wording: Wording, x: str) -> None:
    for arm in comparison.arms:
        style = wording.style(arm)
        for curve in comparison.unfinished_curves(arm, x):
            axes.plot(*curve.T, ":", color=style["color"], linewidth=1)
        if band := comparison.band(arm, x):
            marker = "o" if len(band.x) == 1 else ""
            axes.plot(band.x, band.iqm, marker=marker, **style)
            axes.fill_between(
                band.x, band.low, band.high, color=style["color"], alpha=0.2, linewidth=0
            )
    axes.set_xlabel(AXES[x])
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def _legend(comparison: Comparison, wording: Wording, width: int) -> tuple[list[Line2D], list[str]]:
    handles = [Line2D([], [], **wording.style(arm)) for arm in comparison.arms]
    labels = []
    for number, arm in enumerate(comparison.arms, 1):
        name = textwrap.fill(_legible(wording.label(arm), _nth(number)), width, max_lines=4)
        notes = (_note(x, width) for x in comparison.notes(arm, of_curve=True))
        labels.append("\n".join([name, *notes]))
    if any(comparison.unfinished_curves(arm, "step") for arm in comparison.arms):
        handles.append(Line2D([], [], color="0.3", linestyle=":", linewidth=1))
        labels.append("an unfinished run")
    return handles, labels


def _nth(number: int) -> str:
    return f"arm {number} of the table"


def _note(text: str, width: int) -> str:
    legible = "".join(_legible(x, "?") for x in printable(text))
    return textwrap.fill(legible, width, subsequent_indent="  ", max_lines=12)


def _legible(text: str, substitute: str) -> str:
    """Return a user's words, or the substitute if Matplotlib's `font.family` lacks a letter."""
    families = matplotlib.rcParams["font.family"]
    fonts = [get_font(findfont(FontProperties(family=[x]))) for x in families]
    is_legible = all(x.isascii() or any(y.get_char_index(ord(x)) for y in fonts) for x in text)
    return text if is_legible else substitute


def _encoded(figure: Figure, format: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=format, **options)
    return stream.getvalue()
