"""The arms of one environment, compared in a table and in curves."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_hier.run._reports.results import Result

_METRICS = ("eval/success", "eval/return_mean", "train/return")
_QUANTITIES = {
    "eval/success": "success",
    "eval/return_mean": "return",
    "train/success": "success in training",
    "train/return": "return in training",
}
_OF_THE_TASK = ("env.kwargs.", "env.time_limit")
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
        """The default metric is the first of `_METRICS` that every finished run has."""
        judged = [x for x in results if x.finished] or [x for x in results if x.rows]

        def fewest_rows(name: str) -> int:
            return min((sum(name in row for row in x.rows) for x in judged), default=0)

        common = (name for name in _METRICS if all(x.last(name) is not None for x in judged))
        chosen = metric or (next(common, _METRICS[-1]) if judged else _METRICS[-1])
        like = chosen.replace("eval/", "train/").removesuffix("_mean")
        shown = like if fewest_rows(chosen) < 2 <= fewest_rows(like) else chosen
        if shown != chosen and any(sum(chosen in row for row in x.rows) > 1 for x in judged):
            once = min(judged, key=lambda x: sum(chosen in row for row in x.rows))
            message = f"{once.path} has no curve of {chosen}, so all the curves show {shown}."
            warnings.warn(message, stacklevel=1)
        _warn_of_unlike_tasks(results)
        arms: dict[str, list[Result]] = {}
        for result in results:
            arms.setdefault(result.arm, []).append(result)
            if result.finished and result.last(chosen) is None:
                warnings.warn(f"{result.path} has no last {chosen}, so no score.", stacklevel=1)
        return cls(results[0].env, arms, chosen, shown, baseline)

    def table(self) -> list[dict[str, Any]]:
        """Return a row for each arm. Only finished runs count, and None stands for no figure."""
        rows, reference = [], self.scores(self.baseline) if self.baseline else []
        for arm, results in self.arms.items():
            scores, finished = self.scores(arm), [x for x in results if x.finished]
            is_compared = scores and reference and arm != self.baseline
            own = estimate(scores) if scores else [math.nan] * 3
            gap = estimate(scores, minus=reference) if is_compared else [math.nan] * 3
            seconds = np.median([x.last("seconds") or 0 for x in finished] or math.nan)
            names = ("iqm", "low", "high", "difference", "difference_low", "difference_high")
            figures = zip((*names, "seconds"), (*own, *gap, seconds), strict=True)
            rows.append(
                {"env": self.env, "arm": arm, "metric": self.metric, "baseline": self.baseline}
                | {"finished": len(finished), "unfinished": len(results) - len(finished)}
                | {name: None if math.isnan(x) else float(x) for name, x in figures}
            )
        return rows

    @property
    def quantity(self) -> str:
        """This is what the curves show, in words if it is one of the usual metrics."""
        return _QUANTITIES.get(self.curve_metric, self.curve_metric)

    def band(self, arm: str, x: str) -> Band | None:
        """Return the curve of an arm's finished runs against "step" or "seconds", if it has one."""
        curves = [c for y in self.arms[arm] if y.finished and len(c := self._curve(y, x))]
        if not curves:
            return None
        grid, values = _aligned(curves)
        return Band(grid, *estimate(values), seeds=len(curves))

    def unfinished_curves(self, arm: str, x: str) -> list[np.ndarray]:
        """Return the points `[N, 2]` of each of an arm's runs that has not ended."""
        return [c for y in self.arms[arm] if not y.finished and len(c := self._curve(y, x))]

    def scores(self, arm: str) -> list[float]:
        scores = (result.last(self.metric) for result in self.arms.get(arm, ()) if result.finished)
        return [score for score in scores if score is not None]

    def _curve(self, result: Result, x: str) -> np.ndarray:
        y = self.curve_metric
        return np.array([(row[x], row[y]) for row in result.rows if y in row])


def _warn_of_unlike_tasks(results: Sequence[Result]) -> None:
    """Name the settings of the task that differ, unless an arm's name or a sweep's file does."""
    begun = [x for x in results if x.identity]
    if len({x.path.parents[1] if x.is_in_sweep else x.path for x in begun}) == 1:
        return
    keys = {key for x in begun for key in x.identity if key.startswith(_OF_THE_TASK)}
    unlike = (key for key in keys if len({x.identity.get(key) for x in begun}) > 1)
    if untold := sorted(key for key in unlike if not any(f"{key}=" in x.arm for x in begun)):
        warnings.warn(
            f"The runs on {begun[0].env} differ in {', '.join(untold)}, so their scores may not "
            "be comparable. Report them apart, or show the difference with --by.",
            stacklevel=1,
        )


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
