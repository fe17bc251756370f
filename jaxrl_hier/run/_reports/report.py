"""`report`: from run folders to tables, curves and a page."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import require, suggestion
from jaxrl_hier.run._config.schema import describe
from jaxrl_hier.run._config.yaml_io import parse_value
from jaxrl_hier.run._reports.aggregate import aggregate, score_range
from jaxrl_hier.run._reports.comparison import Comparison
from jaxrl_hier.run._reports.figures import AXES, Wording, draw_aggregate, draw_overview, draw_panel
from jaxrl_hier.run._reports.marks import marks
from jaxrl_hier.run._reports.output import require_usable, write_report
from jaxrl_hier.run._reports.page import page
from jaxrl_hier.run._reports.reading.results import read_results
from jaxrl_hier.run._reports.reading.runs import Result
from jaxrl_hier.run._reports.tables import aggregate_table, aligned, csv_file, latex_table, summary

_FORMATS = ("png", "pdf", "svg")
_CURVE_COLUMNS = ("env", "arm", "metric", "axis", "x", "iqm", "low", "high", "seeds", "note")


def report(
    runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    by: str | None = None,
    baseline: str | None = None,
    metric: str | None = None,
    format: str = "png",
    labels: Mapping[str, str] | None = None,
    titles: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    ylabel: str | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Compare arms over their seeds, for each environment. Return the rows of `summary.csv`.

    The runs of an arm differ in nothing but their seed. A copy of a run, or a link, counts once.
    Every seed counts with its last score. A row's `note` says if any ended early or has no score,
    and if episodes were cut or actions sampled.

    Args:
        runs: folders of runs, or with runs anywhere under them.
        out: gets `report.html`, `summary.csv`, `runs.csv`, `curves.csv`, `table.tex`, and
            `curves-N.png` for each environment. Several of those add `aggregate.csv` and a plot.
            Only an earlier report's files are replaced or removed, and only if they are unedited.
        by: a dotted setting, or "preset", whose values are the arms. None keeps a sweep's own
            arms. In either case, runs that differ in other settings form arms of their own.
        baseline: the arm to subtract, or with `by` its value. None takes the first.
        metric: a name in `metrics.jsonl`. None takes the evaluation's success, or else the return.
        format: "pdf" or "svg" also writes each panel by itself, at a column's width.
        labels: what to call some arms in the plots and tables.
        titles: what to call some environments there.
        order: these arms, and these environments, come first and in this order.
        ylabel: what to call the metric in the plots.
        ranges: for some environments, the scores that count as 0 and as 1 in the aggregate. The
            default is 0 and 1 for a success, and else the lowest value logged and the best score.
        progress: print the tables, and where the page is.
    """
    folder = Path(out).expanduser()
    require_usable(folder)
    results = read_results([runs] if isinstance(runs, str | os.PathLike) else runs, by, metric)
    require(results, "Name at least one folder of runs.")
    baselines = {} if baseline is None else _baselines(results, str(baseline), by)
    metrics = {name for result in results for row in result.rows for name in row}
    require(
        metric in (None, *metrics),
        f"No run has the metric {metric}.{suggestion(metric or '', metrics)}",
    )

    envs, arms = (list(dict.fromkeys(getattr(x, kind) for x in results)) for kind in ("env", "arm"))
    labels, titles, ranges = labels or {}, titles or {}, ranges or {}
    _require_known(labels, arms, "arm")
    _require_known([*titles, *ranges], envs, "environment")
    _require_known(order, [*arms, *envs], "arm or environment")
    require(format in _FORMATS, f"format must be one of {', '.join(_FORMATS)}, got {format!r}.")
    for env, (low, high) in ranges.items():
        require(
            math.isfinite(high - low) and low != high,
            f"The range of {env} needs two different numbers.",
        )
    arms, envs = ([*dict.fromkeys([*(x for x in order if x in own), *own])] for own in (arms, envs))
    if order:
        results.sort(key=lambda result: arms.index(result.arm))

    comparisons = []
    for env in envs:
        own = [result for result in results if result.env == env]
        comparisons.append(
            Comparison.of(own, metric, baselines.get(env) if baselines else own[0].arm)
        )
    ranges = {x.env: score_range(x) for x in comparisons} | dict(ranges)
    overall = aggregate(comparisons, arms, ranges) if len(envs) > 1 else []
    wording = Wording(arms, labels, titles, ylabel)

    table = [row for comparison in comparisons for row in comparison.table()]
    files = _pictures_and_page(comparisons, overall, wording, format) | {
        "summary.csv": csv_file(table),
        "runs.csv": csv_file([row for x in comparisons for row in _run_rows(x)]),
        "curves.csv": csv_file(
            [row for x in comparisons for row in _curve_rows(x)], _CURVE_COLUMNS
        ),
        "table.tex": latex_table(comparisons, overall, wording).encode(),
    }
    if overall:
        bounds = [{"env": x, "zero": ranges[x][0], "one": ranges[x][1]} for x in envs]
        files |= {"aggregate.csv": csv_file(overall), "ranges.csv": csv_file(bounds)}
    write_report(folder, files)

    if progress:
        for comparison in comparisons:
            print(wording.title(comparison.env), *aligned(summary(comparison, wording)), sep="\n  ")
        if overall:
            print("All tasks", *aligned(aggregate_table(overall, wording)), sep="\n  ")
        print(f"Report: {folder / 'report.html'}")
    return table


def _require_known(names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        require(name in known, f"There is no {kind} {name}. Choose from: {', '.join(known)}.")


def _pictures_and_page(
    comparisons: Sequence[Comparison],
    overall: Sequence[Mapping[str, Any]],
    wording: Wording,
    format: str,
) -> dict[str, bytes]:
    files, plots = {}, [(x, draw_overview(x, wording)) for x in comparisons]
    for i, (comparison, overview) in enumerate(plots, 1):
        files[f"curves-{i}.png"] = overview
        for x, name in AXES.items() if format != "png" else ():
            files[f"curves-{i}-{name}.{format}"] = draw_panel(comparison, wording, x, format)
    for suffix in {"png", format} if overall else ():
        files[f"aggregate.{suffix}"] = draw_aggregate(overall, wording, suffix)
    html = page(plots, overall, files.get("aggregate.png", b""), wording)
    return files | {"report.html": html.encode()}


def _curve_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yield the points of the arms' curves."""
    for arm in comparison.arms:
        note = "; ".join(comparison.notes(arm, of_curve=True))
        for x in AXES:
            band = comparison.band(arm, x)
            for point in zip(*band[:4], strict=True) if band else ():
                figures = [None if math.isnan(value) else float(value) for value in point]
                names = (comparison.env, arm, comparison.curve_metric, x)
                cells = (*names, *figures, band and band.seeds, note)
                yield dict(zip(_CURVE_COLUMNS, cells, strict=True))


def _baselines(results: Sequence[Result], baseline: str, by: str | None) -> dict[str, str]:
    """Return the arm that a baseline's name or value means, in each environment that has it."""
    values = (baseline, describe("", parse_value(baseline))[1:]) if by else ()
    named = [x for x in results if x.name == baseline or x.name.partition("=")[2] in values]
    arms = ", ".join(dict.fromkeys(result.arm for result in results))
    exact = {x.env: x.arm for x in results if x.arm == baseline}
    require(named or exact, f"There is no arm {baseline}. Choose from: {arms}.")
    chosen = {x.env: x.arm for x in named}
    is_clear = all(x.env in exact or chosen[x.env] == x.arm for x in named)
    require(is_clear, f"{baseline} stands for several arms. Choose from: {arms}.")
    return chosen | exact


def _run_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for result in (x for results in comparison.arms.values() for x in results):
        yield {
            "env": result.env,
            "arm": result.arm,
            "seed": result.seed,
            "finished": result.finished,
            "step": result.last("step"),
            "seconds": result.last("seconds"),
            "metric": comparison.metric,
            "score": result.last(comparison.metric),
            "folder": str(result.path),
            "note": "; ".join(marks(result, comparison.metric)),
        }
