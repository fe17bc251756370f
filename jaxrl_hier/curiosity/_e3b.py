"""Exploration via elliptical episodic bonuses (Henaff et al. 2022, arXiv:2210.05805)."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
from gymnasium import Space

from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.curiosity._config import CuriosityConfig
from jaxrl_hier.curiosity._features import Features
from jaxrl_hier.curiosity._learned import DEFAULTS, CuriosityState, LearnedBonus


def e3b_step(precision: jax.Array, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    r"""Return the next `precision [D, D]`, and the scalar bonus of `features [D]`.

    $$b = e^\top M e, \qquad M' = M - \frac{(M e)(M e)^\top}{1 + b}$$

    The precision $M$ is the inverse of $\lambda I + \sum e e^\top$ over the episode's features $e$
    so far, so it starts at $I / \lambda$. The update is the Sherman-Morrison formula. This is
    algorithm 1 of Henaff et al. 2022 (arXiv:2210.05805).
    """
    chex.assert_shape(precision, features.shape * 2)
    direction = (precision * features).sum(-1)  # A product of matrices may round too coarsely.
    bonus = jnp.maximum((features * direction).sum(), 0)
    return precision - jnp.outer(direction, direction) / (1 + bonus), bonus


class E3B(LearnedBonus):
    """An episodic `Bonus` for features unlike those of the episode so far, by `e3b_step`.

    The features learn only to tell which action led from one observation to the next, so they
    come to ignore what the agent cannot affect. The lifelong `reward` is 1.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, config: CuriosityConfig = DEFAULTS
    ) -> None:
        super().__init__(observation_space, action_space, config)
        sizes = {name: getattr(config, name) for name in ("size", "hidden_size", "width")}
        own = dataclasses.replace(DEFAULTS, features="inverse", layer_norm=True, **sizes)
        self._features = Features(own, action_space)

    def init(self, key: jax.Array) -> CuriosityState:
        moments = self._normalizer.init()
        rows = self._normalized(moments, self._example_rows())
        params = {"features": self._features.init(key, rows, key)}
        return CuriosityState(params, moments, self._optimizer.init(params))

    def features(self, state: CuriosityState, obs: PyTree) -> jax.Array:
        """Return the features `[..., size]` of observations. Each has a length of 1."""
        (obs,), leading = self._rows(obs)
        action = self._example_rows()[1]
        rows = self._normalized(state.moments, (obs, action, obs))
        outputs: PyTree = self._features.apply(state.params["features"], rows, jax.random.key(0))
        return outputs[0].reshape(*leading, -1) / self.config.size**0.5

    def reward(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        return jnp.ones(self._rows(obs)[1])

    def begin(self, state: CuriosityState, obs: PyTree) -> jax.Array:
        return e3b_step(jnp.eye(self.config.size) / self.config.ridge, self.features(state, obs))[0]

    def visit(
        self,
        state: CuriosityState,
        memory: jax.Array,
        obs: PyTree,
        action: PyTree,
        next_obs: PyTree,
    ) -> tuple[jax.Array, jax.Array]:
        return e3b_step(memory, self.features(state, next_obs))

    def update(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree, key: jax.Array
    ) -> tuple[CuriosityState, Metrics]:
        """Take `epochs` passes over transitions, on their actions' negative log-likelihood."""
        state = self.observe(state, obs)

        def loss(params: PyTree, key: jax.Array, rows: PyTree) -> tuple[jax.Array, Metrics]:
            normalized = self._normalized(state.moments, rows)
            outputs: PyTree = self._features.apply(params["features"], normalized, key)
            return outputs[2].mean(), {"feature_loss": outputs[2].mean()}

        return self._fit(state, loss, self._rows(obs, action, next_obs)[0], key)
