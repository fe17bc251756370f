"""How well a model predicts held-out steps, beside predicting no change and a linear model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.core import Dynamics, EnvSpec, PyTree, Step, encode, index

_WINDOWS, _CONTEXT, _FITTED_ROWS = 1_000, 15, 100_000
_LEAST_EPISODES, _LEAST_STEPS, _MOVED_AT_ONCE = 5, 20, 100_000
_LEAST_COST_OF_SHUFFLING, _LEAST_FREEDOM = 1.05, 0.02


def hold_out(steps: Step, share: float) -> tuple[Step, Step]:
    """Split `steps [N, 1]` into those to train on and those to validate on, reordering in place.

    Whole episodes are held out, evenly spread, if that comes near the share. Otherwise the end is.
    """
    count, episodes = len(steps.reward), np.cumsum(steps.first) - 1
    require(count >= _LEAST_STEPS, f"The data has {count} steps, and a fit needs {_LEAST_STEPS}.")
    chosen = np.diff(np.floor(share * np.arange(episodes[-1] + 2) + 0.5)) > 0
    is_held = chosen[episodes]
    if episodes[-1] + 1 < _LEAST_EPISODES or not share / 2 <= is_held.mean() <= 2 * share:
        is_held = np.arange(count) >= np.clip(round((1 - share) * count), 1, count - 1)
    order, kept = np.argsort(is_held, kind="stable"), count - is_held.sum()
    for array in jax.tree.leaves(steps):
        held = array[order[kept:]]
        for start in range(0, kept, _MOVED_AT_ONCE):  # No row moves to a later place.
            rows = order[start : min(start + _MOVED_AT_ONCE, kept)]
            array[start : start + len(rows)] = array[rows]
        array[kept:] = held
    steps.first[kept], steps.truncated[kept - 1] = True, ~steps.terminated[kept - 1]
    return index(steps, slice(kept)), index(steps, slice(kept, None))


class Windows(NamedTuple):
    """Stretches of held-out episodes, `[T, W, ...]`, of which a model sees the first `_CONTEXT`."""

    obs: PyTree
    """These are the observations before and at each start."""
    is_first: np.ndarray
    """The memory begins anew with this observation."""
    earlier_action: np.ndarray
    action: np.ndarray
    next_obs: PyTree
    reward: np.ndarray
    is_real: np.ndarray
    """The episode has not ended before this step."""


class Validator:
    """Scores models on the same windows of held-out steps, by root mean squares `[horizon, D]`."""

    def __init__(self, spec: EnvSpec, trained: Step, held: Step, horizon: int) -> None:
        self._actions, self._counts = (
            Actions(spec.action_space),
            [len(x.reward) for x in (trained, held)],
        )
        rows = _evenly(len(trained.reward), _FITTED_ROWS)
        self._trained, held = index(trained, (rows, 0)), index(held, np.s_[:, 0])
        count, episodes = len(held.reward), np.cumsum(held.first)
        starts = _evenly(count, _WINDOWS)
        opening = np.searchsorted(episodes, episodes[starts])
        before = np.maximum(starts + np.arange(-_CONTEXT, 1)[:, None], opening)
        after = starts + np.arange(min(horizon, count))[:, None]
        is_real = (after < count) & (episodes[after.clip(max=count - 1)] == episodes[starts])
        after, is_real = after[is_real.any(1)].clip(max=count - 1), is_real[is_real.any(1)]
        earlier, later = (self._flat(index(held.action, x)) for x in (before - 1, after))
        next_obs, reward = index((held.next_obs, held.reward), after)
        is_first = before == before[0]
        self._windows = Windows(
            index(held.obs, before), is_first, earlier, later, next_obs, reward, is_real
        )

    def scorer(self, dynamics_of: Callable[[PyTree], Dynamics]) -> Callable[..., np.ndarray]:
        """Return `(policy, shuffled=False, median=False) -> errors`. The last is the reward's."""
        compiled = jax.jit(lambda policy, x: _model_errors(dynamics_of(policy), x))

        def errors(policy: PyTree, *, shuffled: bool = False, median: bool = False) -> np.ndarray:
            each = compiled(policy, self._shuffled() if shuffled else self._windows)
            return self._median(each) if median else self._root_mean_square(each)

        return errors

    def spread(self, space: Space) -> np.ndarray:
        """Return the standard deviation of each entry, and then of the reward, in training."""
        vector = np.float64(encode(space, self._trained.obs))
        return np.append(vector.std(0), self._trained.reward.std())

    def report(
        self, space: Space, names: list[str], reward: str | None, errors: Callable | None
    ) -> dict[str, Any]:
        """Return the contents of `validation.json`, for a model's `errors` or for none.

        The `names` are those of the observation's entries. Any `reward` follows them.
        """
        spread, tables = self.spread(space)[:-1], self._baselines(space)
        if errors:
            own = {"model": errors(), "model_median": errors(median=True)}
            tables = own | {"model_shuffled": errors(shuffled=True)} | tables
        varying = np.flatnonzero(spread)
        relative = {kind: x[:, varying] / spread[varying] for kind, x in tables.items()}
        judged = "model" if errors else "linear"
        shuffled, usual = (relative[x].mean(0) + 1e-6 for x in (f"{judged}_shuffled", judged))
        cost, freedom = float(np.max(shuffled / usual, initial=1)), self._action_freedom(space)
        return {
            "steps": dict(zip(("training", "held_out"), self._counts, strict=True)),
            "horizons": [*range(1, len(self._windows.reward) + 1)],
            "columns": {
                name: {kind: x[:, i].tolist() for kind, x in tables.items()}
                for i, name in enumerate([*names, reward])
                if name is not None
            },
            "overall": {
                kind: np.sqrt((x**2).sum(1) / max(len(varying), 1)).tolist()
                for kind, x in relative.items()
            },
            "cost_of_shuffling": cost,
            "action_freedom": freedom,
            "shows_actions": cost > _LEAST_COST_OF_SHUFFLING and freedom > _LEAST_FREEDOM,
        }

    def _baselines(self, space: Space) -> dict[str, np.ndarray]:
        """Return the errors of predicting no change, and of least squares on one step, iterated."""
        steps, windows = self._trained, self._windows
        now, later = (np.float64(encode(space, x)) for x in (steps.obs, steps.next_obs))
        targets = np.column_stack([later - now, steps.reward])
        predict = _least_squares(np.hstack([now, self._flat(steps.action)]), targets)
        start = np.asarray(encode(space, index(windows.obs, -1)), float)
        true = np.dstack([encode(space, windows.next_obs), windows.reward])

        def linear(actions: np.ndarray) -> np.ndarray:
            state, rows = start, []
            for action in actions:
                change, reward = np.split(predict(np.hstack([state, action])), [-1], 1)
                rows.append(np.hstack([state := (state + change).clip(-1e30, 1e30), reward]))
            return np.array(rows)

        predictions = {
            "no_change": np.column_stack([start, np.full(len(start), steps.reward.mean())]),
            "linear": linear(windows.action),
            "linear_shuffled": linear(self._shuffled().action),
        }
        return {kind: self._root_mean_square(x - true) for kind, x in predictions.items()}

    def _action_freedom(self, space: Space) -> float:
        """Return the share of the actions' variance that the observation leaves open.

        Where it is near 0, a model may credit the actions with what the state does, so that
        shuffling them costs much although their effect is unknown.
        """
        steps = index(self._trained, _evenly(len(self._trained.reward), 20_000))
        vector, action = np.float64(encode(space, steps.obs)), self._flat(steps.action)
        vector = (vector - vector.mean(0)) / np.where(vector.std(0) > 0, vector.std(0), 1)
        random, size = np.random.default_rng(0), (vector.shape[1], min(300, len(vector) // 40))
        mixed = vector @ random.normal(size=size) / np.sqrt(size[0]) + random.normal(size=size[1])
        inputs = np.hstack([vector, np.maximum(mixed, 0)])
        left = action - _least_squares(inputs, action)(inputs)
        varying = action.std(0) > 0
        return (
            float(np.min(left.var(0)[varying] / action.var(0)[varying])) if varying.any() else 0.0
        )

    def _shuffled(self) -> Windows:
        """Give each window the actions of another."""
        order = np.random.default_rng(0).permutation(self._windows.action.shape[1])
        return self._windows._replace(action=self._windows.action[:, order])

    def _flat(self, action: PyTree) -> np.ndarray:
        return np.asarray(self._actions.flat(action))

    def _root_mean_square(self, errors: Any) -> np.ndarray:
        is_real = self._windows.is_real[..., None]
        return np.sqrt(np.mean(np.float64(errors) ** 2, 1, where=is_real))

    def _median(self, errors: Any) -> np.ndarray:
        rows = zip(np.abs(np.float64(errors)), np.asarray(self._windows.is_real), strict=True)
        return np.array([np.median(row[is_real], 0) for row, is_real in rows])


def _model_errors(dynamics: Dynamics, windows: Windows) -> jax.Array:
    """Return `[horizon, W, D + 1]`."""

    def observe(state: PyTree, row: PyTree) -> tuple[PyTree, None]:
        obs, is_first, action = row
        both = dynamics.observe(None, None, obs), dynamics.observe(state, action, obs)
        return jax.tree.map(functools.partial(jnp.where, is_first), *both), None

    def step(state: PyTree, action: PyTree) -> tuple[PyTree, jax.Array]:
        state, reward, _ = dynamics.step(state, action)
        return state, jnp.append(dynamics.predict(state), reward)

    def one(window: Windows) -> jax.Array:
        blank = dynamics.observe(None, None, index(window.obs, 0))
        start, _ = jax.lax.scan(observe, blank, window[:3])
        true = jnp.column_stack([encode(dynamics.space, window.next_obs), window.reward])
        return jax.lax.scan(step, start, window.action)[1] - true

    return jax.vmap(one, 1, 1)(windows)


def _least_squares(inputs: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit an affine map. The inputs are standardised, so that their units do not matter."""
    mean, std = inputs.mean(0), np.where(inputs.std(0) > 0, inputs.std(0), 1)
    weights, *_ = np.linalg.lstsq((inputs - mean) / std, targets - targets.mean(0), rcond=1e-6)
    return lambda x: (x - mean) / std @ weights + targets.mean(0)


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
