"""PlaNet's networks and objectives, wired to an observation space."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier.agents._experience import Experience
from jaxrl_hier.agents._planet_config import HEADS, HeadConfig, PlaNetConfig
from jaxrl_hier.agents._terms import OBJECTIVES, active
from jaxrl_hier.core import Metrics, PyTree, resolve, zeros
from jaxrl_hier.core._images import frames_shape, is_image, require_channels_last
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.core._trees import batched_zeros, index
from jaxrl_hier.networks import Head, ImageDecoder, ImageEncoder, VectorEncoder
from jaxrl_hier.networks._images import SIDES, DenseImageDecoder, DenseImageEncoder
from jaxrl_hier.networks._precision import computing_in
from jaxrl_hier.world_model import (
    RSSM,
    Batch,
    Filtered,
    LatentStep,
    Likelihood,
    MeanMatching,
    Value,
    bootstrap_loss,
    filter_states,
    total_loss,
)


class ModelParams(NamedTuple):
    encoders: dict[str, PyTree]
    dynamics: PyTree
    """`[members, ...]`."""
    terms: dict[str, PyTree]
    """Those of each head and objective."""


class WorldModel:
    """An encoder for each part of the observation, the dynamics, the heads and the objectives."""

    def __init__(self, data: Experience, config: PlaNetConfig, *, discrete: bool) -> None:
        self._config, self._discrete, model = config, discrete, config.model
        space, row = data.space, data.blank_row
        self.rssm = RSSM(
            model.stochastic,
            model.belief,
            model.hidden,
            model.dynamics,
            model.min_std,
            model.activation,
        )
        self._narrowed = functools.partial(computing_in, model.compute)
        parts = jax.eval_shape(data.parts, zeros(space))
        inputs = {name: np.zeros(part.shape, np.float32) for name, part in parts.items()}
        self._example = row, inputs
        self._encoders: dict[str, Any] = {}
        self.heads: dict[str, Likelihood] = {}
        """They include one for each part of the observation, under its name."""
        self._scales: dict[str, float] = {}

        for part in leaf_spaces(space):
            require_channels_last(part)
        if "vector" in inputs:
            self._encoders["vector"] = VectorEncoder(
                model.vector_hidden, model.embedding, model.activation
            )
            self._add_head("vector", lambda batch: batch.inputs["vector"])
        names = (f"image_{i}".removesuffix("_1") for i in range(1, len(inputs) + 1))
        for name, image in zip(names, filter(is_image, leaf_spaces(space)), strict=False):
            self._add_image(name, inputs[name].shape, frames_shape(image)[-1])
        self._add_head("reward", lambda batch: batch.reward, skip_first=True)
        self._add_head("continues", lambda batch: batch.continues, skip_first=True)
        require(
            not config.augment or set(inputs) != {"vector"},
            "augment moves images, but the observation has none.",
        )
        self._add_own_heads(tuple(row.signals))

        self._terms: dict[str, Any] = dict(self.heads)
        if config.heads["value"].scale:
            self._add_head("value", lambda batch: batch.reward)
            discount = config.planner.discount
            self._terms["value"] = Value(likelihood=self.heads["value"], discount=discount)
        for name, scale in active(config.objectives).items():
            swap = name == "divergence" and model.dynamics == "deterministic"
            own = config.objectives[name]
            self._terms[name] = MeanMatching() if swap else OBJECTIVES.make(name, own)
            self._scales[name] = scale

    def init(self, key: jax.Array) -> ModelParams:
        batch = self._blank(self._config.chunk_length, self._config.batch_size)
        encoder_key, dynamics_key, term_key, filter_key = jax.random.split(key, 4)
        encoders = {
            name: encoder.init(key_for(encoder_key, name), batch.inputs[name])
            for name, encoder in self._encoders.items()
        }
        embeddings = self.embed(ModelParams(encoders, (), {}), batch.inputs)
        members = jax.vmap(lambda key: self.rssm.init(key, batch.action, embeddings))
        keys = jax.random.split(dynamics_key, self._config.model.members)
        params = ModelParams(encoders, members(keys), {})
        filtered = self.filter(params, filter_key, batch)
        for name, term in self._terms.items():
            has_init = hasattr(term, "init")
            params.terms[name] = term.init(key_for(term_key, name), filtered) if has_init else ()
        return params

    def optimizer_groups(self) -> ModelParams:
        """Label the parameters. A head that trains only itself is clipped apart from the model."""
        alone = {name for name, head in self.heads.items() if head.stop_gradient}
        terms = {name: f"head {name}" if name in alone else "model" for name in self._terms}
        return ModelParams("model", "model", terms)  # type: ignore[arg-type]

    def embed(self, params: ModelParams, inputs: dict[str, jax.Array]) -> jax.Array:
        parts = [
            self._narrowed(encoder).apply(params.encoders[name], inputs[name])
            for name, encoder in self._encoders.items()
        ]
        return jnp.concatenate(parts, -1)

    def steps(self, params: ModelParams) -> tuple[LatentStep, LatentStep]:
        """Return the transition and the correction of states `[members]`, which share an input."""

        def step(method: str, state: PyTree, shared: jax.Array, noise: jax.Array) -> PyTree:
            apply = functools.partial(self._narrowed(self.rssm).apply, method=method)
            if len(noise) == 1:  # batched products of one member are slower than plain ones
                return apply(index(params.dynamics, 0), state, shared[None], noise)
            return jax.vmap(apply, (0, 0, None, 0))(params.dynamics, state, shared, noise)

        return functools.partial(step, "transition"), functools.partial(step, "correct")

    def trains(self, head: str) -> bool:
        """Tell whether some term may train a head. The settings make sure of the reward's."""
        has_users = any(name not in OBJECTIVES.built_in for name in active(self._config.objectives))
        return bool(self._scales[head]) or head == "reward" or has_users

    def predict(self, params: ModelParams, name: str, features: jax.Array) -> jax.Array:
        return self.heads[name].predict(params.terms[name], features)

    def filter(self, params: ModelParams, key: jax.Array, batch: Batch) -> Filtered:
        """Run the first member over a batch."""
        embeddings = self.embed(params, batch.inputs)
        return self._filter(params, index(params.dynamics, 0), key, batch, embeddings)

    def loss(self, params: ModelParams, batch: Batch, key: jax.Array) -> tuple[jax.Array, Metrics]:
        def member_loss(
            member: PyTree, batch: Batch, embeddings: jax.Array, key: jax.Array
        ) -> tuple[jax.Array, Metrics]:
            filter_key, loss_key = jax.random.split(key)
            filtered = self._filter(params, member, filter_key, batch, embeddings)
            return total_loss(params.terms, filtered, loss_key, self._terms, self._scales)

        embeddings, views = self.embed(params, batch.inputs), self._config._views
        if self._config.model.members == 1:
            return member_loss(index(params.dynamics, 0), batch, embeddings, key)
        return bootstrap_loss(key, member_loss, params.dynamics, batch, embeddings, views=views)

    def _filter(
        self,
        params: ModelParams,
        member: PyTree,
        key: jax.Array,
        batch: Batch,
        embeddings: jax.Array,
    ) -> Filtered:
        apply = functools.partial(self._narrowed(self.rssm).apply, member)
        transition, correct = (
            functools.partial(apply, method=x) for x in ("transition", "correct")
        )
        start = self.rssm.start(batch.mask.shape[1:])
        priors, posteriors = filter_states(
            key, transition, correct, start, batch.action, embeddings
        )
        heads = {name: functools.partial(self.predict, params, name) for name in self.heads}
        return Filtered(batch, embeddings, priors, posteriors, transition, heads, self._discrete)

    def _blank(self, length: int, count: int) -> Batch:
        row, inputs, no = batched_zeros((*self._example, False), length, count)
        return Batch(
            row.obs, inputs, row.action, row.reward, row.continues, no, no, signals=row.signals
        )

    def _add_own_heads(self, signals: tuple[str, ...]) -> None:
        config = self._config
        for name in signals:
            taken = name in HEADS or name in config.objectives
            require(
                not taken,
                f"env.signals cannot name {name}, as a head or an objective has that name.",
            )
            self._add_head(name, lambda batch, name=name: batch.signals[name], skip_first=True)  # type: ignore[misc]
        known = [*HEADS, *signals]
        for name, head in config.heads.items():
            require(
                name in known or head.target,
                f"There is no head {name}.{suggestion(name, known)} A new one needs a target, or "
                "its name in env.signals.",
            )
            if head.target:
                self._add_head(name, resolve(head.target))
        for name in config.gradient_heads:
            exists = name in known or name in config.heads
            require(exists, f"gradient_heads names {name}, but there is no such head.")

    def _add_image(self, name: str, shape: tuple[int, ...], frame_channels: int) -> None:
        model, (height, width, channels) = self._config.model, shape
        newest = model.frame_channels or frame_channels
        require(
            channels % newest == 0,
            f"frame_channels is {newest}, which does not divide the image's {channels}.",
        )
        if hidden := model.image_hidden:
            self._encoders[name] = DenseImageEncoder(hidden, model.embedding, model.activation)
            decoder: nn.Module = DenseImageDecoder(
                hidden, (height, width, newest), model.activation
            )
        else:
            require(
                height == width and height in SIDES,
                f"The image side must be one of {SIDES}, but an observation is {height} by "
                f"{width}. Resize it with --env.pixels 64.",
            )
            self._encoders[name] = ImageEncoder(model.embedding, model.width)
            decoder = ImageDecoder(height, newest, model.width)
        if self._config.heads["image"].scale:
            self._add_head(name, lambda batch: batch.inputs[name][..., -newest:], decoder)

    def _add_head(
        self,
        name: str,
        target: Callable[[Batch], jax.Array],
        decoder: nn.Module | None = None,
        *,
        skip_first: bool = False,
    ) -> None:
        setting = "image" if decoder else name
        own, activation = (
            self._config.heads.get(setting, HeadConfig()),
            self._config.model.activation,
        )
        augment = self._config.augment
        try:
            shape = jax.eval_shape(lambda: target(self._blank(2, 3))).shape
        except Exception as error:  # users' code may raise anything
            raise UsageError(f"heads.{name}.target fails on a batch: {error!r}") from error
        require(shape[:2] == (2, 3), f"heads.{name}.target must give [T, B, ...], not {shape}.")
        self._scales[name] = own.scale
        head = Head(
            shape[2:], own.hidden, own.output, own.std, own.bounds, activation, body=decoder
        )
        self.heads[name] = Likelihood(
            head=self._narrowed(head),
            target=target,
            skip_first=skip_first,
            stop_gradient=setting not in self._config.gradient_heads,
            frozen=own.frozen,
            center_offset=augment.pad if decoder and augment and augment.per_frame else None,
        )
