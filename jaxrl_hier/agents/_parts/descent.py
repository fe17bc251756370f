"""The gradient steps that a model takes after each rollout."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import optax

from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.core import Metrics, OptimizerConfig, PyTree, gradient_step, make_optimizer
from jaxrl_hier.core._batches import scan_prefetched

Params = TypeVar("Params")
Carry = TypeVar("Carry")
Batch = TypeVar("Batch")


class Descent(NamedTuple):
    """An optimiser, and how many steps it takes after each rollout."""

    optimizer: optax.GradientTransformation
    num_updates: int

    @classmethod
    def of(
        cls,
        optimizer: OptimizerConfig,
        lr: float,
        per_step: float,
        pace: Pace,
        max_norm: float | None = None,
    ) -> Self:
        count = pace.count(per_step)
        return cls(
            make_optimizer(pace.in_gradient_steps(optimizer, count), lr, max_norm=max_norm), count
        )

    def run(
        self,
        loss_fn: Callable[[Params, Carry, Batch], tuple[jax.Array, Carry, Metrics]],
        params: Params,
        opt_state: optax.OptState,
        carry: Carry,
        draw: Callable[..., Batch],
        key: jax.Array,
        *,
        num_keys: int = 1,
        ahead: int = 1,
        follow: Callable[[Params, Carry], Carry] = lambda params, carry: carry,
    ) -> tuple[Params, optax.OptState, Carry, Metrics]:
        """Descend `loss_fn(params, carry, batch) -> (loss, carry, metrics)` on `draw(*keys)`.

        The `carry` is what changes without a gradient, such as statistics of the batches. It may
        also `follow` the parameters after each step. Up to `ahead` batches are drawn at once.
        """

        def step(state: PyTree, batch: Batch) -> tuple[PyTree, Metrics]:
            params, opt_state, carry = state

            def loss(params: Params) -> tuple[jax.Array, PyTree]:
                loss, carried, metrics = loss_fn(params, carry, batch)
                return loss, {"carry": carried, "metrics": metrics}

            params, opt_state, results = gradient_step(loss, params, opt_state, self.optimizer)
            carried: PyTree = results.pop("carry")
            metrics: PyTree = results.pop("metrics")
            return (params, opt_state, follow(params, carried)), metrics | results

        keys = jax.random.split(key, (self.num_updates, num_keys))
        state, metrics = scan_prefetched(step, (params, opt_state, carry), draw, keys, ahead)
        params, opt_state, carry = state
        return params, opt_state, carry, metrics
