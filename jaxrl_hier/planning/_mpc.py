"""Model predictive control around `cem`: plan, take the first action, and plan again."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, index
from jaxrl_hier.core._shapes import Shapes, require_broadcasts
from jaxrl_hier.planning._cem import cem, checked_domain, require_sizes
from jaxrl_hier.planning._covariance import Covariance
from jaxrl_hier.planning._host import scalar_on_host, step_on_host
from jaxrl_hier.planning._ranking import rank_plans
from jaxrl_hier.planning._scoring import StepFn, cvar, judge_plans, roll_out, rounding_margins
from jaxrl_hier.planning._shaping import (
    Interpolation,
    followable_bounds,
    limit_rate,
    safe_change,
    spline_basis,
    widening_basis,
)

_KNOTS = 12
"""A change of the plan has this many degrees of freedom for each entry of the action."""


@runtime_checkable
class _Simulator(Protocol):
    def roll_out(self, key: jax.Array, state: PyTree, actions: PyTree) -> tuple[PyTree, ...]: ...


class MPCState(NamedTuple):
    """What one decision hands to the next."""

    plan: jax.Array
    """`[H, A]`: the rest of the last plan, with its last action held."""
    sent: jax.Array
    """`[max(delay, 1), A]`: the latest actions, oldest first."""
    covariance: Covariance
    """This is what the search has learned about the changes that help."""
    warm: jax.Array
    """A decision has been made."""


class MPCInfo(NamedTuple):
    """What the model predicts of the plan whose first action was returned."""

    plan: jax.Array
    """`[H, A]`."""
    states: PyTree
    """`[H, ...]`: the state after each action, or `[M, H, ...]` with M scenarios."""
    score: jax.Array
    """This is the plan's return, under the `risk` if there are several scenarios."""
    violation: jax.Array
    """This is the sum over steps of the `constraint_violation`, averaged over scenarios."""
    is_feasible: jax.Array
    """The plan keeps the constraint in every scenario, and its score is not NaN. If this is false,
    the search found no such plan, and this one has the least violation."""
    candidates: jax.Array | None
    """`[iterations, candidates, H, A]`: with `trace`, the plans that were tried."""


class MPC:
    r"""A controller that maximises the return of a model over the next H steps, at every step.

    `init` and `act` are pure functions, and `act` is compiled. So give whatever changes, such as a
    goal or a model's weights, as arguments of `act`. For a NumPy loop, use a `Controller`.

    Each decision runs `cem` over changes to the rest of the last plan. They are splines, finest at
    the start, whose scale and correlations are learned from one decision to the next. It then
    scores that rest, the search's mean and its best candidate, and follows the best of the three.

    Args:
        step: `(x, action [A], key, ...) -> (next x, reward, continues)`, as for `model_score`. Any
            time that it reads belongs in `x`. Or give an `envs.make_simulator`, whose `snapshot`
            is then `x`, and whose observations the constraint and the value read.
        horizon: H.
        low: the actions' finite lower bound, `[A]`, or `[H, A]` for each step of a plan.
        high: their upper bound, likewise. Two scalars mean that A is 1.
        constraint: `(next x, action, ...) -> c`, of any shape. No entry may be above 0.
        max_change: no entry of the action changes by more than this in a step, `[A]` or a scalar.
        value_fn: `(x, ...) -> value`, for the state after a plan's last action.
        discount: γ.
        delay: an action takes effect this many steps after it is returned.
        knots: a new plan is a spline through so many points, by `spline_basis`.
        interpolation: how the spline joins the knots.
        samples: roll each plan out with this many draws of the model's noise. All candidates get
            the same keys. Each draw in each member of an ensemble is a *scenario*.
        risk: score a plan by the `mean` or the `worst` of its scenarios' returns, or by the `cvar`
            of this fraction of them.
        numpy: `step`, `constraint` and `value_fn` are NumPy functions of a batch. Every array that
            they take and give has a first axis of N rows, and `key` is a `numpy.random.Generator`.
            The rows of a step belong to one scenario, so draw its noise once for all of them.
        candidates: how many plans are scored in each iteration.
        elites: how many of them the search is refitted to. None takes an eighth.
        iterations: how often to score and refit.
        first_searches: the first decision has no plan to start from, and searches so many times.
        max_std: the widest candidates change a plan by about this, in half-widths of the box.
        trace: fill `info.candidates`.
    """

    def __init__(
        self,
        step: StepFn | _Simulator,
        *,
        horizon: int,
        low: ArrayLike,
        high: ArrayLike,
        constraint: Callable[..., ArrayLike] | None = None,
        max_change: ArrayLike | None = None,
        value_fn: Callable[..., ArrayLike] | None = None,
        discount: float = 1.0,
        delay: int = 0,
        knots: int | None = None,
        interpolation: Interpolation = "linear",
        samples: int = 1,
        risk: Literal["mean", "worst"] | float = "mean",
        numpy: bool = False,
        candidates: int = 128,
        elites: int | None = None,
        iterations: int = 8,
        first_searches: int = 10,
        max_std: float = 1.0,
        trace: bool = False,
    ) -> None:
        elites = max(candidates // 8, 1) if elites is None else elites
        require_sizes(horizon, candidates, elites, iterations, 0)
        counts = {"iterations": iterations, "samples": samples, "first_searches": first_searches}
        for name, count in counts.items():
            require(count >= 1, f"{name} must be 1 or more, got {count}.")
        require(delay >= 0, f"delay must be 0 or more, got {delay}.")
        require(max_std > 0, f"max_std must be above 0, got {max_std}.")
        require(0 <= discount <= 1, f"discount must be from 0 to 1, got {discount}.")
        self._fraction = {"mean": 1.0, "worst": 0.0}.get(risk, risk)  # type: ignore[arg-type]
        require(
            not isinstance(self._fraction, str) and 0 <= self._fraction <= 1,
            f"risk must be 'mean', 'worst', or CVaR's fraction from 0 to 1, got {risk!r}.",
        )
        bounds = np.array(checked_domain(low, high, None, horizon)[0], float)
        require(
            np.isfinite(bounds).all(),
            "low and high must be finite, as they set the search's scale.",
        )
        least, most = np.atleast_2d(bounds[0]).min(0), np.atleast_2d(bounds[1]).max(0)
        self._half_width = np.asarray(most - least, np.float32) / 2
        self._max_change = None if max_change is None else np.asarray(max_change, np.float32)
        if (change := self._max_change) is not None:
            require_broadcasts("max_change", change, least.shape)
            require((change > 0).all(), f"max_change must be above 0, got {max_change}.")
            self._half_width = np.minimum(self._half_width, horizon * change)
            bounds = followable_bounds(bounds, change) if bounds.ndim == 3 else bounds
        self._low, self._high = _rounded_inward(*bounds)
        # Knots at every step leave the plan free.
        spline, steps = spline_basis(horizon, horizon if knots is None else knots, interpolation)
        self._knot_steps = steps if len(steps) < horizon else None
        basis = spline if len(steps) < horizon else widening_basis(horizon, _KNOTS)
        self._basis = basis.astype(np.float32)

        self._step = step_on_host(step) if numpy and not isinstance(step, _Simulator) else step
        self._value_fn = scalar_on_host("value_fn", value_fn) if numpy and value_fn else value_fn
        self._constraint = _constraint_on_host(constraint) if numpy and constraint else constraint
        self._horizon, self._delay, self._discount = horizon, delay, discount
        self._samples, self._first_searches = samples, first_searches
        self._search = functools.partial(
            cem,
            horizon=self._basis.shape[1],
            low=np.full(len(least), -np.inf),  # Plans are clipped later, and so can lie on a bound.
            high=np.full(len(least), np.inf),
            candidates=candidates,
            elites=elites,
            iterations=iterations,
            initial_std=max_std,
            trace=trace,
            choose="best",
        )
        self._compiled = jax.jit(self._act)

    def init(self, last_action: ArrayLike | None = None) -> MPCState:
        """Return the state of an episode's start.

        The `last_action [A]` is in force until the first one takes effect, and `max_change` counts
        from it. By default it is the point of the box that is nearest to 0.
        """
        if last_action is None:
            last_action = np.atleast_2d(np.clip(0, self._low, self._high))[0]
        last = jnp.atleast_1d(jnp.asarray(last_action, float))
        size = len(self._half_width)
        require(last.shape == (size,), f"last_action must be [{size}], got {list(last.shape)}.")
        held = jnp.tile(last, (self._horizon, 1)), jnp.tile(last, (max(self._delay, 1), 1))
        return MPCState(*held, Covariance.init(self._basis.shape[1] * size), jnp.array(False))

    def act(
        self,
        state: MPCState,
        x: PyTree,
        key: jax.Array,
        /,
        *args: PyTree,
        ensemble: PyTree = None,
        **kwargs: PyTree,
    ) -> tuple[jax.Array, MPCState, MPCInfo]:
        """Return the action `[A]` for the model's state `x`, the next state, and a report.

        Further arguments are PyTrees of arrays, and are passed on to `step`, `constraint` and
        `value_fn`. An `ensemble` is a PyTree whose arrays have a first axis of members, such as
        their weights. Each plan is rolled out in every member, which is passed before the `args`.
        """
        result: PyTree = self._compiled(state, x, key, args, kwargs, ensemble)
        return result

    def _act(
        self,
        state: MPCState,
        x: PyTree,
        key: jax.Array,
        args: PyTree,
        kwargs: PyTree,
        ensemble: PyTree,
    ) -> tuple[jax.Array, MPCState, MPCInfo]:
        shapes = Shapes()
        shapes.fix("H", self._horizon, "the horizon")
        shapes.check("state.plan", state.plan, "H, A")
        shapes.check_tree("ensemble", ensemble, "members, *")
        require(
            self._fraction == 1 or self._samples > 1 or ensemble is not None,
            "risk needs several scenarios. Give samples above 1, or pass an ensemble to act.",
        )
        predict = functools.partial(self._predict, state, x, args, kwargs, ensemble)
        limited = jax.vmap(functools.partial(self._limited, state.sent[-1]))

        def search(i: ArrayLike, last: tuple[MPCInfo, PyTree]) -> tuple[MPCInfo, PyTree]:
            search_key, final_key = jax.random.split(jax.random.fold_in(key, i))
            changed = functools.partial(self._changed, last[0].plan)
            best, info = self._search(
                search_key,
                lambda key, changes: predict(key, limited(changed(changes)))[1::2],
                covariance=last[1],
            )
            mean = jnp.tensordot(info.weights, info.elites, 1, precision="highest")
            plans = limited(jnp.concatenate([last[0].plan[None], changed(jnp.stack([mean, best]))]))
            states, scores, violations, tightened = predict(final_key, plans)
            first = rank_plans(scores, tightened, 1)[0]
            plan, states, score, violation = index((plans, states, scores, violations), first)
            violation = jnp.zeros(()) if violation is None else violation
            is_feasible = (violation <= 0) & ~jnp.isnan(score)
            tried = info.trace and jax.vmap(limited)(changed(info.trace.candidates))
            return MPCInfo(plan, states, score, violation, is_feasible, tried), info.covariance

        start: PyTree = MPCInfo._make([state.plan, *[None] * 5]), state.covariance
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(search, 0, start)[0])
        start = blank._replace(plan=state.plan), state.covariance
        searches = jnp.where(state.warm, 1, self._first_searches)
        info, covariance = jax.lax.fori_loop(0, searches, search, start)
        rest = jnp.concatenate([info.plan[1:], info.plan[-1:]])
        sent = jnp.concatenate([state.sent[1:], info.plan[:1]])
        return info.plan[0], MPCState(rest, sent, covariance, jnp.array(True)), info

    def _changed(self, plan: jax.Array, changes: jax.Array) -> jax.Array:
        """Return the plans `[..., H, A]` that `changes [..., K, A]` at the knots make of one."""
        spline = functools.partial(jnp.einsum, "hk,...ka->...ha", self._basis, precision="highest")
        if self._knot_steps is None:
            return plan + spline(self._half_width * changes)
        return spline(plan[self._knot_steps] + self._half_width * changes)

    def _limited(self, last_action: jax.Array, plan: jax.Array) -> jax.Array:
        plan = jnp.clip(plan, self._low, self._high)
        if self._max_change is None:
            return plan
        # The first action, which is the one that is taken, is at most this large.
        largest = abs(last_action) + np.minimum(self._max_change, 2 * self._half_width)
        plan = limit_rate(plan, last_action, safe_change(self._max_change, largest))
        return jnp.clip(plan, self._low, self._high)  # The box holds if it is out of reach.

    def _predict(
        self,
        state: MPCState,
        x: PyTree,
        args: PyTree,
        kwargs: PyTree,
        ensemble: PyTree,
        key: jax.Array,
        plans: jax.Array,
    ) -> tuple[PyTree, ...]:
        """Return the states, scores, and violations without and with margins, of `plans`."""
        pending = jnp.tile(state.sent[: self._delay], (len(plans), 1, 1))
        actions = jnp.concatenate([pending, plans], 1)

        def scenario(member: PyTree, key: jax.Array) -> PyTree:
            extra = args if ensemble is None else (member, *args)
            return self._scenario(x, actions, key, extra, kwargs)

        if ensemble is None and self._samples == 1:
            results: PyTree = scenario(None, key)
            return results
        members = 1 if ensemble is None else len(jax.tree.leaves(ensemble)[0])
        keys = jax.random.split(key, (members, self._samples))
        results = jax.vmap(jax.vmap(scenario, (None, 0), 1), out_axes=1)(ensemble, keys)
        states, returns, *violations = jax.tree.map(lambda x: jax.lax.collapse(x, 1, 3), results)
        scores = returns.mean(1) if self._fraction == 1 else cvar(returns.T, self._fraction)
        return states, scores, *jax.tree.map(lambda x: x.mean(1), violations)

    def _scenario(
        self, x: PyTree, actions: jax.Array, key: jax.Array, args: PyTree, kwargs: PyTree
    ) -> PyTree:
        """Roll out `actions [J, delay + H, A]`, and judge the steps that are still open."""

        def given(function: Callable[..., PyTree] | None) -> Any:
            return function and (lambda *own: function(*own, *args, **kwargs))

        if isinstance(self._step, _Simulator):
            rollouts = self._step.roll_out(key, x, actions)
        else:
            keys = jax.random.split(key, actions.shape[1])
            step = given(self._step)
            rollouts = jax.vmap(lambda plan: roll_out(step, x, plan, keys))(actions)
        rollouts, plans = index((tuple(rollouts), actions), np.s_[:, self._delay :])
        rules = self._discount, given(self._value_fn), given(self._constraint)
        # The search would otherwise end so near to a constraint that rounding could break it.
        margins = rules[2] and rounding_margins(rules[2], *index((rollouts[0], plans), (0, 0)))
        _, tightened = judge_plans(rollouts, plans, *rules, margins)
        return rollouts[0], *judge_plans(rollouts, plans, *rules), tightened


def _rounded_inward(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds in float32 that lie within the true ones, wherever there is room."""
    least, most = np.float32(low), np.float32(high)
    inner = np.where(least < low, np.nextafter(least, most), least)
    return inner, np.where(most > high, np.nextafter(most, inner), most)


def _constraint_on_host(constraint: Callable[..., ArrayLike]) -> Callable[..., jax.Array]:
    def violations(x: PyTree, action: np.ndarray, /, *args: Any, **kwargs: Any) -> np.ndarray:
        values = np.asarray(constraint(x, action, *args, **kwargs))
        Shapes().check_tree("The NumPy constraint", (action, values), "N, *")
        values = values.reshape(len(action), -1)
        return np.maximum(values, 0).sum(1) + np.minimum(values.max(1), 0)  # or the nearest's room

    return scalar_on_host("constraint", violations)
