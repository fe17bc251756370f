"""Curiosity, as every agent holds it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import Space

from jaxrl_hier._errors import require, require_non_negative
from jaxrl_hier.agents._common.inspection import map_items
from jaxrl_hier.core import EnvSpec, Metrics, Part, PyTree, RunningStats, Transition, prefixed
from jaxrl_hier.core._descent import minibatches_per_epoch
from jaxrl_hier.core._optimizers import in_gradient_steps
from jaxrl_hier.curiosity import Curiosity, CuriosityConfig, CuriosityState


@dataclasses.dataclass(frozen=True, kw_only=True)
class BonusConfig(CuriosityConfig):
    """Settings of an agent's curiosity."""

    weight: float = 1.0
    """The normalised bonus has this weight beside the normalised task reward. 0 turns it off."""

    def __post_init__(self) -> None:
        CuriosityConfig.__post_init__(self)
        require_non_negative(self, "weight")


class BonusState(NamedTuple):
    curiosity: CuriosityState
    scale: RunningStats | None
    """These are the raw bonus's statistics over the last few updates, if it is normalised here."""


class Bonus:
    """A `Curiosity` that learns from an agent's transitions, and scores them.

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
        self.curiosity = Curiosity(observation_space, action_space, config)

    def init(self, key: jax.Array) -> BonusState:
        scale = RunningStats.init() if self._normalize else None
        return BonusState(self.curiosity.init(key), scale)

    def reward(self, state: BonusState, transitions: Transition) -> jax.Array:
        """Return the bonus of transitions with any leading axes."""
        raw = self.curiosity.reward(state.curiosity, *self._arguments(transitions))
        return raw if state.scale is None else self._normalized(state.scale, raw)

    def mean(self, state: BonusState) -> jax.Array:
        """Return the recent mean of a bonus that is normalised."""
        assert state.scale is not None
        return self._normalized(state.scale, state.scale.mean)

    def update(
        self, state: BonusState, transitions: Transition, key: jax.Array
    ) -> tuple[BonusState, Metrics]:
        if self._frozen:
            return state, {}
        arguments, scale = self._arguments(transitions), state.scale
        curiosity, metrics = self.curiosity.update(state.curiosity, *arguments, key)
        if scale is not None:
            scale = scale.recent(self.curiosity.reward(curiosity, *arguments), batches=20)
        return BonusState(curiosity, scale), prefixed("curiosity", metrics)

    def _normalized(self, scale: RunningStats, raw: jax.Array) -> jax.Array:
        return self.config.weight * raw / (scale.rms + 1e-12)

    def _arguments(self, transitions: Transition) -> tuple[PyTree, PyTree, PyTree]:
        obs, action, _, next_obs, _ = self._view(transitions)
        return obs, action, next_obs


def curiosity_part(field: str) -> Part:
    """Return the part that is the `BonusState` under this name, without its optimiser."""
    return Part((f"{field}.curiosity.params", f"{field}.curiosity.moments", f"{field}.scale"))


def inspect_bonus(
    bonus: Bonus | None, state: BonusState | None, spec: EnvSpec, *transition: PyTree
) -> jax.Array:
    """Return the raw bonus `[...]` of the environment's observations, actions and next ones."""
    require(bonus and state, "This agent has no curiosity. Train it with curiosity.weight above 0.")
    assert bonus and state

    def one(obs: PyTree, action: PyTree, next_obs: PyTree) -> jax.Array:
        transition = Transition(obs, action, jnp.zeros(()), next_obs, jnp.ones(()))
        return bonus.reward(state._replace(scale=None), transition)

    spaces = spec.observation_space, spec.action_space, spec.observation_space
    pairs = zip(spaces, transition, strict=True)
    return map_items(one, **dict(zip(("obs", "action", "next_obs"), pairs, strict=True)))
