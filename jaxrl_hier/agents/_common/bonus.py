"""Curiosity, as every agent holds it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import Space

from jaxrl_hier._errors import require, require_non_negative
from jaxrl_hier.agents._common.inspection import map_items
from jaxrl_hier.core import (
    EnvSpec,
    Metrics,
    Part,
    PyTree,
    RunningStats,
    Transition,
    batched_zeros,
    prefixed,
    zeros,
)
from jaxrl_hier.core._descent import minibatches_per_epoch
from jaxrl_hier.core._optimizers import in_gradient_steps
from jaxrl_hier.curiosity import CuriosityConfig, episodic_factors, is_episodic, make_bonus


@dataclasses.dataclass(frozen=True, kw_only=True)
class BonusConfig(CuriosityConfig):
    """Settings of an agent's curiosity."""

    weight: float = 1.0
    """The normalised bonus has this weight beside the normalised task reward. 0 turns it off."""

    def __post_init__(self) -> None:
        CuriosityConfig.__post_init__(self)
        require_non_negative(self, "weight")


_SCALE_STEPS = 10_000
EPISODIC_FACTOR = "episodic factor"
"""A replay keeps each step's factor of an episodic bonus under this name, beside the signals."""


class BonusState(NamedTuple):
    curiosity: PyTree
    scale: RunningStats | None
    """These are the raw bonus's statistics over the last few updates, if it is normalised here."""
    memory: PyTree = None
    """An episodic bonus has this memory `[num_envs, ...]` of the running episodes."""
    factor_scale: RunningStats | None = None
    """These are the statistics of its recent factors, if it is normalised here."""


class Bonus:
    """A `curiosity.Bonus` that learns from an agent's transitions, and scores them.

    Replay agents score a transition when it is sampled, so that its novelty wears off. `view` turns
    transitions into members of the two spaces. With `normalize`, the bonus is weighted and divided
    by its recent root mean square. PPO does without, since it normalises each stream of rewards.
    Each update takes `samples` transitions, after so many `simulator_steps`.
    """

    def __init__(
        self,
        config: BonusConfig,
        observation_space: Space,
        action_space: Space,
        *,
        num_envs: int,
        samples: int,
        simulator_steps: int,
        frozen: bool = False,
        view: Callable[[Transition], Transition] = lambda transitions: transitions,
        normalize: bool = True,
    ) -> None:
        self.config, self._view, self._normalize = config, view, normalize
        self.samples, self._frozen = samples, frozen
        updates = config.epochs * minibatches_per_epoch(samples, config.batch_size)
        optimizer = in_gradient_steps(config.optimizer, updates / simulator_steps)
        config = dataclasses.replace(config, optimizer=optimizer)
        self.curiosity: PyTree = make_bonus(observation_space, action_space, config)
        self.is_episodic = is_episodic(self.curiosity)
        self._example_obs, self._num_envs = zeros(observation_space), num_envs

    def init(self, key: jax.Array) -> BonusState:
        scale = RunningStats.init() if self._normalize else None
        state = self.curiosity.init(key)
        if not self.is_episodic:
            return BonusState(state, scale)
        memory = batched_zeros(self.curiosity.begin(state, self._example_obs), self._num_envs)
        return BonusState(state, scale, memory, jax.tree.map(jnp.copy, scale))

    def visit(
        self, state: BonusState, transitions: Transition, first: jax.Array
    ) -> tuple[BonusState, jax.Array]:
        """Follow a new rollout `[T, num_envs]`, and return the factors of an episodic bonus."""
        arguments = self._arguments(transitions)
        curiosity = self.curiosity.observe(state.curiosity, arguments[0])
        memory, factors = episodic_factors(
            self.curiosity, curiosity, state.memory, *arguments, first=first
        )
        if (scale := state.factor_scale) is None:
            return state._replace(memory=memory), factors
        scale = scale.recent(factors.ravel(), batches=max(_SCALE_STEPS // factors.size, 1))
        return state._replace(memory=memory, factor_scale=scale), factors / (scale.rms + 1e-12)

    def reward(self, state: BonusState, transitions: Transition) -> jax.Array:
        """Return the bonus of transitions with any leading axes, without any episodic factor."""
        raw = self.curiosity.reward(state.curiosity, *self._arguments(transitions))
        return raw if state.scale is None else self._normalized(state.scale, raw)

    def mean(self, state: BonusState) -> jax.Array:
        """Return the recent mean of a bonus that is normalised."""
        assert state.scale is not None
        factors = state.factor_scale
        factor = 1 if factors is None else factors.mean / (factors.rms + 1e-12)
        return self._normalized(state.scale, factor * state.scale.mean)

    def update(
        self, state: BonusState, transitions: Transition, key: jax.Array
    ) -> tuple[BonusState, Metrics]:
        if self._frozen:
            return state, {}
        arguments, scale = self._arguments(transitions), state.scale
        curiosity, metrics = self.curiosity.update(state.curiosity, *arguments, key)
        if scale is not None:
            scale = scale.recent(self.curiosity.reward(curiosity, *arguments), batches=20)
        return state._replace(curiosity=curiosity, scale=scale), prefixed("curiosity", metrics)

    def _normalized(self, scale: RunningStats, raw: jax.Array) -> jax.Array:
        return self.config.weight * raw / (scale.rms + 1e-12)

    def _arguments(self, transitions: Transition) -> tuple[PyTree, PyTree, PyTree]:
        obs, action, _, next_obs, _ = self._view(transitions)
        return obs, action, next_obs


def curiosity_part(field: str) -> Part:
    """Return the part that is the `BonusState` under this name, without its episodes' memory."""
    names = "curiosity.params", "curiosity.moments", "curiosity.states", "scale"
    return Part(tuple(f"{field}.{name}" for name in names))


def inspect_bonus(
    bonus: Bonus | None, state: BonusState | None, spec: EnvSpec, *transition: PyTree
) -> jax.Array:
    """Return the raw lifelong bonus `[...]` of observations, actions and next observations."""
    require(bonus and state, "This agent has no curiosity. Train it with curiosity.weight above 0.")
    assert bonus and state

    def one(obs: PyTree, action: PyTree, next_obs: PyTree) -> jax.Array:
        transition = Transition(obs, action, jnp.zeros(()), next_obs, jnp.ones(()))
        return bonus.reward(state._replace(scale=None), transition)

    spaces = spec.observation_space, spec.action_space, spec.observation_space
    pairs = zip(spaces, transition, strict=True)
    return map_items(one, **dict(zip(("obs", "action", "next_obs"), pairs, strict=True)))
