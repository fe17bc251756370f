"""Scores over several tasks, as Agarwal et al. 2021 (arXiv:2108.13264) advise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_hier.run._reports.comparison import Comparison, Estimate, interquartile_mean
from jaxrl_hier.run._reports.marks import counted, marks

_RESAMPLES = 2_000


def score_range(comparison: Comparison) -> tuple[float, float]:
    """Return the scores that count as 0 and as 1, if the user names none.

    A success is a fraction already. Otherwise they are the lowest value that any run has logged,
    which stands for an untrained policy, and the best score.
    """
    if "success" in comparison.metric:
        return 0.0, 1.0
    names = {comparison.metric, comparison.curve_metric}
    runs = [x for results in comparison.arms.values() for x in results]
    lowest = min(
        (row[name] for x in runs for name in names for row in x.rows_with(name)), default=0
    )
    best = max((x for arm in comparison.arms for x in comparison.scores(arm)), default=lowest)
    return lowest, best if best > lowest else lowest + 1


def stratified_estimate(tasks: Sequence[np.ndarray]) -> Estimate:
    """Estimate the IQM of all scores, given as `[seeds]` for each task, by resampling within tasks.

    Every task weighs the same, however many seeds it has. With one seed in each, there is no
    interval.
    """
    generator = np.random.default_rng(0)
    weights = np.concatenate([np.full(len(x), 1 / len(x) / len(tasks)) for x in tasks])

    def iqm(scores: np.ndarray) -> np.ndarray:
        if len({len(x) for x in tasks}) == 1:
            return interquartile_mean(scores)
        order = np.argsort(scores, axis=0)
        above = np.cumsum(weights[order], 0)
        inside = above.clip(0.25, 0.75) - (above - weights[order]).clip(0.25, 0.75)
        return 2 * (inside * np.take_along_axis(scores, order, 0)).sum(0)

    draws = np.concatenate(
        [x[generator.integers(len(x), size=(len(x), _RESAMPLES))] for x in tasks]
    )
    means = iqm(draws) * (1 if len(draws) > len(tasks) else np.nan)
    return Estimate(iqm(np.concatenate(tasks)), *np.percentile(means, [2.5, 97.5]))


def aggregate(
    comparisons: Sequence[Comparison],
    arms: Sequence[str],
    ranges: Mapping[str, tuple[float, float]],
) -> list[dict[str, Any]]:
    """Return each arm's row, or nothing if no arm has the score on every task that it needs."""
    rows = []
    for arm in arms:
        tasks = [
            (np.array(scores) - ranges[x.env][0]) / np.diff(ranges[x.env])
            for x in comparisons
            if (scores := x.scores(arm))
        ]
        figures: dict[str, Any] = dict.fromkeys(("iqm", "low", "high", "mean"), np.nan)
        if len(tasks) == len(comparisons):
            mean = np.mean([x.mean() for x in tasks])
            figures = dict(zip(figures, (*stratified_estimate(tasks), mean), strict=True))
        rows.append(
            {"arm": arm, "tasks": len(tasks), "runs": sum(map(len, tasks))}
            | {name: None if np.isnan(x) else float(x) for name, x in figures.items()}
            | {"note": "; ".join(overall_notes(comparisons, arm))}
        )
    return rows if any(row["iqm"] is not None for row in rows) else []


def overall_notes(comparisons: Sequence[Comparison], arm: str) -> list[str]:
    """Return what must be said beside an arm's score over all tasks, or why it has none."""
    if missing := sum(not x.scores(arm) for x in comparisons):
        return [f"no score on {missing} of {len(comparisons)} tasks"]
    marked = (marks(run, x.metric) for x in comparisons for run in x.arms[arm])
    unlike = dict.fromkeys(note for x in comparisons for note in x.task_notes(arm))
    return [*counted(marked, "run"), *unlike]
