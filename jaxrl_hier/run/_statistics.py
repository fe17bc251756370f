"""The interquartile mean over seeds, with percentile-bootstrap intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2_000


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
        return interquartile_mean(scores[draws]) * (1 if len(scores) > 1 else np.nan)

    value, draws = interquartile_mean(scores), resampled(np.asarray(scores))
    if minus is not None:
        value, draws = value - interquartile_mean(minus), draws - resampled(np.asarray(minus))
    return Estimate(value, *np.percentile(draws, [2.5, 97.5], axis=0))
