"""What the bonuses that train networks on normalised observations share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium import Space

from jaxrl_hier.core import Metrics, PyTree, make_optimizer, zeros
from jaxrl_hier.core._batches import for_device
from jaxrl_hier.core._descent import fit_epochs
from jaxrl_hier.core._observations import Moments, Normalizer
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values
from jaxrl_hier.core._trees import batched_zeros
from jaxrl_hier.curiosity._config import CuriosityConfig
from jaxrl_hier.curiosity._features import Normalized

DEFAULTS = CuriosityConfig()


class CuriosityState(NamedTuple):
    """The networks of a learned bonus, the observations' moments, and the optimiser's state."""

    params: dict[str, PyTree]
    """These are the parameters of each network. `Curiosity` has those of the "features", and a
    list with those of each "forward" model."""
    moments: Moments
    optimizer: optax.OptState


class LearnedBonus:
    """Normalises observations, flattens leading axes, and descends a loss."""

    def __init__(self, observation_space: Space, action_space: Space, config: CuriosityConfig):
        self.config, self._spaces = config, (observation_space, action_space, observation_space)
        self._normalizer = Normalizer(observation_space)
        self._optimizer = make_optimizer(
            config.optimizer, config.lr, max_norm=config.max_gradient_norm, flatten=True
        )

    def observe(self, state: CuriosityState, obs: PyTree) -> CuriosityState:
        """Update the normalisation, until it has seen `moment_steps`. `update` does this too."""
        (obs,), _ = self._rows(obs)
        unfinished = next(iter(state.moments.values())).count < self.config.moment_steps
        moments = jax.lax.cond(
            unfinished,
            lambda: self._normalizer.update_in_pieces(state.moments, obs),
            lambda: state.moments,
        )
        return state._replace(moments=moments)

    def _freeze(self, *, fixed: tuple[str, ...], learned: tuple[str, ...]) -> None:
        """Give each learned network an optimiser of its own, and the fixed ones none."""
        each = dict.fromkeys(fixed, optax.set_to_zero()) | dict.fromkeys(learned, self._optimizer)
        self._optimizer = optax.partition(each, {name: name for name in each})

    def _fit(
        self,
        state: CuriosityState,
        loss: Callable[[PyTree, jax.Array, PyTree], tuple[jax.Array, Metrics]],
        rows: PyTree,
        key: jax.Array,
    ) -> tuple[CuriosityState, Metrics]:
        params, optimizer, metrics = fit_epochs(
            loss,
            state.params,
            state.optimizer,
            self._optimizer,
            key,
            rows,
            epochs=self.config.epochs,
            batch_size=self.config.batch_size,
            chunk_size=for_device(self.config.chunk_size),
        )
        return CuriosityState(params, state.moments, optimizer), metrics

    def _example_rows(self) -> PyTree:
        return batched_zeros(tuple(map(zeros, self._spaces)), 1)

    def _rows(self, *members: PyTree) -> tuple[PyTree, tuple[int, ...]]:
        """Flatten the leading axes to `[N, ...]`, and return them too. Observations come first."""
        space, x = leaf_spaces(self._spaces[0])[0], leaf_values(self._spaces[0], members[0])[0]
        leading = jnp.shape(x)[: jnp.ndim(x) - len(space.shape or ())]
        return jax.tree.map(
            lambda x: jnp.reshape(x, (-1, *jnp.shape(x)[len(leading) :])), members
        ), leading

    def _normalized(self, moments: Moments, rows: PyTree) -> Normalized:
        obs, action, next_obs = rows
        levels = {k: 1 / self._normalizer.image_std(x) for k, x in moments.items() if k != "vector"}
        return Normalized(
            self._normalizer(moments, obs), action, self._normalizer(moments, next_obs), levels
        )
