"""The compiled loop of `cem`, which has checked its arguments."""

import functools
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, index
from jaxrl_hier.planning._covariance import Covariance, adapt_covariance, candidate_scales, relaxed
from jaxrl_hier.planning._proposals import Categorical, Continuous, Mixed, Noise, Scores
from jaxrl_hier.planning._ranking import rank_plans
from jaxrl_hier.planning._scoring import ScoreFn

Choice = Literal["better", "mean", "best"]
FORMS = {"categorical": Categorical, "scores": Scores}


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
    """This is the score of the plan that was returned."""
    trace: CEMTrace | None
    elites: jax.Array
    """`[elites, H, A]`: the best plans, best first. With no iteration, each is the first mean."""
    weights: jax.Array
    """`[elites]`: their weights in the fit, which sum to 1."""
    std: jax.Array
    """`[H, A]`: the fitted σ."""
    violation: jax.Array
    """This is the violation of the plan that was returned, or 0 with no constraints."""
    covariance: Covariance | None
    """This is what has become of any that was given."""


class Fixed(NamedTuple):
    """The arguments of `cem` that shape its compiled program."""

    shape: tuple[int, int]
    sizes: tuple[int, ...]
    candidates: int
    elites: int
    kept_elites: int
    iterations: int
    noise: Noise
    discrete: str
    choose: Choice
    trace: bool


class Start(NamedTuple):
    """The arguments of `cem` that give the first proposal."""

    mean: PyTree
    std: PyTree
    min_std: PyTree
    state: CEMState | None
    covariance: Covariance | None


class _Scored(NamedTuple):
    """Plans with any leading axes. Without constraints, the violation is None."""

    plan: jax.Array
    score: jax.Array
    violation: PyTree

    def best(self) -> "_Scored":
        best: _Scored = index(self, rank_plans(self.score, self.violation, 1)[0])
        return best


class _Fit(NamedTuple):
    mean: jax.Array
    std: jax.Array
    elites: jax.Array
    weights: jax.Array
    warm: jax.Array
    """The kept `elites` are real candidates."""
    covariance: Covariance | None


@functools.partial(jax.jit, static_argnames="fixed")
def search(
    key: jax.Array,
    score_fn: ScoreFn,
    box: tuple[jax.Array, ...],
    mask: jax.Array | None,
    start: Start,
    extra: jax.Array | None,
    temperature: jax.Array | None,
    fixed: Fixed,
) -> tuple[jax.Array, CEMInfo]:
    shape, kept_elites, proposal = fixed.shape, fixed.kept_elites, _proposal(box, mask, fixed)
    extra = proposal.actions(jnp.zeros((0, *shape)) if extra is None else jnp.asarray(extra, float))
    floor = start.min_std * proposal.spread
    initial_std = jnp.broadcast_to(jnp.maximum(start.std * proposal.spread, floor), shape)
    default = proposal.center if start.mean is None else jnp.asarray(start.mean, float)
    default = jnp.broadcast_to(default, shape)
    state = start.state or CEMState.init(*shape, kept_elites=kept_elites)
    if mask is not None or fixed.discrete == "categorical":  # The fit must see what was scored.
        state = state._replace(elites=proposal.actions(state.elites))

    def iterate(fit: _Fit, inputs: tuple[jax.Array, ...]) -> tuple[_Fit, PyTree]:
        score_key, noise, is_first = inputs
        if covariance := fit.covariance:
            flat, paired = noise.reshape(len(noise), -1), fixed.noise.antithetic
            scales = candidate_scales(covariance, len(noise), is_first=is_first, paired=paired)
            stds = jnp.maximum(scales[:, None, None] * initial_std, floor)
            draws = proposal.draw(fit.mean, stds, (flat @ covariance.factor.T).reshape(noise.shape))
        else:
            draws = proposal.draw(fit.mean, fit.std, noise)
        kept = jnp.where(fit.warm, fit.elites[:kept_elites], draws[:kept_elites])
        draws = jnp.concatenate([kept, draws[kept_elites:], extra])
        tried = _scored(score_fn, score_key, proposal.actions(draws))
        order = rank_plans(tried.score, tried.violation, fixed.elites)
        best, elites = index(tried, order), draws[order]
        weights = _weights(best, temperature, by_rank=bool(covariance))
        if covariance:
            covariance = adapt_covariance(covariance, flat[order], scales[order], weights)
        mean = jnp.tensordot(weights, elites, 1, precision="highest")
        variance = jnp.tensordot(weights, (elites - mean) ** 2, 1, precision="highest")
        std = jnp.maximum(jnp.sqrt(variance + 1e-6 * proposal.spread**2), floor)
        trace = CEMTrace(tried.plan, tried.score, mean, std)
        fit = _Fit(mean, std, elites, weights, jnp.array(True), covariance)
        return fit, (index(best, 0), trace)

    noise_key, score_key = jax.random.split(key)
    noise = proposal.noise(noise_key, (fixed.iterations, fixed.candidates, *shape))
    mean = jnp.where(state.warm, proposal.resumed(state.mean), default)
    first = _Fit(
        mean=mean,
        std=initial_std,
        elites=jnp.broadcast_to(mean, (fixed.elites, *shape)).at[:kept_elites].set(state.elites),
        weights=jnp.full(fixed.elites, 1 / fixed.elites, float),
        warm=state.warm,
        covariance=start.covariance and relaxed(start.covariance),
    )
    keys = jax.random.split(score_key, fixed.iterations + 1)
    inputs = keys[:-1], noise, jnp.arange(fixed.iterations) == 0
    last, (winners, trace) = jax.lax.scan(iterate, first, inputs)

    elites = proposal.actions(last.elites if fixed.iterations else jnp.stack([mean] * fixed.elites))
    mean = proposal.plan(last.mean, elites, last.weights)
    best = winners.best().plan if fixed.iterations else mean
    plans = {"better": [mean, best], "mean": [mean], "best": [best]}[fixed.choose]
    finalists = _scored(score_fn, keys[-1], jnp.stack(plans))
    plan, score, violation = finalists.best() if len(plans) > 1 else index(finalists, 0)

    # A warm start goes on from the plan, unless the proposal is not in the units of actions.
    rest = (last.mean if fixed.sizes else plan)[1:]
    kept = last.elites[:kept_elites]
    following = CEMState(
        mean=jnp.concatenate([rest, default[-1:]]),
        elites=jnp.concatenate([kept[:, 1:], kept[:, -1:]], 1),
        warm=last.warm,
    )
    trace = trace if fixed.trace else None
    violation = jnp.zeros(()) if violation is None else violation
    fit = elites, last.weights, last.std
    return plan, CEMInfo(following, score, trace, *fit, violation, last.covariance)


def _proposal(box: tuple[jax.Array, ...], mask: jax.Array | None, fixed: Fixed) -> Continuous:
    if not fixed.sizes:
        return Continuous(box[0], box[1], fixed.noise)
    if mask is not None:
        mask, each_step = mask.astype(bool), (fixed.shape[0], sum(fixed.sizes))
        mask = mask if mask.ndim == 2 else jnp.ones(each_step, bool).at[0].set(mask)
    choices = FORMS[fixed.discrete](fixed.sizes, fixed.noise, mask)
    return Mixed(Continuous(box[0], box[1], fixed.noise), choices) if box else choices


def _scored(score_fn: ScoreFn, key: jax.Array, plans: jax.Array) -> _Scored:
    results = score_fn(key, plans)
    results = results if isinstance(results, tuple) else (results, None)
    require(len(results) == 2, "score_fn must give the returns, or them and the violations.")
    score, violation = (None if x is None else jnp.asarray(x, float) for x in results)
    for x in jax.tree.leaves((score, violation)):
        require(
            x.shape == plans.shape[:1],
            f"score_fn must return shape {plans.shape[:1]}, one number for each plan that it is "
            f"given, but gave {x.shape}.",
        )
    assert score is not None
    return _Scored(plans, score, violation)


def _weights(elites: _Scored, temperature: jax.Array | None, *, by_rank: bool) -> jax.Array:
    """Weigh elites that come best first. A temperature leaves out those that are less feasible."""
    is_known = ~jnp.isnan(elites.score)
    counts, ranks = is_known | ~is_known[0], np.arange(1, len(is_known) + 1)
    logits = jnp.asarray(by_rank * np.log(np.log((len(ranks) + 0.5) / ranks)))
    if temperature is not None:
        scores = jnp.nan_to_num(elites.score)
        logits = jnp.nan_to_num(scores - scores[0]) / temperature
        if elites.violation is not None:
            counts &= ~(elites.violation > elites.violation[0])
    return jax.nn.softmax(logits, where=counts)
