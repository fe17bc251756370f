"""The replay of a one-level agent, from which it draws short windows of its episodes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import Space
from jax.typing import ArrayLike

from jaxrl_hier.agents._flat.config import FlatConfig
from jaxrl_hier.core import EnvSpec, PyTree, Step, Transition, index, key_for, merge_time
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.hierarchy import motion_priorities, sample_goals
from jaxrl_hier.replay import (
    EpisodeIndex,
    FrameBuffer,
    ReplayBuffer,
    sample_by_priority,
    sample_mixed,
)

_POOL_FACTOR = 8


class Stored(NamedTuple):
    """An agent's own replay, or a dataset. An item is a transition, or a tuple that starts so."""

    items: PyTree
    """This is a `ReplayBuffer`, or a `FrameBuffer` of transitions."""
    episodes: EpisodeIndex | None = None
    """This is kept for windows of several steps, and for hindsight."""
    signals: ReplayBuffer | None = None
    """These are kept for a task's `compute_reward`, which may read them from its `info`. An
    episodic bonus keeps its factors here too."""

    def transitions(self, positions: jax.Array) -> Transition:
        items = self.items.take(positions)
        return items if isinstance(items, Transition) else items[0]


class Window(NamedTuple):
    """Up to n consecutive steps of an episode, for each of B samples."""

    items: PyTree
    """`[n, B, ...]`."""
    mask: jax.Array
    """`[n, B]`, true for real steps."""
    signals: dict[str, jax.Array]
    reached: PyTree = None
    """`[B, ...]`: with hindsight, the observation in which the new goal was achieved."""
    is_relabelled: PyTree = None
    """`[B]`: whether the sample is to get that goal."""


class FlatReplay:
    """Stores rollouts, and draws windows from them and from any dataset.

    For hindsight, `achieved` maps a batch of observations to the goals `[B, D]` that they achieve.
    """

    def __init__(
        self,
        config: FlatConfig,
        spec: EnvSpec,
        achieved: Callable[[PyTree], jax.Array],
        *,
        signals: tuple[str, ...] = (),
        keeps_episodes: bool = False,
        frames_once: bool = False,
    ) -> None:
        self._config, self._num_envs, self._achieved = config, spec.num_envs, achieved
        has_images = any(map(is_image, leaf_spaces(spec.observation_space)))
        self._frame_space = spec.observation_space if frames_once and has_images else None
        self._signals = signals
        self._keeps_episodes = keeps_episodes or config.n_step > 1 or bool(config.hindsight)

    def init(self, example: PyTree) -> Stored:
        """Return an empty replay for items like the example."""
        return self._empty(example, self._num_envs, self._config.capacity, self._frame_space)

    def add(
        self, stored: Stored, items: PyTree, steps: Step, keep: jax.Array | None = None
    ) -> Stored:
        """Append an item for each of `steps [T, num_envs]`, or for those to `keep`."""
        signals = merge_time({name: steps.info[name] for name in self._signals})
        buffer = stored.items
        return Stored(
            buffer.add(items)
            if isinstance(buffer, FrameBuffer)
            else buffer.add(*merge_time((items, keep))),
            stored.episodes and stored.episodes.add(steps.first),
            stored.signals and stored.signals.add(signals),
        )

    def holding(self, items: PyTree, steps: Step) -> Stored:
        """Return a replay that holds just these items of `steps [N, 1]`."""
        return self.add(self._empty(index(items, (0, 0)), 1, len(steps.reward)), items, steps)

    def sample(
        self,
        own: Stored,
        data: Stored | None,
        key: jax.Array,
        count: int,
        length: int,
        guidance: ArrayLike = 1.0,
    ) -> Window:
        """Draw windows `[length, count]`, of which `data_fraction` come from any dataset.

        The `guidance` multiplies any `motion_boost`.
        """
        if data is None:
            windows = self._sample(own, length, guidance, key, count)
        else:
            sources = (functools.partial(self._sample, x, length, guidance) for x in (own, data))
            windows = sample_mixed(key, count, *sources, fraction=self._config.data_fraction)
        items, mask, signals = jax.tree.map(lambda x: x.swapaxes(0, 1), windows[:3])
        return windows._replace(items=items, mask=mask, signals=signals)

    def _sample(
        self, stored: Stored, length: int, guidance: ArrayLike, key: jax.Array, count: int
    ) -> Window:
        """Draw windows that are still `[B, n, ...]`."""
        config, (buffer, episodes, signals) = self._config, stored
        start = self._sample_starts(stored, guidance, key, count)
        positions, mask = start[None], jnp.ones((1, count), bool)
        if episodes:
            positions, mask = episodes.window(start, length)
        items, info = buffer.take(positions.T), signals.take(positions.T) if signals else {}
        if not (config.hindsight and episodes):
            return Window(items, mask.T, info)

        goal_key, choice_key = jax.random.split(key_for(key, "hindsight"))
        reached = sample_goals(
            goal_key,
            lambda offsets: stored.transitions(episodes.later(start, offsets)).next_obs,
            episodes.remaining(start),
            strategy=config.hindsight_goals,
            horizon=config.hindsight_horizon,
        )
        is_relabelled = jax.random.bernoulli(choice_key, config.hindsight, (count,))
        return Window(items, mask.T, info, reached, is_relabelled)

    def _sample_starts(
        self, stored: Stored, guidance: ArrayLike, key: jax.Array, count: int
    ) -> jax.Array:
        """Draw positions uniformly, or by `motion_priorities` from a larger uniform draw."""
        config, episodes = self._config, stored.episodes
        if not (config.hindsight and config.motion_boost and episodes):
            return stored.items.sample_positions(key, count)
        pool_key, choice_key = jax.random.split(key)
        pool = stored.items.sample_positions(pool_key, _POOL_FACTOR * count)
        ends = episodes.later(pool, episodes.remaining(pool, at_most=config.hindsight_horizon))
        now, later = stored.transitions(pool).obs, stored.transitions(ends).next_obs
        priorities = motion_priorities(
            *map(self._achieved, (now, later)), boost=config.motion_boost * guidance
        )
        return sample_by_priority(
            choice_key, pool, count, log_priorities=jnp.log(priorities), exponent=1
        )

    def _empty(
        self, example: PyTree, num_envs: int, capacity: int, frame_space: Space | None = None
    ) -> Stored:
        signals = dict.fromkeys(self._signals, jnp.zeros(()))
        return Stored(
            ReplayBuffer.init(example, capacity=capacity)
            if frame_space is None
            else FrameBuffer.init(example, frame_space, num_envs=num_envs, capacity=capacity),
            EpisodeIndex.init(num_envs=num_envs, capacity=capacity)
            if self._keeps_episodes
            else None,
            ReplayBuffer.init(signals, capacity=capacity) if signals else None,
        )
