"""CEM with its settings, for the agents that plan."""

import dataclasses
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require_at_most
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
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.pace import MOST_AT_ONCE
from jaxrl_hier.distributions._codes import by_entry
from jaxrl_hier.planning import CEMInfo, CEMState, ScoreFn, cem
from jaxrl_hier.planning._cem import require_sizes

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
    """In `value-plan`, so many of the actor's rollouts join them. Their mean starts the search."""
    elites: BatchSize = 20
    """The next candidates are fitted to this many of the best."""
    iterations: Annotated[int, Bound(0, 10_000)] | None = None
    """The search scores and refits this many times. None is 4, or 3 for discrete actions. With 0,
    any actor acts alone."""
    discount: Fraction | None = 0.97
    """Imagined rewards are discounted by this factor for each decision. None takes the discount of
    the critics that value a plan's end, or 1 if the agent has none."""
    initial_std: Positive | None = 0.8
    """The first candidates have this standard deviation, in half-widths of the action box. None
    takes that of an actor's rollouts, or 1 if the agent has none."""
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

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sizes(1, self.candidates + self.policy_candidates, self.elites, 0, self.kept_elites)
        actions = self.candidates * (self.horizon or _DISCRETE["horizon"])
        require_at_most("candidates times horizon", actions, MOST_AT_ONCE)


class Planner:
    """`cem` with its settings, over a `domain`: the bounds, the numbers of actions, or both.

    `discount` is that of the critics in which plans end.
    """

    def __init__(self, config: PlannerConfig, domain: dict[str, Any], discount: float = 1) -> None:
        self._config, self._domain = config, domain
        self._continuous = len(domain.get("low", ()))
        self._choices = np.ravel(domain.get("num_actions", ())).tolist()
        default = _DISCRETE if self._choices else _CONTINUOUS
        self.horizon = config.horizon or default["horizon"]
        self.iterations = default["iterations"] if config.iterations is None else config.iterations
        self.discount = discount if config.discount is None else config.discount
        self._starts_warm = default["warm_start"]
        self._is_categorical = bool(self._choices) and config.discrete == "categorical"

    def init(self) -> CEMState:
        size = self._continuous + sum(self._choices)
        return CEMState.init(self.horizon, size, kept_elites=self._config.kept_elites)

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
        last: CEMState | None = None,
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
        spread = 1.0 if proposed is None else proposed.std(0).at[:, self._continuous :].set(1)
        is_warm = self._starts_warm and initial_mean is None
        return cem(
            key,
            score_fn,
            horizon=self.horizon,
            **self._domain,
            mask=mask,
            candidates=config.candidates,
            elites=config.elites,
            iterations=self.iterations,
            initial_mean=initial_mean,
            initial_std=config.initial_std or spread,
            min_std=config.min_std,
            extra_candidates=proposed,
            state=last if (is_warm if config.warm_start is None else config.warm_start) else None,
            kept_elites=config.kept_elites,
            noise_color=config.noise_color,
            temperature=config.temperature,
            discrete=config.discrete,
            trace=trace,
        )

    def unused(self, *, remembers: bool = True, proposes: bool = False) -> Unused:
        """Tell what has no effect, given whether the agent `remembers` plans and `proposes` any."""
        of_gaussians = "initial_std", "min_std", "noise_color"
        of_search = "candidates", "elites", "kept_elites", "temperature", "discount", *of_gaussians
        has_gaussians = self._continuous or not self._is_categorical
        return within(
            "planner",
            unused("discrete", unless=self._choices, needs="discrete actions")
            | unused(*of_gaussians, unless=has_gaussians, needs="Gaussian draws")
            | unused(*of_search, unless=self.iterations, needs="iterations of the search")
            | unused("warm_start", unless=remembers, needs="an agent that remembers its plan")
            | unused("policy_candidates", unless=proposes, needs="the agent value-plan"),
        )
