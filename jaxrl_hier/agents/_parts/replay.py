"""The replay of a one-level agent, from which it draws short windows of its episodes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._settings.bounds import Checked, Few, Fraction, NonNegative, Steps
from jaxrl_hier.agents._parts.checks import Unused, require_capacity, unused
from jaxrl_hier.agents._parts.episodes import episodes_in_order
from jaxrl_hier.agents._parts.hindsight import Hindsight, HindsightState
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import as_transitions, example_transition
from jaxrl_hier.core import EnvSpec, Metrics, PyTree, Step, Transition, index, key_for, merge_time
from jaxrl_hier.core._grids import pack_grids, unpack_grids
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.hierarchy import Context, motion_priorities, sample_goals
from jaxrl_hier.hierarchy._hindsight import Strategy
from jaxrl_hier.replay import (
    EpisodeIndex,
    FrameBuffer,
    ReplayBuffer,
    sample_by_priority,
    sample_mixed,
)

_POOL_FACTOR = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(Checked):
    """Settings of a one-level agent's replay."""

    capacity: Steps = 1_000_000
    """The replay buffer holds this many transitions."""
    n_step: Few = 1
    """A TD target sums the rewards of this many transitions, or fewer at an episode's end."""
    hindsight: Fraction = 0.0
    """This fraction of each batch gets a goal that was achieved, and the reward under that goal
    (hindsight experience replay)."""
    hindsight_goals: Strategy = "future"
    """Hindsight takes a goal achieved in the `future` of the same episode, at its `final` step, or
    at a `random` step of any episode."""
    hindsight_horizon: Steps = 150
    """A `future` goal is one achieved within this many transitions."""
    motion_boost: NonNegative = 0.0
    """With hindsight, a transition is drawn up to 1 + this many times as often if the achieved goal
    moves in the rest of its episode. That helps where the goal is an object's position."""
    data_fraction: Fraction = 0.5
    """With `--data`, this fraction of each batch comes from the dataset."""


class ReplayState(NamedTuple):
    """An agent's own replay, or a dataset. All its buffers hold a step at the same position."""

    buffer: ReplayBuffer | FrameBuffer
    """This holds the transitions, or pairs of a transition and its context."""
    episodes: EpisodeIndex | None
    """This is kept for windows of several steps, and for hindsight."""
    signals: ReplayBuffer | None
    """These are kept for the task's `compute_reward`, which may read them from its `info`."""
    factors: ReplayBuffer | None
    """These are the factors of an episodic bonus."""
    hindsight: HindsightState | None

    @property
    def size(self) -> jax.Array:
        return self.buffer.size


class Window(NamedTuple):
    """Up to n consecutive steps of an episode, for each of B samples. Arrays are `[n, B, ...]`."""

    steps: Transition
    mask: jax.Array
    """This is true for real steps."""
    positions: jax.Array | None
    """The steps lie here in the agent's own buffer. With a dataset, this is None."""
    context: Context
    signals: dict[str, jax.Array]
    factors: jax.Array | None
    reached: PyTree = None
    """`[B, ...]`: with hindsight, the observation in which the new goal was achieved."""
    is_relabelled: PyTree = None
    """`[B]`: whether the sample is to get that goal."""


class FlatReplay:
    """Stores rollouts, and draws windows from them and from any dataset.

    `achieved` maps a batch of observations to the goals `[B, D]` that they achieve. With the task's
    `hindsight`, windows come relabelled. Otherwise the caller applies the goals that were drawn.
    Each step may be stored with a `context` like this example, or with the factor of a bonus.
    """

    def __init__(
        self,
        config: ReplayConfig,
        spec: EnvSpec,
        pace: Pace,
        achieved: Callable[[PyTree], jax.Array],
        *,
        hindsight: Hindsight | None = None,
        context: Context | None = None,
        keeps_factors: bool = False,
        keeps_episodes: bool = False,
        frames_once: bool = False,
        packs_grids: bool = False,
    ) -> None:
        require_capacity("capacity", config.capacity, pace.steps_per_rollout)
        self._config, self._spec, self._achieved = config, spec, achieved
        self._hindsight, self._context, self._keeps_factors = hindsight, context, keeps_factors
        self._keeps_episodes = keeps_episodes or config.n_step > 1 or bool(config.hindsight)
        self.has_images = any(map(is_image, leaf_spaces(spec.observation_space)))
        self._frames_once = frames_once and self.has_images
        self._packs_grids = packs_grids

    def init(self) -> ReplayState:
        return self._empty(self._spec.num_envs, self._config.capacity, self._frames_once)

    def record(
        self,
        state: ReplayState,
        steps: Step,
        seen: jax.Array,
        *,
        context: Context = (),
        factors: jax.Array | None = None,
        keep: jax.Array | None = None,
    ) -> tuple[ReplayState, Metrics]:
        """Append `steps [T, num_envs]`, or those to `keep`. With them, so many have been `seen`."""
        signals = self._hindsight.signals(steps) if self._hindsight else {}
        state = self._add(state, steps, context, signals, factors, keep)
        if not (self._hindsight and state.hindsight):
            return state, {}
        hindsight, metrics = self._hindsight.record(state.hindsight, steps, signals, seen)
        return state._replace(hindsight=hindsight), metrics

    def holding(self, steps: Step, context: Context = ()) -> ReplayState:
        """Return a replay of just these `steps [N, 1]`, which earn no episodic bonus."""
        signals = self._hindsight.signals(steps) if self._hindsight else {}
        count, own = len(steps.reward), jax.eval_shape(self.init)

        def full(items: PyTree) -> ReplayBuffer:  # NumPy arrays are not copied.
            return ReplayBuffer(index(items, np.s_[:, 0]), jnp.int32(0), jnp.int32(count))

        return ReplayState(
            buffer=full(self._joined(as_transitions(steps), context)),
            episodes=own.episodes
            and EpisodeIndex.init(num_envs=1, capacity=count).add(steps.first),
            signals=own.signals and full(signals),
            factors=own.factors and full(jnp.zeros((count, 1))),
            hindsight=self._hindsight.init() if self._hindsight else None,
        )

    def measure(self, state: ReplayState, steps: Step) -> ReplayState:
        """Let hindsight learn from a dataset's `steps [N, 1]` how the task's episodes end."""
        if not (self._hindsight and state.hindsight):
            return state
        return state._replace(hindsight=self._hindsight.note_endings(state.hindsight, steps))

    def sample(
        self, state: ReplayState, key: jax.Array, count: int, length: int, data: ReplayState | None
    ) -> Window:
        """Draw windows `[length, count]`, of which `data_fraction` come from any dataset."""
        hindsight, learned = self._hindsight, state.hindsight
        guidance = hindsight.guidance(learned) if hindsight and learned else 1.0
        own = functools.partial(self._sample, state, length, guidance)
        if data is None:
            window = own(key, count)
        else:
            given = functools.partial(self._sample, data, length, guidance)
            window = sample_mixed(key, count, own, given, fraction=self._config.data_fraction)
            window = window._replace(positions=None)
        *by_step, reached, is_relabelled = window
        by_step = jax.tree.map(lambda x: x.swapaxes(0, 1), by_step)
        window = Window._make((*by_step, reached, is_relabelled))
        if not (hindsight and learned):
            return window
        steps = hindsight.relabel(learned, window.steps, window.signals, reached, is_relabelled)
        return window._replace(steps=steps)

    def arrays(self, state: ReplayState) -> dict[str, PyTree]:
        """Return the stored transitions and any contexts as NumPy arrays `[N]`, oldest first."""
        transitions, context = self._split(state.buffer.contents())
        return transitions._asdict() | ({} if self._context is None else {"context": context})

    def episodes(self, state: ReplayState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        signals = state.signals.contents() if state.signals else {}
        signals = {name: x for name, x in signals.items() if name in self._spec.info_names}
        transitions, _ = self._split(state.buffer.contents())
        return episodes_in_order(transitions, self._spec, state.episodes, signals)

    def unused(self) -> Unused:
        of_hindsight = "hindsight_goals", "hindsight_horizon", "motion_boost"
        return unused(*of_hindsight, unless=self._config.hindsight, needs="hindsight")

    def _sample(
        self, state: ReplayState, length: int, guidance: ArrayLike, key: jax.Array, count: int
    ) -> Window:
        """Draw windows that are still `[B, n, ...]`."""
        config, episodes = self._config, state.episodes
        start = self._sample_starts(state, guidance, key, count)
        positions, mask = start[:, None], jnp.ones((count, 1), bool)
        if episodes:
            positions, mask = (x.T for x in episodes.window(start, length))
        steps, context = self._split(state.buffer.take(positions))
        signals = state.signals.take(positions) if state.signals else {}
        factors = state.factors.take(positions) if state.factors else None
        window = Window(steps, mask, positions, context, signals, factors)
        if not (config.hindsight and episodes):
            return window

        goal_key, choice_key = jax.random.split(key_for(key, "hindsight"))
        reached = sample_goals(
            goal_key,
            lambda offsets: self._transitions(state, episodes.later(start, offsets)).next_obs,
            episodes.remaining(start),
            strategy=config.hindsight_goals,
            horizon=config.hindsight_horizon,
        )
        is_relabelled = jax.random.bernoulli(choice_key, config.hindsight, (count,))
        return window._replace(reached=reached, is_relabelled=is_relabelled)

    def _sample_starts(
        self, state: ReplayState, guidance: ArrayLike, key: jax.Array, count: int
    ) -> jax.Array:
        """Draw positions uniformly, or by `motion_priorities` from a larger uniform draw."""
        config, episodes = self._config, state.episodes
        if not (config.hindsight and config.motion_boost and episodes):
            return state.buffer.sample_positions(key, count)
        pool_key, choice_key = jax.random.split(key)
        pool = state.buffer.sample_positions(pool_key, _POOL_FACTOR * count)
        ends = episodes.later(pool, episodes.remaining(pool, at_most=config.hindsight_horizon))
        now, later = self._transitions(state, pool).obs, self._transitions(state, ends).next_obs
        priorities = motion_priorities(
            *map(self._achieved, (now, later)), boost=config.motion_boost * guidance
        )
        return sample_by_priority(
            choice_key, pool, count, log_priorities=jnp.log(priorities), exponent=1
        )

    def _add(
        self,
        state: ReplayState,
        steps: Step,
        context: Context,
        signals: dict[str, jax.Array],
        factors: jax.Array | None,
        keep: jax.Array | None = None,
    ) -> ReplayState:
        items, buffer = self._joined(as_transitions(steps), context), state.buffer
        return state._replace(
            buffer=buffer.add(items)
            if isinstance(buffer, FrameBuffer)
            else buffer.add(*merge_time((items, keep))),
            episodes=state.episodes.add(steps.first) if state.episodes else None,
            signals=state.signals.add(merge_time(signals)) if state.signals else None,
            factors=state.factors.add(merge_time(factors)) if state.factors else None,
        )

    def _empty(self, num_envs: int, capacity: int, frames_once: bool = False) -> ReplayState:
        space, hindsight, zero = self._spec.observation_space, self._hindsight, jnp.zeros(())
        example = self._joined(example_transition(self._spec), self._context)
        buffer = functools.partial(ReplayBuffer.init, capacity=capacity)
        sizes = {"num_envs": num_envs, "capacity": capacity}
        return ReplayState(
            buffer=FrameBuffer.init(example, space, **sizes) if frames_once else buffer(example),
            episodes=EpisodeIndex.init(**sizes) if self._keeps_episodes else None,
            signals=buffer(dict.fromkeys(hindsight.names, zero)) if hindsight else None,
            factors=buffer(zero) if self._keeps_factors else None,
            hindsight=hindsight.init() if hindsight else None,
        )

    def _transitions(self, state: ReplayState, positions: jax.Array) -> Transition:
        return self._split(state.buffer.take(positions))[0]

    def _joined(self, transitions: Transition, context: Context | None) -> PyTree:
        transitions = self._converted(transitions, pack_grids)
        return transitions if self._context is None else (transitions, context)

    def _split(self, items: PyTree) -> tuple[Transition, Context]:
        transitions, context = (items, ()) if self._context is None else items
        return self._converted(transitions, unpack_grids), context

    def _converted(self, transitions: Transition, convert: Callable[..., PyTree]) -> Transition:
        convert = functools.partial(convert, self._spec.observation_space)
        return transitions.map_obs(convert) if self._packs_grids else transitions
