"""From a model's step function to the score of a plan."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, index
from jaxrl_hier.core._shapes import Shapes, require_broadcasts, require_same_shapes, require_scalar
from jaxrl_hier.core._tracing import scan, traced
from jaxrl_hier.planning._ranking import constraint_violation

ScoreFn: TypeAlias = Callable[[jax.Array, jax.Array], PyTree]
"""`(key, actions [J, H, A]) -> returns [J]`, for any number of plans J. With constraints, it gives
the pair of their returns and their violations."""
StepFn: TypeAlias = Callable[..., tuple[PyTree, ArrayLike, ArrayLike]]
"""`(state, action [A], key) -> (next state, reward, continues)`, for one plan."""
_MOST_ENTRIES = 32


def discounted_return(
    rewards: jax.Array,
    continues: ArrayLike = 1.0,
    *,
    discount: ArrayLike = 1.0,
    terminal_value: ArrayLike = 0.0,
) -> jax.Array:
    r"""Return the discounted sum `[...]` of `rewards [H, ...]` and a `terminal_value [...]`.

    $$\sum_{t=0}^{H-1} w_t r_t + w_H V, \qquad w_t = \prod_{j=0}^{t-1} \gamma c_j$$

    `continues` is the probability $c$ that the task goes on after each step, as a scalar or
    `[H, ...]`. What follows a certain end counts for nothing, even if it is NaN.
    """
    Shapes().check("rewards", rewards, "H, ...")
    require_broadcasts("continues", continues, rewards.shape, all_axes=True)
    require_broadcasts("discount", discount, rewards.shape)
    require_broadcasts("terminal_value", terminal_value, rewards.shape[1:])
    later = jnp.cumprod(jnp.broadcast_to(discount * jnp.asarray(continues), rewards.shape), 0)
    value = jnp.broadcast_to(terminal_value, rewards.shape[1:])
    following = jnp.concatenate([rewards[1:], value[None]])
    return rewards[0] + (later * jnp.where(later == 0, 0, following)).sum(0)


def cvar(returns: jax.Array, fraction: ArrayLike) -> jax.Array:
    r"""Return the mean `[...]` of the worst `fraction` α of `returns [M, ...]`.

    $$\frac{1}{\alpha M} \sum_{i=0}^{M-1} \operatorname{clip}(\alpha M - i, 0, 1) \, G_{(i)}$$

    This is the conditional value at risk, where $G_{(0)}$ is the least return. An α of 1 gives the
    mean, and one of $1 / M$ or less gives the worst. Any NaN makes the result NaN.
    """
    Shapes().check("returns", returns, "M, ...")
    require_scalar("fraction", fraction)
    share = jnp.maximum(fraction * len(returns), 1)
    weights = jnp.clip(share - jnp.arange(len(returns)), 0, 1) / share
    weighted = jnp.where(weights > 0, weights * jnp.sort(jnp.moveaxis(returns, 0, -1)), 0)
    return jnp.where(jnp.isnan(returns).any(0), jnp.nan, weighted.sum(-1))


def roll_out(
    step_fn: StepFn, state: PyTree, actions: jax.Array, keys: jax.Array
) -> tuple[PyTree, ...]:
    """Step through one plan `[H, A]`, and return the states, rewards and continues `[H, ...]`.

    Short vectors pass from step to step as separate numbers. Under `vmap` each entry is then one
    row of all the plans, which a CPU works on two or three times as fast.
    """

    def step(entries: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        following, reward, continues = _checked(
            step_fn, _joined(entries), _joined(inputs[0]), inputs[1]
        )
        return _split(following), (_split(following), reward, continues)

    following = jax.eval_shape(lambda *x: _checked(step_fn, *x), state, actions[0], keys[0])[0]
    if _widens(state, following):
        return roll_out(step_fn, _widened(state, following), actions, keys)
    start = _split(_widened(state, following))
    results: PyTree = _joined(scan(step, start, (_split(actions, 1), keys))[1])
    return results


def judge_plan(
    rollout: tuple[PyTree, ...],
    actions: jax.Array,
    discount: ArrayLike,
    value_fn: Callable[[PyTree], ArrayLike] | None,
    constraint: Callable[[PyTree, jax.Array], PyTree] | None,
    margins: PyTree = None,
) -> tuple[jax.Array, jax.Array | None]:
    """Return the score of one plan's `roll_out`, and its violation if there is a constraint.

    Any `margins` tighten the constraint, t times over at step t, so that the rest of a plan still
    keeps it at the next decision. A value of exactly 0, such as a count at its limit, is spared.
    """
    states, rewards, continues = rollout
    value = 0.0 if value_fn is None else value_fn(index(states, -1))
    require_scalar("value_fn's value", value)
    score = discounted_return(rewards, continues, discount=discount, terminal_value=value)
    if constraint is None:
        return score, None
    values = jax.vmap(constraint)(states, actions)
    if margins is not None:

        def tightened(step: jax.Array, values: PyTree) -> PyTree:
            return jax.tree.map(lambda c, m: jnp.where(c == 0, 0, c + step * m), values, margins)

        values = jax.vmap(tightened)(1 + jnp.arange(len(actions)), values)
    return score, discounted_return(jax.vmap(constraint_violation)(values), continues)


def judge_plans(rollouts: tuple[PyTree, ...], plans: jax.Array, *rules: Any) -> tuple[PyTree, ...]:
    """This is `judge_plan` for each of `plans [J, H, A]`."""
    return jax.vmap(lambda rollout, plan: judge_plan(rollout, plan, *rules))(rollouts, plans)


def rounding_margins(constraint: Callable[..., PyTree], state: PyTree, action: jax.Array) -> PyTree:
    """Return how far each entry of a constraint moves when its arguments change by a millionth.

    Both points lie beside the given one, at which a constraint that reads the time may jump.
    """

    def nudged(x: jax.Array) -> jax.Array:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return jnp.stack([x] * 4)
        signs = [np.resize(pattern, x.shape) for pattern in ([1], [2], [1, -1], [2, -2])]
        return x * np.asarray(1 + 1e-6 * np.stack(signs), x.dtype)

    values = jax.vmap(constraint)(*jax.tree.map(nudged, (state, action)))
    moves = jax.tree.map(lambda c: abs(1.0 * c[::2] - c[1::2]).max(0), values)
    return jax.tree.map(lambda x: jnp.nan_to_num(x, posinf=0), moves)


def model_score(
    step_fn: StepFn,
    state: PyTree,
    *,
    discount: ArrayLike = 1.0,
    value_fn: Callable[[PyTree], jax.Array] | None = None,
    constraint: Callable[[PyTree, jax.Array], PyTree] | None = None,
) -> ScoreFn:
    """Return a `score_fn` for `cem`: the `discounted_return` of one rollout from `state`.

    Args:
        step_fn: `(state, action [A], key) -> (next state, reward, continues)` for one candidate.
            The last two are scalars. Each step of each candidate has a key of its own.
        state: where every candidate starts.
        discount: γ.
        value_fn: `state -> value`, for the state after the last action.
        constraint: `(next state, action) -> c`, of which no entry may be above 0. The function
            then also gives each plan's violation: the sum over steps of the `constraint_violation`,
            weighted by the probability that the task has not ended before.
    """
    return _ModelScore(step_fn, state, discount, value_fn, constraint)


def with_traces(score_fn: ScoreFn, key: jax.Array, shapes: Sequence[tuple[int, ...]]) -> ScoreFn:
    """Return the function as a PyTree of arrays, for plans of these shapes `[J, H, A]`."""
    dtype = jnp.result_type(float)
    if isinstance(score_fn, _ModelScore):
        return score_fn.with_traces(key, jax.ShapeDtypeStruct(shapes[0][2:], dtype))
    traces = {x[0]: traced(score_fn, key, jax.ShapeDtypeStruct(x, dtype))[0] for x in shapes}
    return jax.tree_util.Partial(_by_count, traces)


def _by_count(traces: dict[int, ScoreFn], key: jax.Array, actions: jax.Array) -> PyTree:
    return traces[len(actions)](key, actions)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _ModelScore:
    step_fn: StepFn
    state: PyTree
    discount: ArrayLike
    value_fn: Callable[[PyTree], jax.Array] | None
    constraint: Callable[[PyTree, jax.Array], PyTree] | None

    def __call__(self, key: jax.Array, actions: jax.Array) -> PyTree:
        Shapes().check("actions", actions, "candidates, H, A")

        def score_one(keys: jax.Array, actions: jax.Array) -> PyTree:
            rollout = roll_out(self.step_fn, self.state, actions, keys)
            return judge_plan(rollout, actions, self.discount, self.value_fn, self.constraint)

        scores, violations = jax.vmap(score_one)(jax.random.split(key, actions.shape[:2]), actions)
        return scores if violations is None else (scores, violations)

    def with_traces(self, key: jax.Array, action: jax.ShapeDtypeStruct) -> "_ModelScore":
        """Trace one step of one plan, which is far quicker than tracing all their rollouts."""
        step_fn, (following, *_) = traced(
            functools.partial(_checked, self.step_fn), self.state, action, key
        )
        if _widens(self.state, following):
            state = _widened(self.state, following)
            return dataclasses.replace(self, state=state).with_traces(key, action)
        value_fn = self.value_fn and traced(self.value_fn, self.state)[0]
        constraint = self.constraint and traced(self.constraint, self.state, action)[0]
        return _ModelScore(step_fn, self.state, self.discount, value_fn, constraint)


def _checked(step_fn: StepFn, state: PyTree, action: jax.Array, key: jax.Array) -> PyTree:
    results = step_fn(state, action, key)
    require(
        isinstance(results, tuple | list) and len(results) == 3,
        "step_fn must return three things: the next state, the reward and continues, such as 1.0.",
    )
    structures: list[object] = [*map(jax.tree.structure, (state, results[0]))]
    old, new = structures
    require(old == new, f"step_fn's state must keep its structure {old}, got {new}.")
    require_same_shapes("step_fn's state", results[0], state)
    require_scalar("step_fn's reward", results[1])
    require_scalar("step_fn's continues", results[2])
    return tuple(results)


def _widens(state: PyTree, following: PyTree) -> bool:
    pairs = zip(*map(jax.tree.leaves, (state, following)), strict=True)
    return any(jnp.result_type(old) != jnp.result_type(old, new) for old, new in pairs)


def _widened(state: PyTree, following: PyTree) -> PyTree:
    """Return a state in types that also hold the following one, as floats for a start at 0."""
    return jax.tree.map(lambda x, y: jnp.asarray(x, jnp.result_type(x, y)), state, following)


class _Entries(NamedTuple):
    entries: list[jax.Array]


def _split(tree: PyTree, leading: int = 0) -> PyTree:
    def split(x: jax.Array) -> PyTree:
        is_short = jnp.ndim(x) == leading + 1 and 0 < x.shape[-1] <= _MOST_ENTRIES
        return _Entries([x[..., i] for i in range(x.shape[-1])]) if is_short else x

    return jax.tree.map(split, tree)


def _joined(tree: PyTree) -> PyTree:
    def is_split(x: object) -> bool:
        return isinstance(x, _Entries)

    return jax.tree.map(
        lambda x: jnp.stack(x.entries, -1) if is_split(x) else x, tree, is_leaf=is_split
    )
