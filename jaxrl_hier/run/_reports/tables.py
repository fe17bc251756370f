"""A report's tables, for a terminal, a spreadsheet and LaTeX. Users' text stays text in each."""

import csv
import math
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier.run._reports.comparison import Comparison
from jaxrl_hier.run._reports.figures import Wording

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
    return [["Arm", "Runs", "Normalised IQM", "Normalised mean"], *lines]


def latex_table(
    comparisons: Sequence[Comparison], overall: Sequence[Mapping[str, Any]], wording: Wording
) -> str:
    """Return a `tabular` of each task's IQMs and intervals by arm. It needs no package."""

    def text(words: str) -> str:
        return " ".join(words.split()).translate(_LATEX).replace("--", "-{}-").replace("--", "-{}-")

    def mathematics(row: Mapping[str, Any], decimals: int) -> str:
        def figure(name: str) -> str:
            return f"{row[name]:z,.{decimals}f}".replace(",", "{,}")

        bounds = "" if row["low"] is None else f"~[{figure('low')}, {figure('high')}]"
        return f"${figure('iqm')}{bounds}$"

    def line(name: str, rows: Sequence[Mapping[str, Any]]) -> str:
        rows = [x for x in rows if x["iqm"] is not None]
        # The figures of a row share their decimals, which give the largest three digits.
        largest = max((abs(x["iqm"]) for x in rows), default=0) or 1
        decimals = max(2 - math.floor(math.log10(largest)), 0)
        cells = {x["arm"]: mathematics(x, decimals) for x in rows}
        figures = (cells.get(arm, "--") for arm in wording.arms)
        return " & ".join([text(name), *figures]) + r" \\"

    head = " & ".join(["Task", *(text(wording.label(arm)) for arm in wording.arms)]) + r" \\"
    body = [line(wording.title(x.env), x.table()) for x in comparisons]
    foot = [line("Normalised IQM", overall), r"\hline"] if overall else []
    lines = [rf"\begin{{tabular}}{{l{'r' * len(wording.arms)}}}", r"\hline", head, r"\hline", *body]
    return "\n".join([*lines, r"\hline", *foot, r"\end{tabular}"]) + "\n"


def summary(comparison: Comparison, wording: Wording) -> list[list[str]]:
    """Return the table as people read it, with its header."""
    rows = [["Arm", "Seeds", f"IQM of {comparison.metric}", "Minus the baseline", "Seconds"]]
    for row in comparison.table():
        gap = interval(row["difference"], row["difference_low"], row["difference_high"], "+")
        seeds = f"{row['finished']}" + f" ({row['unfinished']} unfinished)" * bool(
            row["unfinished"]
        )
        own = interval(row["iqm"], row["low"], row["high"])
        gap = "baseline" if row["arm"] == comparison.baseline else gap
        rows.append([wording.label(row["arm"]), seeds, own, gap, number(row["seconds"])])
    return rows


def write_csv(file: Path, rows: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(x: object) -> object:
        return f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x

    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(
            [columns or rows[0], *(map(inert, row.values()) for row in rows)]
        )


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
