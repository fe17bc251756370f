"""A report's tables, for a terminal, a spreadsheet and LaTeX. Users' text stays text in each."""

import csv
import functools
import io
import math
import re
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl_hier.run._reports.aggregate import overall_notes
from jaxrl_hier.run._reports.comparison import Comparison
from jaxrl_hier.run._reports.figures import Wording, printable

NOTES = "Notes"
_FORMULA = re.compile(r"""(^|[;\t\r\n])([\s"]*[-+=@])""")
_LATEX = str.maketrans(
    {x: f"\\{x}" for x in "#$%&_{}"}
    | {x: f"{{{x}}}" for x in "[]*"}  # After the end of a row, these would be its options.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def aggregate_table(rows: Sequence[Mapping[str, Any]], wording: Wording) -> list[list[str]]:
    """Return the scores over all tasks as people read them, with a header."""
    lines = [
        [
            wording.label(x["arm"]),
            str(x["runs"]),
            interval(x["iqm"], x["low"], x["high"]),
            number(x["mean"]),
        ]
        for x in rows
    ]
    return _with_notes([["Arm", "Runs", "Normalised IQM", "Normalised mean"], *lines], rows)


def latex_table(
    comparisons: Sequence[Comparison], overall: Sequence[Mapping[str, Any]], wording: Wording
) -> str:
    """Return a `tabular` of each task's IQMs and intervals by arm. It needs no package.

    A letter beside a figure points to a note in the last rows.
    """
    letters: dict[str, str] = {}

    def letter(note: str) -> str:
        repeats, place = divmod(len(letters), 26)
        return letters.setdefault(note, string.ascii_lowercase[place] * (repeats + 1))

    def text(words: str) -> str:
        escaped = " ".join(printable(words).split()).translate(_LATEX)
        return escaped.replace("--", "-{}-").replace("--", "-{}-")

    def mathematics(row: Mapping[str, Any], decimals: int) -> str:
        def figure(name: str) -> str:
            return f"{row[name]:z,.{decimals}f}".replace(",", "{,}")

        bounds = "" if row["low"] is None else f"~[{figure('low')}, {figure('high')}]"
        return f"${figure('iqm')}{bounds}$"

    def line(
        name: str, rows: Sequence[Mapping[str, Any]], notes: Callable[[str], list[str]]
    ) -> str:
        scored = [x for x in rows if x["iqm"] is not None]
        # The figures of a row share their decimals, which give the largest three digits.
        largest = max((abs(x["iqm"]) for x in scored), default=0) or 1
        decimals = max(2 - math.floor(math.log10(largest)), 0)
        cells = dict.fromkeys(wording.arms, "--")
        cells |= {x["arm"]: mathematics(x, decimals) for x in scored}
        for arm in (x["arm"] for x in rows if x["note"]):
            cells[arm] += rf"\textsuperscript{{{','.join(sorted(map(letter, notes(arm))))}}}"
        return " & ".join([text(name), *cells.values()]) + r" \\"

    def task(comparison: Comparison) -> str:
        return wording.title(comparison.env) + " (in training)" * comparison.metric.startswith(
            "train/"
        )

    head = " & ".join(["Task", *(text(wording.label(arm)) for arm in wording.arms)]) + r" \\"
    lines = [rf"\begin{{tabular}}{{l{'r' * len(wording.arms)}}}", r"\hline", head, r"\hline"]
    lines += [*(line(task(x), x.table(), x.notes) for x in comparisons), r"\hline"]
    if overall:
        notes = functools.partial(overall_notes, comparisons)
        lines += [line("Normalised IQM", overall, notes), r"\hline"]
    for note, mark in letters.items():
        words = rf"\footnotesize\textsuperscript{{{mark}}} {text(note)}"
        lines.append(rf"\multicolumn{{{len(wording.arms) + 1}}}{{l}}{{{words}}} \\")
    return "\n".join([*lines, r"\end{tabular}"]) + "\n"


def summary(comparison: Comparison, wording: Wording) -> list[list[str]]:
    """Return the table as people read it, with its header."""
    rows, figure = comparison.table(), f"IQM of {printable(comparison.metric)}"
    lines = [["Arm", "Seeds", figure, "Minus the baseline", "Seconds"]]
    for row in rows:
        gap = interval(row["difference"], row["difference_low"], row["difference_high"], "+")
        seeds = str(row["finished"] + row["unfinished"])
        own = interval(row["iqm"], row["low"], row["high"])
        gap = "baseline" if row["arm"] == comparison.baseline else gap
        lines.append([wording.label(row["arm"]), seeds, own, gap, number(row["seconds"])])
    return _with_notes(lines, rows)


def _with_notes(lines: list[list[str]], rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Add the rows' notes to a table as its last column, if there are any."""
    notes = [printable(row["note"]) for row in rows]
    return [[*x, y] for x, y in zip(lines, [NOTES, *notes], strict=True)] if any(notes) else lines


def csv_file(rows: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(x: object) -> object:
        # A spreadsheet may also begin a cell after a semicolon or a tab, whatever the quotes.
        return _FORMULA.sub(r"\1'\2", x) if isinstance(x, str) else x

    stream = io.StringIO()
    csv.writer(stream).writerows([columns or rows[0], *(map(inert, row.values()) for row in rows)])
    return stream.getvalue().encode(errors="backslashreplace")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Pad the cells for a terminal, in which a Chinese character takes two columns."""

    def width(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in text)

    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    padded = ([x + " " * (n - width(x)) for x, n in zip(row, widths, strict=True)] for row in rows)
    return ["  ".join(row).rstrip() for row in padded]


def interval(value: Any, low: Any, high: Any, sign: str = "") -> str:
    bounds = "" if low is None else f" [{number(low, sign)}, {number(high, sign)}]"
    return number(value, sign) + bounds


def number(x: float | None, sign: str = "") -> str:
    return "-" if x is None else f"{x:{sign},.0f}" if abs(x) >= 100 else f"{x:{sign}.3g}"
