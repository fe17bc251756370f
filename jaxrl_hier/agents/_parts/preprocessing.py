"""How off-policy agents see a task: a state and the task's goal, normalised for networks."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.hindsight import Hindsight
from jaxrl_hier.core import (
    EnvSpec,
    Normalizer,
    PyTree,
    RunningStats,
    Step,
    Transition,
    encode,
    encoded_size,
    select,
    zeros,
)
from jaxrl_hier.core._grids import are_grids
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._observations import image_names, is_grid
from jaxrl_hier.core._spaces import is_continuous, leaf_spaces
from jaxrl_hier.hierarchy import Context, zero_entries


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreprocessingConfig:
    """Settings of what the networks see."""

    state_parts: tuple[str, ...] | None = None
    """These entries of a Dict observation make up the state. None takes all but `desired_goal`."""
    convolutions: bool = True
    """Encode the observation's images and grids with convolutions. Otherwise they are flattened."""
    grids: bool = True
    """Small grids of bits or codes pass a convolution. Otherwise only images do."""
    normalize: bool = True
    """Standardise observations, and show actions and subgoals to the networks within ±1."""
    normalize_rewards: bool = True
    """Divide the task's rewards by their running root mean square."""

    @property
    def encodes_grids(self) -> bool:
        return self.convolutions and self.grids


class NormStats(NamedTuple):
    """Statistics of all the steps recorded so far."""

    steps: jax.Array
    state: dict[str, RunningStats]
    goal: tuple[RunningStats, ...]
    reward: RunningStats


class NetworkInputs(NamedTuple):
    """What an actor and a critic read, already normalised, with any leading axes."""

    state: jax.Array
    context: Context
    raw: tuple[PyTree, ...] = ()
    """These are further arguments of the critic hook."""
    images: dict[str, jax.Array] | None = None
    """The images and grids are apart from the state, unless they are flattened."""
    mask: jax.Array | None = None
    """In a masked task, this flags the legal choices."""
    imagined: jax.Array | None = None
    """In a batch that a model has added to, this flags the model's rows."""

    @property
    def parts(self) -> dict[str, jax.Array]:
        """The state and the images, as an encoder reads them."""
        return ({"vector": self.state} if self.state.shape[-1] else {}) | (self.images or {})

    def flattened(self, masked_dims: Sequence[int] = ()) -> jax.Array:
        """Return the state, with some entries as 0, joined with the pixels of any images."""
        pixels = (jax.lax.collapse(image, -3) for image in (self.images or {}).values())
        return jnp.concatenate([zero_entries(self.state, masked_dims), *pixels], -1)


class Preprocessor:
    """Splits observations into a state and the task's goal, and normalises both.

    The goal is a goal environment's `desired_goal`; other environments have none. The state is all
    the rest, flattened, with a goal environment's `observation` first. Actions are flat too. Images
    are kept apart from the state. Networks read its grids apart too, and the rest as the vector.
    With `hindsight`, they also read the goal's offset from the achieved one.
    """

    def __init__(
        self, config: PreprocessingConfig, spec: EnvSpec, hindsight: Hindsight | None = None
    ) -> None:
        self.config, self.space, self._hindsight = config, spec.observation_space, hindsight
        self.actions = Actions(spec.action_space)
        self._spec = spec
        self.bounds = self.actions.bounds
        self.example_obs = zeros(self.space)

        parts = self.space.spaces if isinstance(self.space, spaces.Dict) else {}
        self.goal_sizes = (encoded_size(parts["desired_goal"]),) if "desired_goal" in parts else ()
        self.context_sizes = self.goal_sizes * (2 if hindsight else 1)
        names = sorted(set(parts) - {"desired_goal"}, key=lambda n: (n != "observation", n))
        self._state_names = names = list(config.state_parts or names)
        require(
            set(names) <= set(parts),
            f"state_parts {names} must be among the observation's {list(parts)}.",
        )
        self.state_space = spaces.Tuple([parts[name] for name in names]) if names else self.space
        self.seen = spaces.Dict([(name, parts[name]) for name in names]) if names else self.space
        normalizer = functools.partial(
            Normalizer, self.seen, robust=False, flatten_images=not config.convolutions
        )
        self._normalizer, self._flat = normalizer(grids=config.encodes_grids), normalizer()
        self.shapes = self._normalizer.shapes
        (self.state_size,) = self._flat.shapes.get("vector", (0,))
        (self.vector_size,) = self.shapes.get("vector", (0,))
        self.flat_size = sum(map(math.prod, self.shapes.values()))
        self.has_images = bool(image_names(self.shapes))
        self.has_grids = any(map(is_grid, self.shapes))

    def part(self, obs: PyTree, name: str) -> jax.Array:
        """Flatten one entry of Dict observations."""
        assert isinstance(self.space, spaces.Dict)
        return encode(self.space[name], obs[name])

    def state(self, obs: PyTree) -> jax.Array:
        """Return `[..., state_size]` in the environment's units."""
        return _vector(self._flat.split(obs))

    def vector(self, obs: PyTree) -> jax.Array:
        """Return `[..., vector_size]`, the state without the grids that networks read apart."""
        return _vector(self._normalizer.split(obs))

    def goal(self, obs: PyTree) -> Context:
        """Return the task's goal as a context of one vector, or of none."""
        return (self.part(obs, "desired_goal"),) if self.goal_sizes else ()

    def init_stats(self) -> NormStats:
        steps, reward = jnp.zeros((), jnp.int32), RunningStats.init()
        goal = tuple(RunningStats.init((size,)) for size in self.goal_sizes)
        return NormStats(steps, self._normalizer.init(), goal, reward)

    def update_stats(self, stats: NormStats, steps: Step) -> NormStats:
        """Merge in `steps [T, B]`."""
        stats = NormStats(
            steps=stats.steps + steps.reward.size,
            state=self._normalizer.update(stats.state, steps.obs),
            goal=tuple(map(RunningStats.update, stats.goal, self.goal(steps.obs))),
            reward=stats.reward.update(steps.reward),
        )
        if not self._hindsight:
            return stats
        # Batches hold these too, even if the task's goal never varies or is never reached.
        goal, reward = self._hindsight.on_arrival(steps)
        return stats._replace(
            goal=(stats.goal[0].update(goal),), reward=stats.reward.update(reward)
        )

    def measure(self, stats: NormStats, steps: Step) -> NormStats:
        """Merge in a dataset. Its steps do not count toward the warm-up."""
        return self.update_stats(stats, steps)._replace(steps=stats.steps)

    def inputs(self, stats: NormStats, obs: PyTree) -> NetworkInputs:
        """Return the normalised state, with the task's normalised goal as the context."""
        parts = self._normalizer.split(obs)
        parts |= {name: parts[name] / 255 for name in image_names(parts)}
        if self.config.normalize and stats.state:
            has_stats = next(iter(stats.state.values())).count > 0
            parts = select(has_stats, self._normalizer(stats.state, obs), parts)
        images = {name: x for name, x in parts.items() if name != "vector"}
        context, mask = self._context(stats, obs), self._spec.action_mask(obs)
        return NetworkInputs(_vector(parts), context, images=images, mask=mask)

    def restored(self, stats: NormStats, features: jax.Array) -> jax.Array:
        """Return the normalised vector with which `features` begin, in the environment's units."""
        vector, own = features[..., : self.vector_size], stats.state["vector"]
        return own.mean + own.std * vector if self.config.normalize else vector

    def normalize(self, stats: RunningStats, x: jax.Array) -> jax.Array:
        """Standardise `x`, if normalisation is on and there are statistics yet."""
        return jnp.where(stats.count > 0, stats.standardize(x), x) if self.config.normalize else x

    def normalize_reward(self, stats: NormStats, reward: jax.Array) -> jax.Array:
        rms = stats.reward.rms
        return reward / jnp.where(rms > 0, rms, 1) if self.config.normalize_rewards else reward

    def state_parts(self, obs: PyTree) -> PyTree:
        """Return the part of observations that belongs to `state_space`."""
        return tuple(obs[name] for name in self._state_names) or obs

    def unused(self) -> Unused:
        return unused_convolutions(self.seen, self.config.convolutions)

    def _context(self, stats: NormStats, obs: PyTree) -> Context:
        """Return the normalised goal, and with hindsight its offset from the achieved goal.

        No entry is then magnified more than ten times as much as the widest. A nearly constant one,
        such as the height of a table, would otherwise tell the task's goals from relabelled ones,
        and what is learned about the second kind would not carry over.
        """
        if not self._hindsight:
            return tuple(map(self.normalize, stats.goal, self.goal(obs)))
        (goal,), (own,) = self.goal(obs), stats.goal
        offset = goal - self._hindsight.position(obs)
        if not self.config.normalize:
            return goal, offset
        variance = jnp.maximum(own.variance, own.variance.max() / 100)
        own = own._replace(variance=jnp.where(own.count > 0, variance, 1))
        return own.standardize(goal), own.standardize(own.mean + offset)


def unused_convolutions(space: spaces.Space, convolutions: bool) -> Unused:
    """Return the choices of what passes convolutions that have no effect on these observations."""
    has_image, has_grid = any(map(is_image, leaf_spaces(space))), any(are_grids(space))
    return {
        **unused("convolutions", unless=has_image or has_grid, needs="an image or a grid"),
        **unused("grids", unless=has_grid and convolutions, needs="convolutions and a grid"),
    }


def as_transitions(steps: Step) -> Transition:
    """Return steps with any leading axes as a replay buffer keeps them. A float Box is flat."""
    action = steps.action
    if not isinstance(action, dict | tuple) and jnp.issubdtype(action.dtype, jnp.floating):
        action = action.reshape(*steps.reward.shape, -1)
    return Transition(steps.obs, action, steps.reward, steps.next_obs, 1.0 - steps.terminated)


def example_transition(spec: EnvSpec) -> Transition:
    obs, action, zero = zeros(spec.observation_space), zeros(spec.action_space), jnp.zeros(())
    return Transition(
        obs, action.ravel() if is_continuous(spec.action_space) else action, zero, obs, zero
    )


def _vector(parts: dict[str, jax.Array]) -> jax.Array:
    """Return the vector among an observation's parts, which is empty if all are images or grids."""
    if "vector" in parts:
        return parts["vector"]
    return jnp.zeros((*next(iter(parts.values())).shape[:-3], 0))
