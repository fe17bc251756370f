"""A report's pictures: an overview for the page, and single panels for a paper."""

import functools
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl_hier.run._reports.comparison import Comparison

AXES = {"step": "steps", "seconds": "seconds"}
_COLOURS = ("#14143c", "#d55e00", "#7cc4f0", "#7b3294", "#2fae87", "#e6c229")
"""Their lightness is about 9, 54, 76, 35, 64 and 79, so the first ones stay apart in grey."""
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (7, 3)))
_COLUMN_INCHES, _LABEL_WIDTH, _PAPER_LABEL_WIDTH = 3.25, 55, 48
_PAPER: Any = {"font.size": 8, "axes.titlesize": 9, "pdf.fonttype": 42, "svg.fonttype": "path"}


class Wording(NamedTuple):
    """What the user calls the arms, the environments and the metric."""

    arms: Sequence[str]
    """These are all the report's arms, in order. An arm's place decides its style."""
    labels: Mapping[str, str]
    titles: Mapping[str, str]
    ylabel: str | None

    def label(self, arm: str) -> str:
        return self.labels.get(arm, arm)

    def title(self, env: str) -> str:
        return self.titles.get(env, env)

    def style(self, arm: str) -> dict[str, Any]:
        place = self.arms.index(arm)
        return {
            "color": _COLOURS[place % len(_COLOURS)],
            "linestyle": _DASHES[place % len(_DASHES)],
        }


def draw_overview(comparison: Comparison, wording: Wording, path: Path) -> None:
    """Plot each arm's IQM and interval against steps and time. Unfinished runs are dotted."""
    handles, labels = _legend(comparison, wording, _LABEL_WIDTH)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(10, 4 + 0.11 * min(lines, 400)), layout="constrained")
    _show_as_text(figure.suptitle(wording.title(comparison.env)), "")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, x in zip(panels, AXES, strict=True):
        _draw_curves(axes, comparison, wording, x)
    _show_as_text(panels[0].set_ylabel(wording.ylabel or comparison.quantity), "metric")
    _add_legend(figure, handles, labels, columns=2)
    figure.savefig(path, dpi=110)


@matplotlib.rc_context(_PAPER)
def draw_panel(comparison: Comparison, wording: Wording, x: str, path: Path) -> None:
    """Plot the curves against one of `AXES`, at a column's width and with the fonts embedded."""
    handles, labels = _legend(comparison, wording, _PAPER_LABEL_WIDTH)
    columns = min(max(_PAPER_LABEL_WIDTH // (max(map(len, labels)) + 8), 1), 3)
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure = Figure(figsize=(_COLUMN_INCHES, 2.2 + 0.16 * min(lines, 400)), layout="constrained")
    axes = figure.add_subplot()
    _draw_curves(axes, comparison, wording, x)
    title = textwrap.fill(wording.title(comparison.env), 38, max_lines=3)
    _show_as_text(axes.set_title(title), "")
    _show_as_text(axes.set_ylabel(wording.ylabel or comparison.quantity), "metric")
    _add_legend(figure, handles, labels, columns=columns)
    figure.savefig(path)


@matplotlib.rc_context(_PAPER)
def draw_aggregate(rows: Sequence[Mapping[str, Any]], wording: Wording, path: Path) -> None:
    """Plot each arm's normalised IQM over all tasks, with its interval."""
    labels = [textwrap.fill(wording.label(row["arm"]), 20, max_lines=3) for row in rows]
    height = 0.6 + 0.2 * min(len(rows), 200) * max(x.count("\n") + 1.2 for x in labels)
    figure = Figure(figsize=(_COLUMN_INCHES, height), layout="constrained")
    axes = figure.add_subplot(xlabel=f"normalised IQM over {rows[0]['tasks']} tasks")
    for place, row in enumerate(rows):
        colour = wording.style(row["arm"])["color"]
        if row["low"] is not None:
            axes.plot([row["low"], row["high"]], [place] * 2, color=colour, linewidth=2)
        axes.plot(row["iqm"], place, "o", color=colour, markersize=5)
    axes.set_yticks(range(len(rows)), labels)
    for number, text in enumerate(axes.get_yticklabels(), 1):
        _show_as_text(text, f"arm {number} of the table")
        labels[number - 1] = text.get_text()  # An axis would put its own labels back.
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=200)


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
    labels = [textwrap.fill(wording.label(arm), width, max_lines=4) for arm in comparison.arms]
    if not all(x.finished for results in comparison.arms.values() for x in results):
        handles.append(Line2D([], [], color="0.3", linestyle=":", linewidth=1))
        labels.append("an unfinished run")
    return handles, labels


def _add_legend(figure: Figure, handles: list[Line2D], labels: list[str], *, columns: int) -> None:
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for number, text in enumerate(legend.get_texts(), 1):
        _show_as_text(text, f"arm {number} of the table")


def _show_as_text(text: Text, substitute: str) -> None:
    """Draw a user's words as they are, or the substitute if no installed font has their letters."""
    families = [_family_with(x) for x in text.get_text() if not x.isascii()]
    text.set_parse_math(False)
    if None in families:
        text.set_text(substitute)
    else:
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, families)])))


@functools.cache
def _family_with(letter: str) -> str | None:
    for font in sorted(font_manager.fontManager.ttflist, key=lambda x: x.name != "DejaVu Sans"):
        is_usable = font.weight == 400 and font.style == "normal" and "Last Resort" not in font.name
        if is_usable and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
