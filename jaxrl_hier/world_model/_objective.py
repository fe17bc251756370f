"""What an objective is given, what it provides, and how objectives add up."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require, suggestion
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._shapes import Shapes, as_mask
from jaxrl_hier.core._terms import add_terms
from jaxrl_hier.core._trees import zero_where
from jaxrl_hier.distributions._codes import best_codes
from jaxrl_hier.world_model._latent import Latent, LatentStep, check_states


class Batch(NamedTuple):
    """Chunks of episodes, `[T, B, ...]`. A step is an observation and the action before it."""

    obs: PyTree
    """The observation as the environment gave it, except that images may be averaged down."""
    inputs: dict[str, jax.Array]
    """What the encoder reads: the preprocessed "image", the standardised "vector", or both."""
    action: jax.Array
    """Actions lie within ±1, or are one-hot."""
    reward: jax.Array
    continues: jax.Array
    """0 if the task ended here, else 1. A time limit does not end it."""
    mask: jax.Array
    """False or 0 for padding."""
    first: jax.Array
    """True for an episode's first observation, whose action and reward are 0."""
    reward_offset: jax.Array | float = 0.0
    """What was subtracted from the rewards to centre them. It matters where episodes can end."""
    signals: Mapping[str, jax.Array] | None = None
    """Numbers from the step's `info`, by name, standardised as rewards are."""
    offsets: jax.Array | None = None
    """`[T, B, 2]`: where augmentation has moved the images."""

    @property
    def stepped(self) -> jax.Array:
        """True for the time steps whose action and reward are real."""
        return as_mask(self.mask) & ~as_mask(self.first)


class Filtered(NamedTuple):
    """A batch and what the model made of it. Gradients flow back through all but the batch."""

    batch: Batch
    embeddings: jax.Array
    """`[T, B, E]`."""
    priors: Latent
    posteriors: Latent
    transition: LatentStep
    heads: Mapping[str, Callable[[jax.Array], jax.Array]] = MappingProxyType({})
    """Each head's point prediction, as a function of features."""
    discrete: bool | tuple[int, ...] = False
    """Actions are one-hot, or end in one-hot codes of these sizes."""

    def random_actions(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Draw uniform actions `[*shape, A]`, whatever any action mask allows."""
        draws = jax.random.uniform(key, (*shape, self.batch.action.shape[-1]), minval=-1, maxval=1)
        if not self.discrete:
            return draws
        sizes = self.discrete if isinstance(self.discrete, tuple) else draws.shape[-1:]
        return draws.at[..., -sum(sizes) :].set(best_codes(draws[..., -sum(sizes) :], sizes))

    def cleaned(self) -> "Filtered":
        """Put zeros in the padded actions, rewards, embeddings and states."""
        batch = self.batch._replace(mask=as_mask(self.batch.mask))
        parts = self.embeddings, self.priors, self.posteriors
        action, reward, *rest = zero_where(~batch.mask, (batch.action, batch.reward, *parts))
        batch = batch._replace(action=action, reward=reward)
        return self._replace(batch=batch, embeddings=rest[0], priors=rest[1], posteriors=rest[2])


class Objective(Protocol):
    """One term of a world model's loss. A dataclass's fields are its settings."""

    def init(self, key: jax.Array, filtered: Filtered) -> PyTree:
        """Return the objective's own parameters. Only the shapes in `filtered` mean anything."""
        return ()

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        """Return a scalar, averaged over the steps that are not padding, and scalar metrics."""


def checked_batch(batch: Batch, shapes: Shapes) -> Batch:
    """Check a batch's shapes, and return it with flags as its `mask` and `first`."""
    mask = shapes.mask("batch.mask", batch.mask, "T, B")
    first = shapes.mask("batch.first", batch.first, "T, B")
    shapes.check("batch.reward", batch.reward, "T, B")
    shapes.check("batch.continues", batch.continues, "T, B")
    shapes.check("batch.action", batch.action, "T, B, A")
    shapes.check_tree("batch.inputs", batch.inputs, "T, B, *")
    return batch._replace(mask=mask, first=first)


def masked_mean(x: jax.Array, mask: jax.Array) -> jax.Array:
    """Return the mean of `x` where the mask, of the same shape, is true. With none, it is 0."""
    shapes = Shapes()
    mask = shapes.mask("its mask", mask, "...")
    shapes.check("masked_mean's x", x, "...")
    return jnp.where(mask, x, 0).sum() / jnp.maximum(mask.sum(), 1)


def total_loss(
    params: Mapping[str, PyTree],
    filtered: Filtered,
    key: jax.Array,
    objectives: Mapping[str, Objective],
    scales: Mapping[str, float],
) -> tuple[jax.Array, Metrics]:
    """Return the sum of the objectives that `scales` names, each times its scale, and metrics.

    The arrays in `filtered` are `[T, B, ...]`, and the sum is a scalar. A term of scale 0 is not
    computed. The metrics hold each loss, unscaled, under its name, and its own metrics under
    `name/`.
    """
    for name in scales:
        require(name in objectives, f"There is no objective {name}.{suggestion(name, objectives)}")
    shapes = Shapes()
    filtered = filtered._replace(batch=checked_batch(filtered.batch, shapes))
    shapes.check_tree("embeddings", filtered.embeddings, "T, B, E")
    check_states(shapes, "posteriors", filtered.posteriors, "T, B")
    check_states(shapes, "priors", filtered.priors, "T, B")

    def loss_of(name: str) -> tuple[jax.Array, Metrics]:
        return objectives[name].loss(params.get(name, ()), filtered, key_for(key, name))

    return add_terms(jnp.zeros(()), scales, loss_of)
