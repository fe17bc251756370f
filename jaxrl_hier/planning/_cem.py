"""The cross-entropy method, with the options of iCEM and MPPI."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.planning._proposals import Categorical, Continuous, Mixed, Scores
from jaxrl_hier.planning._scoring import ScoreFn


class CEMState(NamedTuple):
    """What one decision hands to the next, already moved on by one step."""

    mean: jax.Array
    """`[H, A]`."""
    elites: jax.Array
    """`[kept_elites, H, A]`."""
    warm: jax.Array
    """If this is false, the other fields are ignored."""

    @classmethod
    def init(cls, horizon: int, action_size: int, *, kept_elites: int = 0) -> Self:
        """Return the state of an episode's start, which gives `cem` no warm start."""
        shape = (horizon, action_size)
        return cls(jnp.zeros(shape), jnp.zeros((kept_elites, *shape)), jnp.array(False))


class CEMTrace(NamedTuple):
    """What each iteration tried, and the proposal that it fitted."""

    candidates: jax.Array
    """`[iterations, candidates, H, A]`."""
    scores: jax.Array
    """`[iterations, candidates]`."""
    mean: jax.Array
    """`[iterations, H, A]`."""
    std: jax.Array


class CEMInfo(NamedTuple):
    """How a search went, with its last iteration's fit."""

    state: CEMState
    score: jax.Array
    """The best score of the last iteration. It is NaN if all scores were, or if none was run."""
    trace: CEMTrace | None
    elites: jax.Array
    """`[elites, H, A]`: the best plans, best first. With no iteration, each is the first mean."""
    weights: jax.Array
    """`[elites]`: their weights in the fit, which sum to 1."""
    std: jax.Array
    """`[H, A]`: the fitted σ."""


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
) -> tuple[jax.Array, CEMInfo]:
    r"""Return the plan `[H, A]` for one environment, and a `CEMInfo`. Use `vmap` for many.

    This is the cross-entropy method. Each iteration scores the candidates

    $$a_i = \operatorname{clip}(\mu + \sigma \epsilon_i, \text{low}, \text{high})$$

    and refits the proposal to the elites, which are the best, with weights $w_i$ that sum to 1:

    $$\mu = \sum_i w_i a_i, \qquad \sigma = \sqrt{\sum_i w_i (a_i - \mu)^2 + 10^{-6}}$$

    The plan is the last $\mu$. A NaN score ranks last, and has no weight in the fit unless all are
    NaN.

    An action `[A]` has its C continuous entries first, and then a one-hot code for each discrete
    entry, N numbers in all. With both kinds, each step of the plan takes its continuous entries
    from the elites that made its choices.

    Args:
        key: is consumed.
        score_fn: `(key, actions [candidates, H, A]) -> returns [candidates]`.
        horizon: H.
        low: the lower bound of the continuous entries, `[C]`.
        high: their upper bound, `[C]`.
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
    """
    count = candidates + (0 if extra_candidates is None else len(jnp.asarray(extra_candidates)))
    require_sizes(horizon, count, elites, iterations, kept_elites)
    require(
        candidates >= kept_elites,
        f"candidates must be at least kept_elites ({kept_elites}), got {candidates}",
    )
    proposal = _proposal(low, high, num_actions, mask, horizon, discrete, noise_color)
    shape = (horizon, len(proposal.center))
    extra = jnp.zeros((0, *shape)) if extra_candidates is None else jnp.asarray(extra_candidates)
    require(
        extra.shape[1:] == shape,
        f"extra_candidates must be [N, {horizon}, {shape[1]}], got {list(extra.shape)}.",
    )
    extra, floor = proposal.actions(extra), min_std * proposal.spread
    default = proposal.center if initial_mean is None else jnp.asarray(initial_mean, float)
    default = jnp.broadcast_to(default, shape)
    state = CEMState.init(*shape, kept_elites=kept_elites) if state is None else state
    require(
        state.elites.shape == (kept_elites, *shape),
        f"state is for kept_elites, horizon and actions {state.elites.shape}, "
        f"not {(kept_elites, *shape)}.",
    )
    if mask is not None:  # The fit must see the choices that were scored.
        state = state._replace(elites=proposal.actions(state.elites))

    def iterate(search: _Search, inputs: tuple[jax.Array, jax.Array]) -> tuple[_Search, CEMTrace]:
        score_key, noise = inputs
        draws = proposal.draw(search.mean, search.std, noise)
        kept = jnp.where(search.warm, search.elites[:kept_elites], draws[:kept_elites])
        draws = jnp.concatenate([draws.at[:kept_elites].set(kept), extra])
        actions = proposal.actions(draws)
        scores = jnp.asarray(score_fn(score_key, actions), float)
        require(
            scores.shape == (count,),
            f"score_fn must return shape ({count},), but gave {scores.shape}.",
        )
        best, weights = _rank(scores, elites, temperature)
        mean = jnp.tensordot(weights, draws[best], 1, precision="highest")
        variance = jnp.tensordot(weights, (draws[best] - mean) ** 2, 1, precision="highest")
        std = jnp.maximum(jnp.sqrt(variance + 1e-6), floor)
        search = _Search(mean, std, draws[best], weights, jnp.array(True), scores[best[0]])
        return search, CEMTrace(actions, scores, mean, std)

    noise_key, score_key = jax.random.split(key)
    noise = proposal.noise(noise_key, (iterations, candidates, *shape))
    mean = jnp.where(state.warm, proposal.resumed(state.mean), default)
    first = _Search(
        mean=mean,
        std=jnp.broadcast_to(jnp.maximum(initial_std * proposal.spread, floor), shape),
        elites=jnp.broadcast_to(mean, (elites, *shape)).at[:kept_elites].set(state.elites),
        weights=jnp.full(elites, 1 / elites, float),
        warm=state.warm,
        score=jnp.full((), jnp.nan, float),
    )
    last, tried = jax.lax.scan(iterate, first, (jax.random.split(score_key, iterations), noise))

    kept = last.elites[:kept_elites]
    following = CEMState(
        mean=jnp.concatenate([last.mean[1:], default[-1:]]),
        elites=jnp.concatenate([kept[:, 1:], kept[:, -1:]], 1),
        warm=last.warm,
    )
    best = proposal.actions(last.elites if iterations else jnp.stack([mean] * elites))
    info = CEMInfo(following, last.score, tried if trace else None, best, last.weights, last.std)
    return proposal.plan(last.mean, best, last.weights), info


class _Search(NamedTuple):
    mean: jax.Array
    std: jax.Array
    elites: jax.Array
    weights: jax.Array
    warm: jax.Array
    """The kept `elites` are real candidates."""
    score: jax.Array


def _proposal(
    low: ArrayLike | None,
    high: ArrayLike | None,
    num_actions: int | Sequence[int] | None,
    mask: ArrayLike | None,
    horizon: int,
    form: str,
    color: float,
) -> Continuous:
    sizes = () if num_actions is None else tuple(map(int, np.ravel(num_actions)))
    require(
        (low is None) == (high is None) and (low is not None or sizes),
        "Give low and high for continuous actions, num_actions for discrete ones, or all three.",
    )
    box = None if low is None or high is None else Continuous(low, high, color)
    if box and not sizes:
        require(mask is None, "A mask applies to discrete actions, so it needs num_actions.")
        return box
    forms = {"categorical": Categorical, "scores": Scores}
    require(form in forms, f"discrete must be one of {list(forms)}, got {form!r}.")
    require(min(sizes) >= 1, f"num_actions must be 1 or more, got {num_actions}.")
    legal = None if mask is None else _each_step(jnp.asarray(mask, bool), horizon, sum(sizes))
    choices = forms[form](sizes, color, legal)
    return Mixed(box, choices) if box else choices


def _each_step(mask: jax.Array, horizon: int, size: int) -> jax.Array:
    require(
        mask.shape in ((size,), (horizon, size)),
        f"mask must be [{size}] or [{horizon}, {size}], with a flag for each value of each "
        f"discrete entry, got {list(mask.shape)}.",
    )
    return mask if mask.ndim == 2 else jnp.ones((horizon, size), bool).at[0].set(mask)


def _rank(
    scores: jax.Array, count: int, temperature: ArrayLike | None
) -> tuple[jax.Array, jax.Array]:
    """Return the indices of the best scores, in order, and their weights."""
    ranked, best = jax.lax.top_k(
        jnp.where(jnp.isnan(scores), -jnp.inf, jnp.nan_to_num(scores)), count
    )
    counts = jnp.isfinite(ranked) | ~jnp.isfinite(ranked[0])
    gaps = jnp.nan_to_num(ranked - ranked[0])
    logits = jnp.zeros(count) if temperature is None else gaps / temperature
    return best, jax.nn.softmax(logits, where=counts)
