"""A value head, which lets a planner see past its horizon. PlaNet as published has none."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes, as_mask
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.core._trees import zero_where
from jaxrl_hier.world_model._likelihood import Likelihood
from jaxrl_hier.world_model._objective import Filtered, Objective


def lambda_returns(
    rewards: jax.Array,
    continues: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    *,
    discount: float,
    lam: float,
) -> jax.Array:
    r"""Return the λ-returns `[T, ...]` of recorded steps. All arrays are `[T, ...]`.

    $$G_t = r_{t+1} + \gamma c_{t+1} \left( (1 - \lambda) V_{t+1} + \lambda G_{t+1} \right)$$

    Row $t$ holds a state's value, and the reward and `continues` $c$ of the step that led to it. At
    the last step before the padding or the end, $G_t = V_t$.
    """
    shapes = Shapes()
    for name, x in {"rewards": rewards, "continues": continues, "values": values}.items():
        shapes.check(name, x, "T, ...")
    mask = shapes.mask("mask", mask, "T, ...")

    def step(following: tuple[jax.Array, jax.Array], row: PyTree) -> tuple[PyTree, jax.Array]:
        (backup, exists), (reward, continues, value, real) = following, row
        target = jnp.where(exists, backup, value)
        return (reward + discount * continues * (value + lam * (target - value)), real), target

    end = jnp.zeros_like(values[0]), jnp.zeros_like(mask[0])
    return scan(step, end, (rewards, continues, values, mask), reverse=True)[1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Value(Objective):
    r"""Fits a head to the λ-returns of the recorded steps: the value of the behaviour policy.

    The head predicts $(1 - \gamma) V$ minus the batch's `reward_offset`, which is on the scale of
    one centred reward.
    """

    likelihood: Likelihood
    """This holds the head. Its own target is not used."""
    discount: float
    lam: float = 0.9

    def init(self, key: jax.Array, filtered: Filtered) -> PyTree:
        return self.likelihood.init(key, filtered)

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        batch = filtered.batch._replace(mask=as_mask(filtered.batch.mask))
        share = 1 - self.discount
        predicted = self.likelihood.predict(params, filtered.posteriors.features)
        shapes = Shapes()
        shapes.check("batch.reward", batch.reward, "T, B")
        shapes.check("The value head's prediction", predicted, "T, B")
        rewards = share * (batch.reward + batch.reward_offset)
        values = jax.lax.stop_gradient(predicted) + batch.reward_offset
        rewards, continues, values = zero_where(~batch.mask, (rewards, batch.continues, values))
        returns = lambda_returns(
            rewards, continues, values, batch.mask, discount=self.discount, lam=self.lam
        )
        followed = jnp.roll(batch.mask, -1, 0).at[-1].set(False)
        fitted = dataclasses.replace(
            self.likelihood, target=lambda _: returns - batch.reward_offset
        )
        return fitted.loss(params, filtered._replace(batch=batch._replace(mask=followed)), key)
