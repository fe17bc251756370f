"""The arms of one environment, compared in a table and in curves."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_hier.run._reports.marks import counted, has_final_score, marks
from jaxrl_hier.run._reports.reading.pooling import distinct
from jaxrl_hier.run._reports.reading.runs import Result

_METRICS = ("eval/success", "eval/return_mean", "train/return", "validation/error")
_QUANTITIES = {
    "eval/success": "success",
    "eval/return_mean": "return",
    "train/success": "success in training",
    "train/return": "return in training",
    "validation/error": "held-out error",
}
_OF_THE_TASK = ("env.id", "env.kwargs.", "env.time_limit")
_LOGGED_ONCE_SEEN = ("eval/success", "eval/cut_episodes")
_POINTS = 200
_RESAMPLES = 2_000


class Band(NamedTuple):
    """The IQM over some seeds at points `x [N]`, with its interval."""

    x: np.ndarray
    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: int


class Comparison(NamedTuple):
    env: str
    arms: dict[str, list[Result]]
    metric: str
    curve_metric: str
    """This is the metric, or its counterpart in training if it was taken only at the end."""
    baseline: str | None

    @classmethod
    def of(
        cls, results: Sequence[Result], metric: str | None, baseline: str | None
    ) -> "Comparison":
        """The default metric is the first of `_METRICS` that gives the most runs a final score."""
        arms: dict[str, list[Result]] = {}
        for result in results:
            arms.setdefault(result.arm, []).append(result)
        arms = {arm: _with_zeros(own) for arm, own in arms.items()}
        begun = [x for own in arms.values() for x in own if x.rows]
        judged = [x for x in begun if x.finished] or begun

        def coverage(name: str) -> tuple[int, int]:
            return (
                sum(has_final_score(x, name) for x in judged),
                sum(x.last(name) is not None for x in judged),
            )

        def has_curves(name: str) -> bool:
            """A run that ended early may have had no time for two values."""
            whole = [x for x in begun if x.state == "finished"]
            return (all if whole else any)(len(x.rows_with(name)) > 1 for x in whole or begun)

        best = max(_METRICS, key=coverage)
        chosen = metric or (best if any(coverage(best)) else "train/return")
        like = chosen.replace("eval/", "train/").removesuffix("_mean")
        shown = like if has_curves(like) and not has_curves(chosen) else chosen
        if shown != chosen and any(len(x.rows_with(chosen)) > 1 for x in begun):
            once = min(judged, key=lambda x: (x.state != "finished", len(x.rows_with(chosen))))
            message = f"{once.path} has no curve of {chosen}, so all the curves show {shown}."
            warnings.warn(message, stacklevel=1)
        return cls(results[0].env, arms, chosen, shown, baseline)

    def table(self) -> list[dict[str, Any]]:
        """Return a row for each arm. None stands for no figure."""
        rows, reference = [], self.scores(self.baseline) if self.baseline else []
        for arm, results in self.arms.items():
            scores, finished = self.scores(arm), sum(x.finished for x in results)
            is_compared = scores and reference and arm != self.baseline
            own = estimate(scores) if scores else [math.nan] * 3
            gap = estimate(scores, minus=reference) if is_compared else [math.nan] * 3
            seconds = np.median([x.last("seconds") or 0 for x in results if x.rows] or math.nan)
            names = ("iqm", "low", "high", "difference", "difference_low", "difference_high")
            figures = zip((*names, "seconds"), (*own, *gap, seconds), strict=True)
            subtracted = self.notes(self.baseline) if is_compared and self.baseline else []
            rows.append(
                {"env": self.env, "arm": arm, "metric": self.metric, "baseline": self.baseline}
                | {"finished": finished, "unfinished": len(results) - finished}
                | {name: None if math.isnan(x) else float(x) for name, x in figures}
                | {"scored": len(scores), "note": "; ".join(self.notes(arm))}
                | {"baseline_note": "; ".join(subtracted)}
            )
        return rows

    @property
    def quantity(self) -> str:
        """This is what the curves show, in words if it is one of the usual metrics."""
        return _QUANTITIES.get(self.curve_metric, self.curve_metric)

    def band(self, arm: str, x: str) -> Band | None:
        """Return the curve of all an arm's runs against "step" or "seconds", if it has one."""
        curves = [c for y in self.arms[arm] if len(c := self._curve(y, x))]
        if not curves:
            return None
        grid, values = _aligned(curves)
        return Band(grid, *estimate(values), seeds=len(curves))

    def unfinished_curves(self, arm: str, x: str) -> list[np.ndarray]:
        """Return the points `[N, 2]` of each of an arm's runs that has not ended."""
        return [c for y in self.arms[arm] if not y.finished and len(c := self._curve(y, x))]

    def scores(self, arm: str) -> list[float]:
        """Return the last score of each of an arm's runs that has one, however the run ended."""
        scores = (result.last(self.metric) for result in self.arms.get(arm, ()))
        return [score for score in scores if score is not None]

    def notes(self, arm: str, *, of_curve: bool = False) -> list[str]:
        """Return what must be said beside an arm's score, or beside its curve."""
        metric = self.curve_metric if of_curve else self.metric
        marked = (marks(x, metric, of_curve=of_curve) for x in self.arms[arm])
        return counted(marked, "seed") + self.task_notes(arm)

    def task_notes(self, arm: str) -> list[str]:
        """Say how an arm's task differs from the others', unless its name or their sweep does."""
        firsts = [own[0] for own in self.arms.values() if own[0].identity]
        is_one_sweep = len({x.path.parents[1] if x.is_in_sweep else x.path for x in firsts}) == 1
        result = self.arms[arm][0]
        unlike = [
            distinct(key, result, firsts)
            for key, value in result.identity.items()
            if key.startswith("env.id" if is_one_sweep else _OF_THE_TASK)
            and any(x.identity.get(key) != value for x in firsts)
        ]
        return [f"task with {x}" for x in unlike if f" {x} " not in f" {arm} "]

    def _curve(self, result: Result, x: str) -> np.ndarray:
        y = self.curve_metric
        return np.array([(row[x], row[y]) for row in result.rows_with(y)])


def _with_zeros(arm: Sequence[Result]) -> list[Result]:
    """Fill in the zeros that evaluations leave out. Some tasks report success only when won."""
    seen = [name for name in _LOGGED_ONCE_SEEN if any(x.rows_with(name) for x in arm)]
    zeros = dict.fromkeys(seen, 0.0)
    return [
        x._replace(rows=[zeros | row if "eval/return_mean" in row else row for row in x.rows])
        for x in arm
    ]


def _aligned(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate curves `[points, 2]` from where all have begun. After its end, one stays flat."""
    grid = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    grid = grid[grid >= max(curve[0, 0] for curve in curves)]
    grid = grid if len(grid) <= _POINTS else np.linspace(grid[0], grid[-1], _POINTS)
    return grid, np.array([np.interp(grid, *curve.T) for curve in curves])


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN where there is only one seed to resample."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """Return the mean of `scores [n, ...]` without the ⌊n / 4⌋ lowest and highest."""
    ordered = np.sort(scores, axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(0)


def estimate(scores: ArrayLike, minus: ArrayLike | None = None) -> Estimate:
    """Estimate the IQM of `scores [seeds, ...]`, less that of other seeds if they are given."""
    generator = np.random.default_rng(0)

    def resampled(scores: np.ndarray) -> np.ndarray:
        draws = generator.integers(len(scores), size=(len(scores), _RESAMPLES))
        pieces = np.split(draws, 20, axis=1)  # all at once, a thousand seeds would take gigabytes
        means = np.concatenate([interquartile_mean(scores[piece]) for piece in pieces])
        return means * (1 if len(scores) > 1 else np.nan)

    value, draws = interquartile_mean(scores), resampled(np.asarray(scores))
    if minus is not None:
        value, draws = value - interquartile_mean(minus), draws - resampled(np.asarray(minus))
    return Estimate(value, *np.percentile(draws, [2.5, 97.5], axis=0))
