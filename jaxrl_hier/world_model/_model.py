"""A whole world model, and its loss (Hafner et al. 2019, arXiv:1811.04551)."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier.core import Metrics, PyTree, index, key_for
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.world_model._ensemble import bootstrap_loss
from jaxrl_hier.world_model._latent import Latent, LatentStep, filter_states
from jaxrl_hier.world_model._likelihood import Likelihood
from jaxrl_hier.world_model._objective import Batch, Filtered, Objective, checked_batch, total_loss


class WorldModelParams(NamedTuple):
    """The parameters of a `WorldModel`."""

    encoders: dict[str, PyTree]
    dynamics: PyTree
    """`[members, ...]`."""
    terms: dict[str, PyTree]
    """The parameters of each head and objective, by name."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorldModel:
    """The networks of a world model, and the terms of its loss. It holds no parameters."""

    encoders: Mapping[str, Any]
    """Each module embeds the entry of `Batch.inputs` that has its name, or else all of them."""
    dynamics: Any
    """This module has the methods of an `RSSM`."""
    terms: Mapping[str, Objective]
    """The loss is made of these terms: the heads' likelihoods, the KL term and any others."""
    scales: Mapping[str, float]
    """Each term has this weight in the loss."""
    heads: Mapping[str, Likelihood]
    """These predict from a state. Each shares the parameters of the term of the same name."""
    members: int = 1
    """The dynamics are a bootstrap ensemble of this size."""
    discrete: bool | tuple[int, ...] = False
    """Actions are one-hot, or end in one-hot codes of these sizes."""

    def init(self, key: jax.Array, batch: Batch) -> WorldModelParams:
        """Return new parameters. Only the shapes of the batch matter."""
        encoder_key, dynamics_key, term_key, filter_key = jax.random.split(key, 4)
        encoders = {
            name: encoder.init(key_for(encoder_key, name), batch.inputs.get(name, batch.inputs))
            for name, encoder in self.encoders.items()
        }
        embeddings = self.embed(WorldModelParams(encoders, (), {}), batch.inputs)
        init_members = jax.vmap(lambda key: self.dynamics.init(key, batch.action, embeddings))
        dynamics = init_members(jax.random.split(dynamics_key, self.members))
        params = WorldModelParams(encoders, dynamics, {})
        filtered = self.filter(params, index(dynamics, 0), batch, embeddings, filter_key)
        for name, term in self.terms.items():
            has_init = hasattr(term, "init")
            params.terms[name] = term.init(key_for(term_key, name), filtered) if has_init else ()
        return params

    def start(self, batch: tuple[int, ...] = ()) -> Latent:
        """Return the state before an episode's first observation."""
        return self.dynamics.start(batch)

    def embed(self, params: WorldModelParams, inputs: Mapping[str, jax.Array]) -> jax.Array:
        """Return the joined embeddings `[..., E]` of an observation's parts."""
        parts = [
            x.apply(params.encoders[name], inputs.get(name, inputs))
            for name, x in self.encoders.items()
        ]
        return jnp.concatenate(parts, -1)

    def filter(
        self,
        params: WorldModelParams,
        member: PyTree,
        batch: Batch,
        embeddings: jax.Array,
        key: jax.Array,
    ) -> Filtered:
        """Run the dynamics with the parameters of one `member` over a batch."""
        transition, correct = self.steps(member)
        start = self.start(batch.mask.shape[1:])
        priors, posteriors = filter_states(
            key, transition, correct, start, batch.action, embeddings
        )
        heads = {name: functools.partial(self.predict, params, name) for name in self.heads}
        return Filtered(batch, embeddings, priors, posteriors, transition, heads, self.discrete)

    def steps(self, member: PyTree, *, sample: bool = True) -> tuple[LatentStep, LatentStep]:
        """Return one member's transition and correction. Without `sample`, they follow means."""

        def step(method: str, state: Latent, x: jax.Array, noise: jax.Array) -> Latent:
            noise = noise if sample else jnp.zeros_like(noise)
            return self.dynamics.apply(member, state, x, noise, method=method)

        return functools.partial(step, "transition"), functools.partial(step, "correct")

    def ensemble_steps(self, params: WorldModelParams) -> tuple[LatentStep, LatentStep]:
        """Return the transition and the correction of states `[members]`, which share an input."""

        def step(method: str, state: Latent, shared: jax.Array, noise: jax.Array) -> Latent:
            apply = functools.partial(self.dynamics.apply, method=method)
            if self.members == 1:  # Batched products of one member are slower than plain ones.
                return apply(index(params.dynamics, 0), state, shared[None], noise)
            return jax.vmap(apply, (0, 0, None, 0))(params.dynamics, state, shared, noise)

        return functools.partial(step, "transition"), functools.partial(step, "correct")

    def predict(self, params: WorldModelParams, name: str, features: jax.Array) -> jax.Array:
        """Return one head's point prediction for `features [..., F]`."""
        return self.heads[name].predict(params.terms[name], features)


def world_model_loss(
    params: WorldModelParams, batch: Batch, key: jax.Array, model: WorldModel, *, views: int = 1
) -> tuple[jax.Array, Metrics]:
    r"""Return the weighted sum of a model's terms for a `batch [T, B]`, and each term by name.

    With a `Likelihood` for the observation and the reward, and `Divergence`, this is the negative
    of PlaNet's bound (Hafner et al. 2019, arXiv:1811.04551, equation 3):

    $$
    \mathbb{E}_t \left[ -\log p(o_t \mid h_t, s_t) - \log p(r_t \mid h_t, s_t) +
    \operatorname{KL}(q(s_t \mid h_t, o_t) \| p(s_t \mid h_t)) \right]
    $$

    An ensemble averages it over members, by `bootstrap_loss`, which explains `views`.
    """
    shapes = Shapes()
    batch = checked_batch(batch, shapes)

    def member_loss(
        member: PyTree, batch: Batch, embeddings: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        filter_key, loss_key = jax.random.split(key)
        filtered = model.filter(params, member, batch, embeddings, filter_key)
        return total_loss(params.terms, filtered, loss_key, model.terms, model.scales)

    embeddings = model.embed(params, batch.inputs)
    shapes.check("The encoders' output", embeddings, "T, B, E")
    if model.members == 1:
        return member_loss(index(params.dynamics, 0), batch, embeddings, key)
    return bootstrap_loss(key, member_loss, params.dynamics, batch, embeddings, views=views)
