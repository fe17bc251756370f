"""The cross-entropy method, with the options of iCEM and MPPI."""

from collections.abc import Sequence
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._shapes import require_broadcasts
from jaxrl_hier.core._tracing import is_traced
from jaxrl_hier.planning._covariance import Covariance
from jaxrl_hier.planning._proposals import Noise
from jaxrl_hier.planning._scoring import ScoreFn, with_traces
from jaxrl_hier.planning._search import FORMS, CEMInfo, CEMState, Choice, Fixed, Start, search


def require_sizes(horizon: int, candidates: int, elites: int, iterations: int, kept: int) -> None:
    require(horizon >= 1, f"horizon must be 1 or more, got {horizon}")
    require(iterations >= 0, f"iterations must be 0 or more, got {iterations}")
    require(
        1 <= elites <= candidates,
        f"elites must be from 1 to candidates ({candidates}), got {elites}",
    )
    require(0 <= kept <= elites, f"kept_elites must be from 0 to elites ({elites}), got {kept}")


def cem(
    key: jax.Array,
    score_fn: ScoreFn,
    *,
    horizon: int,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    num_actions: int | Sequence[int] | None = None,
    mask: ArrayLike | None = None,
    candidates: int = 1000,
    elites: int = 100,
    iterations: int = 10,
    initial_mean: ArrayLike | None = None,
    initial_std: ArrayLike = 1.0,
    min_std: ArrayLike = 0.0,
    extra_candidates: ArrayLike | None = None,
    state: CEMState | None = None,
    kept_elites: int = 0,
    noise_color: float = 0.0,
    temperature: ArrayLike | None = None,
    discrete: Literal["categorical", "scores"] = "categorical",
    trace: bool = False,
    antithetic: bool = True,
    covariance: Covariance | None = None,
    choose: Choice = "better",
) -> tuple[jax.Array, CEMInfo]:
    r"""Return the plan `[H, A]` for one environment, and a `CEMInfo`. Use `vmap` for many.

    This is the cross-entropy method. Each iteration scores the candidates

    $$a_i = \operatorname{clip}(\mu + \sigma \epsilon_i, \text{low}, \text{high})$$

    and refits the proposal to the elites, which are the best, with weights $w_i$ that sum to 1:

    $$\mu = \sum_i w_i a_i, \qquad \sigma = \sqrt{\sum_i w_i (a_i - \mu)^2 + 10^{-6} h^2}$$

    Here $h$ is the box's half-width. The mean of good plans can be a bad one, as when they pass an
    obstacle on both sides. So the last $\mu$ and the best candidate of all iterations are scored
    together, and the better is the plan. A NaN score ranks last, and has no weight in the fit
    unless all are NaN.

    Outside `jit`, each call traces `score_fn`, and compiles only if it computes something new.

    An action `[A]` has its C continuous entries first, and then a one-hot code for each discrete
    entry, N numbers in all. With both kinds, each step of the plan takes its continuous entries
    from the elites that made its choices.

    Args:
        key: is consumed.
        score_fn: `(key, actions [J, H, A]) -> returns [J]`, for any number of plans J. With
            constraints it gives the pair `(returns, violations)`, for `rank_plans`.
        horizon: H.
        low: the lower bound of the continuous entries, `[C]`, or `[H, C]` for each step.
        high: their upper bound, likewise.
        num_actions: how many values a discrete entry has, or that number for each of several. Give
            it alone, or with the bounds for mixed actions.
        mask: flags the legal values of the discrete entries, end to end: `[N]` for the first step,
            or `[H, N]` for each. Every candidate and the plan obey it. A kept or extra candidate's
            illegal value becomes the first legal one. An entry with none is not masked.
        candidates: how many plans are scored in each iteration.
        elites: how many of them the proposal is refitted to.
        iterations: how often to score and refit. One iteration with one elite is random shooting.
        initial_mean: the first μ, broadcast to `[H, A]`. None is the middle of the box.
        initial_std: the first σ, in half-widths of the box. Where that is infinite they count as 1.
        min_std: no σ is smaller than this, in the same units. Categorical draws have no σ.
        extra_candidates: plans `[N, H, A]`, such as a policy's rollouts, which follow the drawn
            candidates in every iteration. They are clipped to the box.
        state: the last decision's `info.state`, for a warm start from its μ and kept elites.
        kept_elites: best candidates that are scored again in the next iteration (iCEM).
        noise_color: β. Along the horizon, ε has the spectrum $1 / f^\beta$ (iCEM). Categorical
            draws have no ε, and stay independent.
        temperature: weigh the elites by `softmax(score / temperature)` (MPPI). None weighs all
            alike.
        discrete: refit the probabilities of the choices, which are then μ; or draw Gaussian scores
            for them, scale those to unit length, and take the largest.
        trace: fill `info.trace`.
        antithetic: draw each ε together with -ε, which halves the cost of the noise.
        covariance: keep the first σ, and learn a scale and correlations instead, by
            `adapt_covariance`. Give `Covariance.init(H * A)`, or the last `info.covariance`. The
            elites are then weighted by rank. That converges far closer, if H A is below about 100.
        choose: return the `better` of the two plans, or always the `mean`, or always the `best`
            candidate. The papers return the mean.
    """
    extra, mask, initial_mean = (
        None if x is None else as_array(x) for x in (extra_candidates, mask, initial_mean)
    )
    initial_std, min_std = as_array(initial_std), as_array(min_std)
    count = candidates + (0 if extra is None else len(extra))
    require_sizes(horizon, count, elites, iterations, kept_elites)
    require(
        candidates >= kept_elites,
        f"candidates must be at least kept_elites ({kept_elites}), got {candidates}",
    )
    require(discrete in FORMS, f"discrete must be one of {list(FORMS)}, got {discrete!r}.")
    require(
        choose in get_args(Choice), f"choose must be one of {get_args(Choice)}, got {choose!r}."
    )
    box, sizes = checked_domain(low, high, num_actions, horizon)
    shape = (horizon, (box[0].shape[-1] if box else 0) + sum(sizes))
    for name, x in {
        "initial_mean": initial_mean,
        "initial_std": initial_std,
        "min_std": min_std,
    }.items():
        require_broadcasts(name, x, shape)
    if extra is not None:
        require(
            extra.shape[1:] == shape,
            f"extra_candidates must be [N, {horizon}, {shape[1]}], got {list(extra.shape)}.",
        )
    if state is not None:
        require(
            state.elites.shape == (kept_elites, *shape),
            f"state is for kept_elites, horizon and actions {state.elites.shape}, "
            f"not {(kept_elites, *shape)}.",
        )
    if covariance is not None:
        require(
            not (sizes or kept_elites or extra is not None),
            "A covariance takes no num_actions, kept_elites or extra_candidates.",
        )
        require(
            covariance.factor.shape == (horizon * shape[1],) * 2,
            f"covariance is for {len(covariance.factor)} entries, but a plan has {list(shape)}.",
        )
    if mask is not None:
        require(sizes, "A mask applies to discrete actions, so it needs num_actions.")
        require(
            mask.shape in ((sum(sizes),), (horizon, sum(sizes))),
            f"mask must be [{sum(sizes)}] or [{horizon}, {sum(sizes)}], with a flag for each value "
            f"of each discrete entry, got {list(mask.shape)}.",
        )
    score_fn = with_traces(score_fn, key, [(count, *shape), (1 + (choose == "better"), *shape)])
    noise = Noise(noise_color, antithetic)
    fixed = Fixed(
        shape, sizes, candidates, elites, kept_elites, iterations, noise, discrete, choose, trace
    )
    start = Start(initial_mean, initial_std, min_std, state, covariance)
    return search(key, score_fn, box, mask, start, extra, temperature, fixed)


def as_array(x: ArrayLike) -> PyTree:
    """Convert numbers and lists with NumPy, which outside `jit` is far quicker than JAX."""
    if isinstance(x, jax.Array):
        return x
    return jnp.asarray(x) if is_traced(x) else np.asarray(x)


def checked_domain(
    low: ArrayLike | None,
    high: ArrayLike | None,
    num_actions: int | Sequence[int] | None,
    horizon: int,
) -> tuple[tuple[PyTree, ...], tuple[int, ...]]:
    """Return any bounds, in one shape `[C]` or `[H, C]`, and the sizes of any discrete entries."""
    sizes = () if num_actions is None else tuple(map(int, np.ravel(num_actions)))
    require(
        (low is None) == (high is None) and (low is not None or sizes),
        "Give low and high for continuous actions, num_actions for discrete ones, or all three.",
    )
    require(min(sizes, default=1) >= 1, f"num_actions must be 1 or more, got {num_actions}.")
    if low is None or high is None:
        return (), sizes
    bounds = as_array(low), as_array(high)
    size = max(x.shape[-1] if x.ndim else 1 for x in bounds)
    for name, x in zip(("low", "high"), bounds, strict=True):
        require(
            x.shape in ((), (1,), (size,), (1, size), (horizon, 1), (horizon, size)),
            f"{name} must be [{size}], or [{horizon}, {size}] for each step, got {list(x.shape)}.",
        )
    shape = (horizon, size) if max(x.ndim for x in bounds) == 2 else (size,)
    if is_traced(bounds):
        return tuple(jnp.broadcast_to(x, shape) for x in bounds), sizes
    if not np.less_equal(*bounds).all():
        raise UsageError(f"low {low} must not exceed high {high}.")
    return tuple(np.broadcast_to(x, shape) for x in bounds), sizes
