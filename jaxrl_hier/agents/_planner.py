"""CEM's settings, for the agents that plan."""

import dataclasses
from typing import Any, Literal

import jax

from jaxrl_hier._errors import require_fraction, require_non_negative, require_positive
from jaxrl_hier.planning import CEMInfo, CEMState, ScoreFn, cem
from jaxrl_hier.planning._cem import require_sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlannerConfig:
    """Settings of the planner."""

    horizon: int = 10
    """Decisions in a plan."""
    candidates: int = 160
    """Plans scored in each iteration."""
    elites: int = 20
    """The best candidates, to which the next ones are fitted."""
    iterations: int = 3
    """Rounds of scoring and fitting for each decision."""
    discount: float = 0.97
    """For each imagined decision."""
    initial_std: float = 0.8
    """Spread of the first candidates, in half-widths of the action box."""
    warm_start: bool | None = None
    """Start from the rest of the last decision's plan. None: for continuous actions only, as a
    search over choices soon collapses onto one plan, and then exploits the model's errors."""
    kept_elites: int = 4
    """Elites to score again in the next iteration, and with a warm start in the next decision."""
    noise_color: float = 1.0
    """Candidates vary with the spectrum 1 / f^noise_color, so larger is smoother. 0 is white.
    Categorical draws are always independent."""
    temperature: float | None = None
    """Weigh the elites by softmax(score / temperature), as MPPI does. None weighs them alike."""
    discrete: Literal["categorical", "scores"] = "categorical"
    """For discrete actions, fit the probabilities of the choices, or Gaussian scores for them."""
    sample: bool = False
    """Draw the latent states while acting. Otherwise follow their means."""

    def __post_init__(self) -> None:
        require_sizes(self.horizon, self.candidates, self.elites, self.iterations, self.kept_elites)
        require_positive(self, "initial_std", "temperature")
        require_non_negative(self, "noise_color")
        require_fraction(self, "discount")


def plan(
    key: jax.Array, score_fn: ScoreFn, state: CEMState, config: PlannerConfig, **more: Any
) -> tuple[jax.Array, CEMInfo]:
    """Call `cem` with these settings."""
    settings = dataclasses.asdict(config)
    warm_start, *_ = (settings.pop(name) for name in ("warm_start", "discount", "sample"))
    if warm_start is None:
        warm_start = "num_actions" not in more
    return cem(key, score_fn, state=state if warm_start else None, **settings, **more)
