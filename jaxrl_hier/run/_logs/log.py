"""A log as it was written, a row at a time, and its cutting into real transitions."""

import dataclasses
import warnings

import jax
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, Step, index

_ALIGNMENT = 64  # JAX's CPU takes an array that is so aligned without copying it.


@dataclasses.dataclass
class Log:
    """Each row `[N]` has an observation, the action then taken, and what that earned.

    A missing number is a NaN.
    """

    name: str
    obs: PyTree
    action: PyTree
    reward: np.ndarray | None
    terminated: np.ndarray
    """The task ended with this row's action."""
    goes_on: np.ndarray
    """The next row holds the observation that this row's action led to."""
    next_obs: PyTree = None
    """If these were logged, they equal the next row's observation wherever that `goes_on`."""


def real_steps(log: Log, *, needs_outcomes: bool) -> Step:
    """Return the transitions `[N]` of which every part was logged. Any gap ends an episode.

    The observation after a termination is often not logged. A value does not need it, and gets the
    one before in its place. A model `needs_outcomes`, so then the step before ends the episode,
    and earns both rewards. The log is emptied, so that its arrays are freed as they are copied.
    """
    reward = np.zeros(len(log.goes_on), np.float32) if log.reward is None else log.reward
    is_seen, has_acted = _is_whole(log.obs), _is_whole((log.action, reward))
    has_outcome = log.goes_on & np.roll(is_seen, -1)
    if log.next_obs is not None:
        has_outcome = _is_whole(log.next_obs)
    lacks_outcome = log.terminated & ~has_outcome
    is_real = is_seen & has_acted & (has_outcome | (lacks_outcome & (not needs_outcomes)))
    ends_next = log.goes_on & np.roll(log.terminated & ~is_real, -1)
    later = np.where(ends_next & ~log.terminated, np.roll(reward, -1), 0)

    rows = np.flatnonzero(is_real)
    _require_most(log, len(rows), missing=~is_seen | (~has_acted & log.goes_on))
    terminated, lacks_outcome = (log.terminated | ends_next)[rows], lacks_outcome[rows]
    ends = terminated | ~(log.goes_on & np.roll(is_real, -1))[rows]
    action, earned = _taken((log.action, reward), rows)
    last, log.action, log.reward = np.flatnonzero(ends), None, None
    del reward
    earned[last] += np.nan_to_num(later[rows[last]], posinf=0, neginf=0)

    if log.next_obs is None:
        final = index(log.obs, rows[last] + 1 - lacks_outcome[last])
    else:
        pairs = index(log.obs, rows[last]), index(log.next_obs, rows[last])
        final = jax.tree.map(lambda old, new: np.where(lacks_outcome[last], old.T, new.T).T, *pairs)
    obs, log.obs, log.next_obs = _taken(log.obs, rows), None, None
    next_obs = _taken(obs, np.arange(1, len(rows) + 1))
    for array, own in zip(*map(jax.tree.leaves, (next_obs, final)), strict=True):
        array[last] = own
    return Step(obs, action, earned, next_obs, terminated, ends & ~terminated, np.roll(ends, 1), {})


def _taken(arrays: PyTree, rows: np.ndarray) -> PyTree:
    """Copy some rows of each array, into memory that JAX can share."""

    def take(x: np.ndarray) -> np.ndarray:
        size = len(rows) * x[:1].nbytes
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        out = memory[start : start + size].view(x.dtype).reshape(len(rows), *x.shape[1:])
        return np.take(x, rows, 0, out, mode="clip")  # The default mode would buffer a copy.

    return jax.tree.map(take, arrays)


def _is_whole(arrays: PyTree) -> np.ndarray:
    rows = (np.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(arrays))
    return np.logical_and.reduce([*rows])


def _require_most(log: Log, count: int, missing: np.ndarray) -> None:
    of_missing = f"{missing.sum():,} lack a value, first of all row {missing.argmax() + 1}"
    require(
        count >= max(len(missing) / 4, 1),
        f"The {len(missing):,} rows of {log.name} hold only {count:,} transitions. "
        + (f"Of those rows, {of_missing}. " if missing.any() else "")
        + "Each episode's rows must follow one another, at even times and with all their values.",
    )
    if missing.any():
        warnings.warn(
            f"Of the rows of {log.name}, {of_missing}. No transition crosses them.", stacklevel=2
        )
