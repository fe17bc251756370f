"""Planning over subgoals, in a model whose one step is a whole segment.

No paper has this planner. Its score is that of TD-MPC (Hansen et al. 2022, arXiv:2203.04955),
with subgoals as the actions. H is the horizon in segments, and D a subgoal's size.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.planning._scoring import ScoreFn, model_score


class Prediction(NamedTuple):
    """What a model expects of one segment."""

    next_obs: PyTree
    continues: jax.Array
    """The probability that the task goes on."""
    disagreement: jax.Array
    """How far the members of an ensemble differ on where the segment ends."""


Predict: TypeAlias = Callable[[PyTree, jax.Array], Prediction]


def subgoal_plan_score(
    predict: Predict,
    reward_fn: Callable[[PyTree, Prediction], jax.Array],
    value_fn: Callable[[PyTree], jax.Array],
    start: PyTree,
    *,
    discount: float,
) -> ScoreFn:
    r"""Return a `score_fn` for `cem`: the discounted return of plans `[H, D]` of subgoals.

    $$\sum_{h=0}^{H-1} w_h r(s_h, s_{h+1}) + w_H V(s_H), \qquad w_h = \prod_{j=0}^{h-1} \gamma c_j$$

    Here $s_0$ is `start`, and `predict` gives $s_{h+1}$ and the probability $c_h$ of continuing,
    from $s_h$ and the subgoal. The functions take one item, and the reward and the value are
    scalars in the same unit. This is the score of TD-MPC (Hansen et al. 2022, arXiv:2203.04955),
    with subgoals as the actions.
    """

    def step(obs: PyTree, subgoal: jax.Array, _: jax.Array) -> tuple[PyTree, jax.Array, jax.Array]:
        prediction = predict(obs, subgoal)
        reward = reward_fn(obs, prediction)
        return prediction.next_obs, reward, prediction.continues

    return model_score(step, start, discount=discount, value_fn=value_fn)


def imagine_subgoals(
    predict: Predict, policy: Callable[[PyTree, jax.Array], jax.Array], start: PyTree, horizon: int
) -> tuple[jax.Array, PyTree]:
    """Roll out `policy(obs, h) -> subgoal` in the model.

    Return the subgoals `[H, D]`, and the observations `[H, ...]` that follow them.
    """

    def step(obs: PyTree, h: jax.Array) -> tuple[PyTree, PyTree]:
        subgoal = policy(obs, h)
        next_obs = predict(obs, subgoal).next_obs
        return next_obs, (subgoal, next_obs)

    return scan(step, start, jnp.arange(horizon))[1]


def is_stalled(
    expected: jax.Array, actual: jax.Array, *, typical: jax.Array, threshold: float
) -> jax.Array:
    r"""Tell whether a segment was expected to move, and hardly did. All are displacements `[D]`.

    $$
    \| \text{expected} \| > \frac{\| \text{typical} \|}{4} \quad \text{and} \quad \| \text{actual}
    \| < \text{threshold} \cdot \| \text{expected} \|
    $$

    The model is then wrong about this place, and would make the same plan for ever.
    """
    chex.assert_equal_shape([expected, actual, typical])
    norm = jnp.linalg.norm
    return (norm(expected) > norm(typical) / 4) & (norm(actual) < threshold * norm(expected))
