"""An exploration bonus, as every agent holds it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import NonNegative
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.inspection import map_items
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import Preprocessor
from jaxrl_hier.core import (
    EnvSpec,
    Metrics,
    Part,
    PyTree,
    RunningStats,
    Step,
    Transition,
    batched_zeros,
    key_for,
    merge_time,
    prefixed,
    select,
    zeros,
)
from jaxrl_hier.core._descent import minibatches_per_epoch
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.curiosity import CuriosityConfig, episodic_factors, is_episodic, make_bonus
from jaxrl_hier.curiosity._config import FORWARD_KINDS

_SCALE_STEPS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class BonusConfig(CuriosityConfig):
    """Settings of an agent's curiosity."""

    weight: NonNegative = 1.0
    """The normalised bonus has this weight beside the normalised task reward. 0 turns it off."""


class BonusState(NamedTuple):
    curiosity: PyTree
    scale: RunningStats | None
    """These are the raw bonus's statistics over the last few updates, if it is normalised here."""
    memory: PyTree = None
    """An episodic bonus has this memory `[num_envs, ...]` of the running episodes."""
    factor_scale: RunningStats | None = None
    """These are the statistics of its recent factors, if it is normalised here."""


class IntrinsicReward:
    """A `curiosity.Bonus` that learns from an agent's transitions, and scores them.

    An agent passes each rollout to `record`, keeps the factors that it returns beside the steps,
    and gives them back to `reward`. If the bonus is off, its state is None and its reward is 0.

    With a replay agent's `preprocessor`, the bonus sees the state and not the task's goal. It is
    computed when a transition is drawn, so that its novelty wears off, and is weighted and divided
    by its recent root mean square. After `fade_steps` it fades to nothing over as many again. PPO
    gets the raw bonus of whole observations, since it normalises each stream of rewards itself.
    """

    def __init__(
        self,
        config: BonusConfig | None,
        spec: EnvSpec,
        pace: Pace,
        preprocessor: Preprocessor | None = None,
        fade_steps: int | None = None,
    ) -> None:
        self._spec, self._preprocessor, self._fade_steps = spec, preprocessor, fade_steps
        self._config = config if config and config.weight else None
        self.method: PyTree = None
        self._spaces = spec.observation_space, spec.action_space
        self._samples = pace.steps_per_rollout
        if preprocessor:
            vector = spaces.Box(-np.inf, np.inf, (preprocessor.state_size,))
            states = preprocessor.state_space if preprocessor.has_images else vector
            unit = spaces.Box(-1, 1, (preprocessor.actions.size,))
            self._spaces = states, unit if preprocessor.actions.is_box else spec.action_space
        if config := self._config:
            self._samples = max(self._samples, config.batch_size if preprocessor else 0)
            count = config.epochs * minibatches_per_epoch(self._samples, config.batch_size)
            optimizer = pace.in_gradient_steps(config.optimizer, count)
            config = dataclasses.replace(config, optimizer=optimizer)
            self.method = make_bonus(*self._spaces, config)
        self.is_episodic = is_episodic(self.method)

    def init(self, key: jax.Array) -> BonusState | None:
        if not self._config:
            return None
        scale = RunningStats.init() if self._preprocessor else None
        state = self.method.init(key)
        if not self.is_episodic:
            return BonusState(state, scale)
        memory = self.method.begin(state, zeros(self._spaces[0]))
        memories = batched_zeros(memory, self._spec.num_envs)
        return BonusState(state, scale, memories, jax.tree.map(jnp.copy, scale))

    def record(
        self, state: BonusState | None, steps: Step, *, measures: jax.Array | None = None
    ) -> tuple[BonusState | None, jax.Array | None]:
        """Follow a rollout `[T, num_envs]`, and return the factors of an episodic bonus.

        If it `measures`, the observations enter the bonus's normalisation before any update.
        """
        if state is None:
            return None, None
        obs, action, next_obs = self._view(steps)
        if measures is not None:
            observed = self.method.observe(state.curiosity, merge_time(obs))
            state = state._replace(curiosity=select(measures, observed, state.curiosity))
        if not self.is_episodic:
            return state, None
        observed = self.method.observe(state.curiosity, obs)
        memory, factors = episodic_factors(
            self.method, observed, state.memory, obs, action, next_obs, first=steps.first
        )
        if (scale := state.factor_scale) is None:
            return state._replace(memory=memory), factors
        scale = scale.recent(factors.ravel(), batches=max(_SCALE_STEPS // factors.size, 1))
        return state._replace(memory=memory, factor_scale=scale), factors / (scale.rms + 1e-12)

    def reward(
        self,
        state: BonusState | None,
        steps: Transition | Step,
        factors: jax.Array | None,
        seen: ArrayLike = 0,
    ) -> jax.Array:
        """Return the bonus of steps with any leading axes, once so many have been `seen`."""
        if state is None:
            return jnp.zeros(steps.reward.shape)
        arguments, curiosity = self._view(steps), state.curiosity
        if state.scale is None:  # No update has measured a fresh rollout yet.
            curiosity = self.method.observe(curiosity, arguments[0])
        bonus = self._scaled(state, self.method.reward(curiosity, *arguments), seen)
        return bonus if factors is None else factors * bonus

    def mean(self, state: BonusState | None, seen: ArrayLike) -> ArrayLike:
        """Return the recent mean of a replay agent's bonus."""
        if state is None or state.scale is None:
            return 0.0
        factors = state.factor_scale
        factor = 1 if factors is None else factors.mean / (factors.rms + 1e-12)
        return self._scaled(state, factor * state.scale.mean, seen)

    def update(
        self, state: BonusState | None, steps: Transition | Step, key: jax.Array
    ) -> tuple[BonusState | None, Metrics]:
        """Learn from steps with any leading axes."""
        if state is None or "curiosity" in self._spec.frozen:
            return state, {}
        arguments, scale = self._view(steps), state.scale
        curiosity, metrics = self.method.update(state.curiosity, *arguments, key)
        if scale is not None:
            scale = scale.recent(self.method.reward(curiosity, *arguments), batches=20)
        return state._replace(curiosity=curiosity, scale=scale), prefixed("curiosity", metrics)

    def update_from(
        self,
        state: BonusState | None,
        sample: Callable[[jax.Array, int], Transition],
        key: jax.Array,
    ) -> tuple[BonusState | None, Metrics]:
        """Learn from a rollout's worth of a replay's transitions, from `sample(key, count)`."""
        if state is None:
            return None, {}
        sample_key, update_key = jax.random.split(key_for(key, "curiosity"))
        return self.update(state, sample(sample_key, self._samples), update_key)

    def inspect(
        self, state: BonusState | None, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw lifelong bonus `[...]` of a user's observations and actions."""
        require(state, "This agent has no curiosity. Train it with curiosity.weight above 0.")
        assert state is not None

        def one(obs: PyTree, action: PyTree, next_obs: PyTree) -> jax.Array:
            transition = Transition(obs, action, jnp.zeros(()), next_obs, jnp.ones(()))
            return self.method.reward(state.curiosity, *self._view(transition))

        observations, actions = self._spec.observation_space, self._spec.action_space
        return map_items(
            one,
            obs=(observations, obs),
            action=(actions, action),
            next_obs=(observations, next_obs),
        )

    def unused(self) -> Unused:
        if not self._config:  # A weight of 0 is the baseline of a sweep, whose settings stand.
            return {}
        kinds = {self._config.bonus, self._config.times}
        learns = kinds & {*FORWARD_KINDS, "rnd", "noveld", "e3b"}
        of_networks = "size", "hidden_size", "moment_steps", "chunk_size"
        of_training = "epochs", "lr", "optimizer", "max_gradient_norm"
        has_images = any(map(is_image, leaf_spaces(self._spaces[0])))
        return within(
            "curiosity",
            unused(*of_networks, *of_training, unless=learns, needs="a built-in bonus that learns")
            | unused("batch_size", unless=learns or self._preprocessor, needs="a bonus that learns")
            | unused("width", unless=learns and has_images, needs="convolutions on an image")
            | unused("ridge", unless="e3b" in kinds, needs="the bonus e3b")
            | unused("noveld_scale", unless="noveld" in kinds, needs="the bonus noveld")
            | unused(
                "remembered",
                unless=kinds & {"noveld", "first_visit"},
                needs="noveld or first_visit",
            ),
        )

    def _scaled(self, state: BonusState, raw: jax.Array, seen: ArrayLike) -> jax.Array:
        if not (self._config and state.scale):
            return raw
        bonus = self._config.weight * raw / (state.scale.rms + 1e-12)
        return jnp.clip(2 - seen / self._fade_steps, 0, 1) * bonus if self._fade_steps else bonus

    def _view(self, steps: Transition | Step) -> tuple[PyTree, PyTree, PyTree]:
        """Return the observation, the action and the next observation, as the bonus takes them."""
        if not (preprocessor := self._preprocessor):
            return steps.obs, steps.action, steps.next_obs
        state = preprocessor.state_parts if preprocessor.has_images else preprocessor.state
        action = steps.action
        if preprocessor.actions.is_box:
            action = preprocessor.bounds.to_unit(action.reshape(*steps.reward.shape, -1))
        return state(steps.obs), action, state(steps.next_obs)


def curiosity_part(field: str) -> Part:
    """Return the part that is the `BonusState` under this name, without its episodes' memory."""
    names = "curiosity.params", "curiosity.moments", "curiosity.states", "scale"
    return Part(tuple(f"{field}.{name}" for name in names))
