"""Latent states, and the two ways to unroll them: with observations and without."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp

from jaxrl_hier.core._shapes import Shapes, require_same_shapes
from jaxrl_hier.core._tracing import scan


class Latent(NamedTuple):
    """A Gaussian over the stochastic state and a draw from it, all `[..., S]`, and the belief."""

    mean: jax.Array
    std: jax.Array
    sample: jax.Array
    belief: jax.Array
    """`[..., D]`: the deterministic state. D may be 0."""

    @classmethod
    def zeros(cls, stochastic: int, belief: int, batch: tuple[int, ...] = ()) -> Self:
        """Return the state from which every chunk and episode starts."""
        return cls(*(jnp.zeros((*batch, size)) for size in (*[stochastic] * 3, belief)))

    @property
    def features(self) -> jax.Array:
        """What heads read: the sample, then the belief, `[..., S + D]`."""
        return jnp.concatenate([self.sample, self.belief], -1)


LatentStep: TypeAlias = Callable[[Latent, jax.Array, jax.Array], Latent]
"""A *transition* `(state, action, ε) -> prior`, or a *correction* `(prior, embedding, ε) ->
posterior`, over any leading axes. ε `[..., S]` is standard normal, and 0 asks for the mean."""


def check_states(shapes: Shapes, name: str, states: Latent, axes: str) -> None:
    """Check that states have these leading axes."""
    for field in ("mean", "std", "sample"):
        shapes.check_tree(f"{name}.{field}", getattr(states, field), f"{axes}, S")
    shapes.check_tree(f"{name}.belief", states.belief, f"{axes}, D")


def filter_states(
    key: jax.Array,
    transition: LatentStep,
    correct: LatentStep,
    start: Latent,
    actions: jax.Array,
    embeddings: jax.Array,
) -> tuple[Latent, Latent]:
    r"""Return priors and posteriors `[T, ...]`, carrying the posterior forward.

    $$p_t = \operatorname{transition}(q_{t-1}, a_t), \qquad q_t = \operatorname{correct}(p_t, e_t)$$

    `actions [T, ..., A]` are those that led to the observations behind `embeddings [T, ..., E]`,
    and `start` precedes the first step.
    """
    shapes = Shapes()
    shapes.check("actions", actions, "T, *")
    shapes.check("embeddings", embeddings, "T, *")

    def step(state: Latent, inputs: tuple[jax.Array, ...]) -> tuple[Latent, tuple[Latent, Latent]]:
        action, embedding, noise = inputs
        prior = transition(state, action, noise[0])
        posterior = correct(prior, embedding, noise[1])
        require_same_shapes("The transition's prior", prior, state)
        require_same_shapes("The correction's posterior", posterior, state)
        return posterior, (prior, posterior)

    noise = jax.random.normal(key, (len(actions), 2, *start.sample.shape))
    return scan(step, start, (actions, embeddings, noise))[1]


def imagine(
    key: jax.Array,
    transition: LatentStep,
    start: Latent,
    actions: jax.Array,
    *,
    sample: bool = True,
) -> Latent:
    """Return the prior after each of `actions [H, ..., A]`. Without `sample`, follow its mean."""

    def step(state: Latent, inputs: tuple[jax.Array, jax.Array]) -> tuple[Latent, Latent]:
        prior = transition(state, *inputs)
        require_same_shapes("The transition's prior", prior, state)
        return prior, prior

    shape = (len(actions), *start.sample.shape)
    noise = jax.random.normal(key, shape) if sample else jnp.zeros(shape)
    return scan(step, start, (actions, noise))[1]
