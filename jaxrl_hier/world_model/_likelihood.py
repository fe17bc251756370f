"""Objectives that fit a head to its target."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes, as_mask
from jaxrl_hier.core._trees import select, zero_where
from jaxrl_hier.networks import point_prediction
from jaxrl_hier.world_model._objective import Batch, Filtered, Objective, masked_mean


@dataclasses.dataclass(frozen=True, kw_only=True)
class Likelihood(Objective):
    r"""The negative log-likelihood of a head's target. Its parameters are the head's.

    $$-\mathbb{E} \left[ \log p(\text{target} \mid \text{posterior features}) \right]$$
    """

    head: Any
    """Like a `Head`, it has `init(key, features)` and `apply(params, features) -> distribution`."""
    target: Callable[[Batch], jax.Array]
    """This function maps a batch to the head's target, `[T, B, ...]`."""
    skip_first: bool = False
    """The target follows an action, like a reward, so an episode's first observation has none."""
    stop_gradient: bool = False
    """Train the head alone, and not the model under it."""
    frozen: bool = False
    """Train the model alone, and no layer of the head."""
    center_offset: int | None = None
    """If set, the head also reads the augmentation's offsets, and `predict` uses this offset."""

    def init(self, key: jax.Array, filtered: Filtered) -> PyTree:
        return self.head.init(key, self._inputs(filtered.posteriors.features))

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        batch = filtered.batch
        mask = batch.stepped if self.skip_first else as_mask(batch.mask)
        features = zero_where(~mask, filtered.posteriors.features)
        offsets = zero_where(~mask, batch.offsets)
        distribution = self._distribution(params, self._inputs(features, offsets))
        point = jax.lax.stop_gradient(point_prediction(distribution))
        target, shapes = self.target(batch), Shapes()
        shapes.check("batch.mask", mask, "T, B")
        shapes.check("the head's prediction", point, "T, B, ...")
        shapes.check("The head's target", target, "T, B, ...")
        target = select(mask, target, point)
        log_prob = distribution.log_prob(target)
        shapes.check("The head's log-probability", log_prob, "T, B")
        error = ((point - target) ** 2).reshape(*mask.shape, -1).mean(-1)
        return -masked_mean(log_prob, mask), {"mse": masked_mean(error, mask)}

    def predict(self, params: PyTree, features: jax.Array) -> jax.Array:
        """Return the head's point prediction for `features [..., F]`."""
        return point_prediction(self._distribution(params, self._inputs(features)))

    def _inputs(self, features: jax.Array, offsets: jax.Array | None = None) -> jax.Array:
        if self.center_offset is None:
            return features
        at = self.center_offset if offsets is None else offsets
        return jnp.concatenate([features, jnp.broadcast_to(at, (*features.shape[:-1], 2))], -1)

    def _distribution(self, params: PyTree, features: jax.Array) -> Any:
        stop = jax.lax.stop_gradient
        return self.head.apply(
            stop(params) if self.frozen else params,
            stop(features) if self.stop_gradient else features,
        )


@dataclasses.dataclass(frozen=True)
class L2(Objective):
    """The mean squared error of the predicted reward. It can train a deterministic reward head."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        batch, predicted = filtered.batch, filtered.heads["reward"](filtered.posteriors.features)
        shapes = Shapes()
        shapes.check("batch.reward", batch.reward, "T, B")
        shapes.check("The reward head's prediction", predicted, "T, B")
        error = zero_where(~batch.stepped, predicted - batch.reward)
        return masked_mean(error**2, batch.stepped), {}
