"""How off-policy agents see a task: its spaces, its scales and the pace of collection."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require, require_non_negative, require_positive
from jaxrl_hier.agents._actions import BoxActions, is_finite_box
from jaxrl_hier.core import (
    EnvSpec,
    PyTree,
    RunningStats,
    Schedule,
    Step,
    encode,
    encoded_size,
    zeros,
)
from jaxrl_hier.hierarchy import Context


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskConfig:
    """Settings of collection and normalisation."""

    warmup_steps: int = 1_000
    """Steps to collect before the first update."""
    warmup_actions: Literal["uniform", "policy"] = "uniform"
    """Warm up with uniform draws, or with the untrained actors and their noise."""
    update_every: int = 100
    """Steps, over all copies, between two bursts of updates."""
    overlap: bool = False
    """Learn while a Gymnasium environment steps. It is faster with a slow simulator and a core to
    spare, and the policy that acts is one burst older. JAX environments ignore it."""
    state_parts: tuple[str, ...] | None = None
    """The entries of a Dict observation that make up the state. None: all but `desired_goal`."""
    normalize: bool = True
    """Standardise observations, and show actions and subgoals to the networks as ±1."""
    normalize_rewards: bool = True
    """Divide task rewards by their running root mean square."""

    def __post_init__(self) -> None:
        require_non_negative(self, "warmup_steps")
        require_positive(self, "update_every")


class Seen(NamedTuple):
    """Statistics of all the steps recorded so far."""

    steps: jax.Array
    state: RunningStats
    target: tuple[RunningStats, ...]
    reward: RunningStats


class Task:
    """Splits observations into a state and a task target, and scales both for networks.

    The target is a goal environment's `desired_goal`; other environments have none. The state is
    all the rest, flattened, with a goal environment's `observation` first. Actions are flat too.
    """

    def __init__(self, spec: EnvSpec, config: TaskConfig, *, min_warmup: int = 0) -> None:
        require(
            is_finite_box(spec.action_space),
            f"Agents built on TD3 need continuous actions in a finite Box, but the environment "
            f"has {spec.action_space}. Choose another environment or preset.",
        )
        self.config, actions = config, BoxActions(spec.action_space)
        self.bounds, self.action_size, self.env_action = (
            actions.bounds,
            actions.size,
            actions.shaped,
        )

        self.space = spec.observation_space
        self.example_obs = zeros(self.space)
        parts = self.space.spaces if isinstance(self.space, spaces.Dict) else {}
        self.has_target = "desired_goal" in parts
        self._state_parts = config.state_parts or sorted(
            set(parts) - {"desired_goal"}, key=lambda n: (n != "observation", n)
        )
        require(
            set(self._state_parts) <= set(parts),
            f"state_parts {list(self._state_parts)} must be among the observation's {list(parts)}.",
        )
        self.target_sizes = (encoded_size(parts["desired_goal"]),) if self.has_target else ()
        self.state_size = jax.eval_shape(self.state, self.example_obs).shape[-1]

        self.schedule = Schedule(
            rollout_steps=math.ceil(config.update_every / spec.copies),
            warmup_steps=max(config.warmup_steps, min_warmup),
            overlap=config.overlap,
        )
        self.cycle_steps = self.schedule.rollout_steps * spec.copies

    def burst(self, per_step: float) -> int:
        """Return how often to do, after each rollout, what is due `per_step` times a step."""
        return max(1, round(per_step * self.cycle_steps))

    def require_entries(self, setting: str, entries: Sequence[int]) -> None:
        require(
            all(-self.state_size <= entry < self.state_size for entry in entries),
            f"{setting} {list(entries)} must list entries of a state that has {self.state_size}.",
        )

    def part(self, obs: PyTree, name: str) -> jax.Array:
        """Flatten one entry of Dict observations."""
        assert isinstance(self.space, spaces.Dict)
        return encode(self.space[name], obs[name])

    def state(self, obs: PyTree) -> jax.Array:
        """Return `[..., state_size]` in the environment's units."""
        if not self._state_parts:
            return encode(self.space, obs)
        return jnp.concatenate([self.part(obs, name) for name in self._state_parts], -1)

    def target(self, obs: PyTree) -> Context:
        return (self.part(obs, "desired_goal"),) if self.has_target else ()

    def flat_action(self, steps: Step) -> jax.Array:
        return steps.action.reshape(*steps.reward.shape, -1)

    def init_seen(self) -> Seen:
        target = tuple(RunningStats.init((size,)) for size in self.target_sizes)
        state = RunningStats.init((self.state_size,))
        return Seen(jnp.zeros((), jnp.int32), state, target, RunningStats.init())

    def see(self, seen: Seen, steps: Step) -> Seen:
        return Seen(
            seen.steps + steps.reward.size,
            seen.state.update(self.state(steps.obs)),
            tuple(map(RunningStats.update, seen.target, self.target(steps.obs))),
            seen.reward.update(steps.reward),
        )

    def draws_uniformly(self, seen: Seen) -> jax.Array:
        uniform = np.bool_(self.config.warmup_actions == "uniform")
        return (seen.steps < self.schedule.warmup_steps) & uniform

    def scaled(self, stats: RunningStats, x: jax.Array) -> jax.Array:
        """Standardise `x`, if normalisation is on and there are statistics yet."""
        return jnp.where(stats.count > 0, stats.standardize(x), x) if self.config.normalize else x

    def scaled_state(self, seen: Seen, obs: PyTree) -> jax.Array:
        return self.scaled(seen.state, self.state(obs))

    def scaled_target(self, seen: Seen, obs: PyTree) -> Context:
        return tuple(map(self.scaled, seen.target, self.target(obs)))

    def scaled_reward(self, seen: Seen, reward: jax.Array) -> jax.Array:
        rms = seen.reward.rms
        return reward / jnp.where(rms > 0, rms, 1) if self.config.normalize_rewards else reward
