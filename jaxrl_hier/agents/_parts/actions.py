"""An environment's actions as the flat vectors that models and planners work with."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import Bounds, encode
from jaxrl_hier.core._spaces import inner_limits
from jaxrl_hier.distributions import Simplex


def is_finite_box(space: Space) -> bool:
    if not isinstance(space, spaces.Box) or isinstance(space, Simplex):
        return False
    return space.is_bounded() and space.dtype.kind == "f"


class BoxActions:
    """A finite Box. A model sees an action as `[size]` within ±1."""

    def __init__(self, box: Any) -> None:
        low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
        self.bounds = Bounds(jnp.float32((high + low) / 2), jnp.float32((high - low) / 2))
        self.size, self._shape, self._limits = low.size, box.shape, inner_limits(box, np.float32)
        self.domain: dict[str, Any] = {"low": -np.ones(self.size), "high": np.ones(self.size)}
        """These are keywords for `cem`."""

    def shaped(self, action: jax.Array, *, clip: bool = True) -> jax.Array:
        """Shape `[..., size]`, in the box's units. The clip removes rounding past a bound."""
        action = action.reshape(action.shape[:-1] + self._shape)
        return jnp.clip(action, *self._limits) if clip else action

    def to_env(self, action: jax.Array) -> jax.Array:
        return self.shaped(self.bounds.from_unit(action))

    def to_model(self, action: jax.Array) -> jax.Array:
        """Map the environment's actions, with any leading axes."""
        leading = action.shape[: action.ndim - len(self._shape)]
        return self.bounds.to_unit(action.reshape(*leading, self.size))

    def random(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (self.size,), minval=-1, maxval=1)

    def explore(self, key: jax.Array, action: jax.Array, noise: float) -> jax.Array:
        """Add Gaussian noise of that standard deviation."""
        return jnp.clip(action + noise * jax.random.normal(key, action.shape), -1, 1)


class DiscreteActions:
    """A Discrete space, with the methods of `BoxActions`. A model sees an action as one-hot."""

    def __init__(self, space: spaces.Discrete) -> None:
        self.size, self._space = int(space.n), space
        self.domain: dict[str, Any] = {"num_actions": self.size}

    def to_env(self, action: jax.Array) -> jax.Array:
        return action.argmax(-1) + int(self._space.start)

    def to_model(self, action: jax.Array) -> jax.Array:
        return encode(self._space, action)

    def random(self, key: jax.Array) -> jax.Array:
        return jax.nn.one_hot(jax.random.randint(key, (), 0, self.size), self.size)

    def explore(self, key: jax.Array, action: jax.Array, noise: float) -> jax.Array:
        """With that probability, choose at random."""
        coin_key, choice_key = jax.random.split(key)
        return jnp.where(jax.random.bernoulli(coin_key, noise), self.random(choice_key), action)


def plannable_actions(space: Space) -> BoxActions | DiscreteActions:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    require(
        is_finite_box(space),
        f"Planning needs Discrete actions or a finite Box, but the environment has {space}. "
        "Choose another environment, or wrap this one.",
    )
    return BoxActions(space)
