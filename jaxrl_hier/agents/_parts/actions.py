"""An environment's actions as the flat vectors that networks and planners work with."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier.actor_critic import mixed_policy
from jaxrl_hier.core import Bounds, PyTree, encode, zeros
from jaxrl_hier.core._spaces import (
    choice_sizes,
    first_choice,
    inner_limits,
    is_continuous,
    leaf_spaces,
    leaf_values,
    nest,
)
from jaxrl_hier.distributions import MultiCategorical, Simplex
from jaxrl_hier.distributions._codes import best_codes, by_entry


def is_finite_box(space: Any) -> bool:
    return is_continuous(space) and space.is_bounded() and not isinstance(space, Simplex)


class Actions:
    """Any space of finite Boxes and discrete parts, whose members become vectors `[..., size]`.

    A vector has the `continuous` entries first, and then a one-hot code for each discrete entry,
    whose numbers of values are the `choices`. In a *flat* vector the continuous entries have the
    environment's units, and a *model's* has them within ±1. `bounds` maps between the two.
    """

    def __init__(self, space: Space) -> None:
        self._space, self._example = space, zeros(space)
        self._parts: list[Any] = leaf_spaces(space)
        boxes: list[Any] = [part for part in self._parts if is_continuous(part)]
        require(
            all(map(is_finite_box, boxes)),
            f"This agent needs continuous actions to lie in a finite Box, but the environment has "
            f"{space}. Bound them with a wrapper, or use ppo.",
        )
        self.choices, self.is_box = choice_sizes(space), is_continuous(space)
        ones = np.ones(sum(self.choices))
        low = np.concatenate([*(box.low.ravel() for box in boxes), -ones], dtype=np.float64)
        high = np.concatenate([*(box.high.ravel() for box in boxes), ones], dtype=np.float64)
        self.bounds = Bounds(jnp.float32((high + low) / 2), jnp.float32((high - low) / 2))
        self.size, self.continuous = low.size, low.size - ones.size

    @property
    def domain(self) -> dict[str, Any]:
        """These are keywords for `cem`."""
        box = {"low": -np.ones(self.continuous), "high": np.ones(self.continuous)}
        counts = self.choices[0] if len(self.choices) == 1 else self.choices
        return (box if self.continuous else {}) | ({"num_actions": counts} if counts else {})

    def shaped(self, flat: jax.Array, *, clip: bool = True) -> PyTree:
        """Return flat vectors as the environment's actions. The clip removes rounding."""
        continuous, values = flat[..., : self.continuous], flat[..., self.continuous :]
        if self.choices:
            values = MultiCategorical(values, self.choices).mode()
        parts = []
        for part, example in zip(self._parts, leaf_values(self._space, self._example), strict=True):
            shape, size = (*flat.shape[:-1], *example.shape), example.size
            if is_continuous(part):
                x, continuous = continuous[..., :size].reshape(shape), continuous[..., size:]
                parts.append(jnp.clip(x, *inner_limits(part, np.float32)) if clip else x)
            else:
                x, values = values[..., :size].reshape(shape), values[..., size:]
                parts.append((x + first_choice(part)).astype(example.dtype))
        return nest(self._space, parts)

    def flat(self, action: PyTree) -> jax.Array:
        """Invert `shaped`, for actions with any leading axes."""
        continuous, values = [], []
        for part, x in zip(self._parts, leaf_values(self._space, action), strict=True):
            shape = part.shape or ()
            leading = (*jnp.shape(x)[: jnp.ndim(x) - len(shape)], math.prod(shape))
            if is_continuous(part):
                continuous.append(jnp.reshape(x, leading))
            else:
                values.append(jnp.reshape(jnp.int32(x) - first_choice(part), leading))
        if values:
            continuous.append(
                encode(spaces.MultiDiscrete([*self.choices]), jnp.concatenate(values, -1))
            )
        return jnp.concatenate(continuous, -1)

    def from_replay(self, action: PyTree) -> jax.Array:
        """Return stored actions as flat vectors. Only those of one Box are stored that way."""
        return action if self.is_box else self.flat(action)

    def to_env(self, action: jax.Array) -> PyTree:
        return self.shaped(self.bounds.from_unit(action))

    def to_model(self, action: PyTree) -> jax.Array:
        return self.bounds.to_unit(self.flat(action))

    def legal(self, action: jax.Array, mask: jax.Array | None) -> jax.Array:
        """Give each discrete entry of vectors its highest legal value, or the first of equals."""
        continuous, scores = jnp.split(action, [self.continuous], -1)
        return jnp.concatenate([continuous, best_codes(scores, self.choices, mask)], -1)

    def recentered(self, drawn: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
        """Turn a vector that was drawn around an `old` one into a draw around a `new` one.

        The continuous entries are shifted. In each discrete one, the two choices change places.
        """
        shifted, codes = new + drawn - old, np.s_[self.continuous :]
        if not self.choices:
            return shifted
        change = (new - old)[codes]
        sign = by_entry(
            lambda x: x.sum(-1, keepdims=True) + 0 * x, change * drawn[codes], self.choices, 0
        )
        return shifted.at[codes].set(drawn[codes] - sign * change)

    def random(self, key: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Draw a model's vector, uniformly among those that the `mask` allows."""
        unit = Bounds(jnp.zeros(self.size), jnp.ones(self.size))
        return uniform_action(key, unit, self.choices, mask)

    def explore(
        self,
        key: jax.Array,
        action: jax.Array,
        *,
        noise: float,
        epsilon: float,
        mask: jax.Array | None = None,
    ) -> jax.Array:
        """Add Gaussian `noise` to a model's vector, and choose at random with chance `epsilon`."""
        continuous, codes = jnp.split(action, [self.continuous])
        continuous = jnp.clip(continuous + noise * jax.random.normal(key, continuous.shape), -1, 1)
        if self.choices:
            coin_key, choice_key = jax.random.split(key)
            drawn = self.random(choice_key, mask)[self.continuous :]
            codes = jnp.where(jax.random.bernoulli(coin_key, epsilon), drawn, codes)
        return jnp.concatenate([continuous, codes])


def uniform_action(
    key: jax.Array, bounds: Bounds, choices: Sequence[int], mask: jax.Array | None
) -> jax.Array:
    """Draw a vector within the `bounds`, which ends in one-hot codes that the `mask` allows."""
    if not choices:
        return bounds.sample(key)
    box_key, choice_key = jax.random.split(key)
    uniform = mixed_policy(None, jnp.zeros(sum(choices)), choices, mask)
    codes, _ = uniform.sample_and_log_prob(seed=choice_key)
    return bounds.sample(box_key).at[-len(codes) :].set(codes)
