"""CEM with its settings, for the agents that plan."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require, require_at_most
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Bound,
    Checked,
    Count,
    Fraction,
    Horizon,
    NonNegative,
    Positive,
)
from jaxrl_hier.agents._parts.checks import Unused, require_size, traced, unused, within
from jaxrl_hier.agents._parts.pace import MOST_AT_ONCE
from jaxrl_hier.core import Bounds, PyTree, Reference, resolve
from jaxrl_hier.distributions._codes import by_entry
from jaxrl_hier.planning import CEMInfo, CEMState, ScoreFn, cem, limit_rate
from jaxrl_hier.planning._cem import require_sizes
from jaxrl_hier.planning._search import Choice
from jaxrl_hier.planning._shaping import safe_change

_CONTINUOUS = {"horizon": 8, "iterations": 4, "warm_start": True}
# A search over choices soon collapses onto one plan, and then exploits the model's errors.
_DISCRETE = {"horizon": 10, "iterations": 3, "warm_start": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlannerConfig(Checked):
    """Settings of the planner."""

    horizon: Horizon | None = None
    """A plan has this many decisions. None is 8 for continuous actions, and 10 if any are
    discrete."""
    candidates: BatchSize = 160
    """Each iteration draws this many plans."""
    policy_candidates: Count = 0
    """In `value-plan`, so many of the actor's rollouts join them. Their mean starts the search.
    PlaNet has `prior.candidates` for that."""
    elites: BatchSize = 20
    """The next candidates are fitted to this many of the best."""
    iterations: Annotated[int, Bound(0, 10_000)] | None = None
    """The search scores and refits this many times. None is 4, or 3 for discrete actions. With 0,
    any actor acts alone."""
    discount: Fraction | None = 0.97
    """Imagined rewards are discounted by this factor for each decision. None takes the discount of
    the critics that value a plan's end, or 1 if the agent has none."""
    initial_std: Positive | None = 0.8
    """The first candidates have this standard deviation, in half-widths of the action box, or of
    what `max_change` can reach. None takes that of an actor's rollouts, or 1 if the agent has none
    or has a `constraint`."""
    min_std: NonNegative = 0.0
    """The candidates' standard deviation never falls below this, in the same units. Categorical
    draws have none."""
    warm_start: bool | None = None
    """Start from the rest of the last decision's plan. None does so for continuous actions, unless
    an actor or a plan objective gives a plan to start from."""
    kept_elites: Annotated[int, Bound(0, 1_000_000)] = 4
    """This many elites are scored again in the next iteration, and after a warm start."""
    noise_color: NonNegative = 1.0
    """The candidates' noise has a power that falls with frequency by this exponent, so larger is
    smoother. 0 is white noise. Categorical draws are always independent."""
    temperature: Positive | None = None
    """Weigh the elites by `softmax(score / temperature)`, as MPPI does. None weighs them alike."""
    discrete: Literal["categorical", "scores"] = "categorical"
    """For discrete actions, fit the probabilities of the choices, or Gaussian scores for them."""
    choose: Choice = "better"
    """The plan is the `better` of the search's mean and its best candidate, or always the `mean`,
    as in the papers, or always the `best`."""
    constraint: Reference | None = None
    """Plans keep every entry of this function `(next state, action) -> c` at or below 0, as far as
    the model can tell. Both are flat vectors in the task's units. Exploration may break it."""
    support: Fraction | None = None
    """Drop plans on which an ensemble disagrees more than on this share of the data, as in MOPP."""
    harmless_spread: NonNegative = 0.3
    """`support` always allows a disagreement of this share of a usual step's change."""
    max_change: Positive | tuple[Positive, ...] | None = None
    """No continuous entry of the action changes by more than this in a decision, in the task's
    units, even in exploration. An episode starts from the point of the box that is nearest to 0."""

    def most_spread(self, spreads: jax.Array) -> jax.Array:
        """Return what `support` allows, given an ensemble's spreads on real steps, or NaN."""
        return jnp.maximum(jnp.nanquantile(spreads, self.support or 0), self.harmless_spread)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sizes(1, self.candidates + self.policy_candidates, self.elites, 0, self.kept_elites)
        actions = self.candidates * (self.horizon or _DISCRETE["horizon"])
        require_at_most("candidates times horizon", actions, MOST_AT_ONCE)


class PlanMemory(NamedTuple):
    """The fields of a `CEMState`, and with `max_change` the action that was last executed."""

    mean: jax.Array
    elites: jax.Array
    warm: jax.Array
    last_action: PyTree = None


class Planner:
    """`cem` with its settings, over a `domain`: the bounds, the numbers of actions, or both.

    `discount` is that of the critics in which plans end. Actions lie within ±1, and limits on
    them need the `bounds` that give them their units.
    """

    def __init__(
        self,
        config: PlannerConfig,
        domain: dict[str, Any],
        discount: float = 1,
        bounds: Bounds | None = None,
    ) -> None:
        self._config, self._domain, self._bounds = config, domain, bounds
        self._continuous = len(domain.get("low", ()))
        self._choices = np.ravel(domain.get("num_actions", ())).tolist()
        default = _DISCRETE if self._choices else _CONTINUOUS
        self.horizon = config.horizon or default["horizon"]
        self.iterations = default["iterations"] if config.iterations is None else config.iterations
        self.discount = discount if config.discount is None else config.discount
        self._starts_warm = default["warm_start"]
        self._is_categorical = bool(self._choices) and config.discrete == "categorical"
        self._max_change = self._first_action = None
        if config.max_change and bounds and self._continuous:
            require_size("planner.max_change", config.max_change, self._continuous)
            center, half_width = (np.asarray(x)[: self._continuous] for x in bounds)
            low, high, codes = center - half_width, center + half_width, (0, sum(self._choices))
            change = safe_change(np.array(config.max_change), abs(center) + half_width)
            require(change.all(), "planner.max_change is too small for so wide an action box.")
            change /= np.where(half_width, half_width, 1)
            self._max_change = np.pad(change, codes, constant_values=np.inf)
            self._first_action = bounds.to_unit(jnp.pad(np.clip(0, low, high), codes))

    def init(self) -> PlanMemory:
        size = self._continuous + sum(self._choices)
        state = CEMState.init(self.horizon, size, kept_elites=self._config.kept_elites)
        return PlanMemory(*state, self._first_action)

    def constraint(
        self, state_size: int, state_of: Callable[..., jax.Array] = lambda x: x
    ) -> Callable[[PyTree, jax.Array], PyTree] | None:
        """Return any constraint on a model's states, which `state_of` turns into the task's."""
        if not (self._config.constraint and self._bounds):
            return None
        require(
            state_size,
            "planner.constraint needs a model that predicts the observation's vector in full.",
        )
        own, bounds = resolve(self._config.constraint), self._bounds
        traced("planner.constraint", own, jnp.zeros(state_size), bounds.center)
        return lambda state, action: own(state_of(state), bounds.from_unit(action))

    def executed(
        self, action: jax.Array, last: PlanMemory, state: PyTree = None
    ) -> tuple[jax.Array, PlanMemory]:
        """Limit the action that is about to be taken, and remember it with the search's `state`."""
        if state is not None:
            last = PlanMemory._make([*state[:3], last.last_action if last else None])
        if self._max_change is None:
            return action, last
        action = self._limited(jnp.clip(action, -1, 1)[None], last)[0]
        return action, last._replace(last_action=action)

    def biased_mean(self, bias: jax.Array) -> jax.Array:
        """Return the first mean. That of a categorical search holds probabilities."""
        if not self._is_categorical:
            return bias
        continuous, logits = jnp.split(bias, [self._continuous])
        return jnp.concatenate([continuous, by_entry(jax.nn.softmax, logits, self._choices)])

    def mean_of(self, proposed: jax.Array) -> jax.Array:
        """Return the first mean for a search around plans `[N, H, A]`.

        Their choices go halfway to uniform, or one that none of them makes would never be tried.
        """
        mean = proposed.mean(0)
        if not self._choices:
            return mean
        uniform = 1 / np.repeat(self._choices, self._choices)
        return mean.at[:, self._continuous :].set((mean[:, self._continuous :] + uniform) / 2)

    def __call__(
        self,
        key: jax.Array,
        score_fn: ScoreFn,
        last: PyTree = None,
        *,
        initial_mean: jax.Array | None = None,
        proposed: jax.Array | None = None,
        mask: jax.Array | None = None,
        trace: bool = False,
    ) -> tuple[jax.Array, CEMInfo]:
        """Search from the `last` decision's plan or an `initial_mean`, beside `proposed` plans.

        The first step obeys the `mask`.
        """
        config = self._config
        spread: PyTree = 1.0
        if proposed is not None and not config.constraint:  # An actor knows of no constraint.
            spread = proposed.std(0).at[:, self._continuous :].set(1)
        if initial_mean is not None and self._max_change is not None:
            shape = self.horizon, len(self._max_change)
            initial_mean = self._limited(jnp.broadcast_to(initial_mean, shape), last)
        is_warm = self._starts_warm and initial_mean is None
        starts_warm = is_warm if config.warm_start is None else config.warm_start
        plan, info = cem(
            key,
            lambda key, plans: score_fn(key, self._limited(plans, last)),
            horizon=self.horizon,
            **self._reachable(last),
            mask=mask,
            candidates=config.candidates,
            elites=config.elites,
            iterations=self.iterations,
            initial_mean=initial_mean,
            initial_std=config.initial_std or spread,
            min_std=config.min_std,
            extra_candidates=proposed,
            state=CEMState(*last[:3]) if last and starts_warm else None,
            kept_elites=config.kept_elites,
            noise_color=config.noise_color,
            temperature=config.temperature,
            discrete=config.discrete,
            trace=trace,
            antithetic=False,  # Beside a learned model or a simulator, the noise costs nothing.
            choose=config.choose,
        )
        if info.trace:
            tried = self._limited(info.trace.candidates, last)
            info = info._replace(trace=info.trace._replace(candidates=tried))
        return self._limited(plan, last), info

    def unused(
        self, *, remembers: bool = True, proposes: bool = False, has_ensemble: bool = False
    ) -> Unused:
        """Tell what has no effect, given whether the agent `remembers` plans and `proposes` any."""
        of_gaussians = "initial_std", "min_std", "noise_color"
        of_search = "candidates", "elites", "kept_elites", "temperature", "discount", "choose"
        has_gaussians = self._continuous or not self._is_categorical
        return within(
            "planner",
            unused("discrete", unless=self._choices, needs="discrete actions")
            | unused(*of_gaussians, unless=has_gaussians, needs="Gaussian draws")
            | unused(
                *of_search,
                *of_gaussians,
                "constraint",
                unless=self.iterations,
                needs="iterations of the search",
            )
            | unused("constraint", "max_change", unless=self._bounds, needs="a planner of actions")
            | unused("max_change", unless=self._continuous, needs="continuous actions")
            | unused("support", unless=has_ensemble, needs="an ensemble that predicts a vector")
            | unused("harmless_spread", unless=self._config.support is not None, needs="a support")
            | unused("warm_start", unless=remembers, needs="an agent that remembers its plan")
            | unused("policy_candidates", unless=proposes, needs="the agent value-plan"),
        )

    def _reachable(self, last: PlanMemory) -> dict[str, Any]:
        """Narrow the box to what `max_change` allows, or most candidates would be cut alike."""
        if self._max_change is None:
            return self._domain
        reach = np.outer(1 + np.arange(self.horizon), self._max_change[: self._continuous])
        start, box = last.last_action[: self._continuous], self._domain
        low, high = (jnp.clip(start + x, box["low"], box["high"]) for x in (-reach, reach))
        return self._domain | {"low": low, "high": high}

    def _limited(self, plans: jax.Array, last: PlanMemory) -> jax.Array:
        if (max_change := self._max_change) is None:
            return plans
        signature = "(h,a)->(h,a)"
        return jnp.vectorize(
            lambda x: limit_rate(x, last.last_action, max_change), signature=signature
        )(plans)
