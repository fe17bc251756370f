"""When an agent collects, and how many gradient steps each rollout earns."""

import dataclasses
import math
from typing import Literal, Self

import jax

from jaxrl_hier._errors import require_at_most
from jaxrl_hier._settings.bounds import Checked, Interval, StepsOrZero
from jaxrl_hier.core import EnvSpec, OptimizerConfig, Schedule

MOST_AT_ONCE = 10_000_000
"""No product of sizes, such as the updates of a rollout or the actions of a search, may be more."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaceConfig(Checked):
    """Settings of an off-policy agent's collection."""

    warmup_steps: StepsOrZero = 1_000
    """This many decisions precede the first update. Each takes `env.action_repeat` steps."""
    warmup_actions: Literal["uniform", "policy"] = "uniform"
    """Warm up with uniform actions, or with the untrained policy and its noise."""
    update_every: Interval = 100
    """A rollout has this many decisions over all environments, and then the updates follow."""
    noise_hold: Interval = 1
    """Each environment explores with the same random numbers for this many decisions in a row, or
    until the rollout ends. A body with inertia then goes further than fresh noise would take it."""
    overlap: bool = False
    """Learn while a Gymnasium environment steps. That is faster with a slow simulator and a core to
    spare, but the policy that acts is one rollout older. JAX environments ignore it."""


class Pace:
    """Turns rates for each decision into counts for each rollout of a `schedule`."""

    def __init__(self, schedule: Schedule, spec: EnvSpec, *, uniform_warmup: bool = True) -> None:
        self.schedule, self._uniform_warmup = schedule, uniform_warmup
        self.steps_per_rollout = schedule.rollout_steps * spec.num_envs
        self._simulator_steps = self.steps_per_rollout * spec.action_repeat

    @classmethod
    def of(cls, config: PaceConfig, spec: EnvSpec, *, min_warmup: int = 0) -> Self:
        schedule = Schedule(
            rollout_steps=math.ceil(config.update_every / spec.num_envs),
            warmup_steps=max(config.warmup_steps, min_warmup),
            overlap=config.overlap,
            noise_hold=config.noise_hold,
        )
        return cls(schedule, spec, uniform_warmup=config.warmup_actions == "uniform")

    def count(self, per_step: float) -> int:
        """Return how often to do, after each rollout, what is due `per_step` times a step."""
        count = max(1, round(per_step * self.steps_per_rollout))
        require_at_most("update_every times a rate such as updates_per_step", count, MOST_AT_ONCE)
        return count

    def in_gradient_steps(self, config: OptimizerConfig, count: int) -> OptimizerConfig:
        """Turn `decay_steps` from simulator steps into gradient steps, at `count` a rollout."""
        steps = getattr(config, "decay_steps", None)  # A ready transformation has none.
        if not steps:
            return config
        steps = max(round(steps * count / self._simulator_steps), 1)
        return dataclasses.replace(config, decay_steps=steps)

    def acts_uniformly(self, steps: jax.Array) -> jax.Array:
        """Tell whether actions are still drawn uniformly after this many steps."""
        return (steps < self.schedule.warmup_steps) & self._uniform_warmup
