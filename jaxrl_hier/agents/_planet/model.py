"""PlaNet's `WorldModel`, built from its settings and the observation space."""

from collections.abc import Collection
from typing import Any, get_args

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.descent import Descent
from jaxrl_hier.agents._parts.networks import (
    Shapes,
    checked_init,
    example_parts,
    make_module,
    own_network,
    require_runs,
)
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._planet.config import PlaNetConfig, WorldModelConfig
from jaxrl_hier.agents._planet.heads import build_heads, head_config
from jaxrl_hier.agents._planet.objectives import OBJECTIVES, active
from jaxrl_hier.agents._planet.preprocessing import SequencePreprocessor
from jaxrl_hier.core import OptimizerConfig, batched_zeros, make_optimizer
from jaxrl_hier.networks import VectorEncoder
from jaxrl_hier.networks._image_layers import IMAGE_LAYERS
from jaxrl_hier.networks._images import SIDES, DenseImageEncoder
from jaxrl_hier.networks._precision import computing_in
from jaxrl_hier.world_model import RSSM, Latent, MeanMatching, Value, WorldModel, WorldModelParams
from jaxrl_hier.world_model._rssm import DynamicsKind


def build_world_model(
    config: PlaNetConfig, preprocessor: SequencePreprocessor, choices: tuple[int, ...]
) -> WorldModel:
    """Return a model whose loss is the heads' likelihoods, followed by `config.objectives`."""
    model, shapes = config.model, preprocessor.normalizer.shapes
    if model.encoder:
        encoder, size = own_network(
            "model.encoder", model.encoder, {"parts": example_parts(shapes)}
        )
        encoders = {"own": encoder}
    else:
        names = sorted(shapes, key=lambda name: (name != "vector", len(name), name))
        encoders = {name: _encoder(model, shapes[name]) for name in names}
        size = len(names) * model.embedding
    rssm = _dynamics(model, preprocessor.example_row.action, jnp.zeros(size))

    heads = build_heads(config, preprocessor)
    head_scales = {name: head_config(config, name, shapes).scale for name in heads}
    likelihoods: dict[str, Any] = dict(heads)
    if "value" in heads:
        likelihoods["value"] = Value(likelihood=heads["value"], discount=config.discount)

    scales = active(config.objectives)
    objectives = {name: OBJECTIVES.make(name, config.objectives[name]) for name in scales}
    if "divergence" in objectives and model.dynamics == "deterministic":
        objectives["divergence"] = MeanMatching()

    return WorldModel(
        encoders={name: computing_in(model.compute, x) for name, x in encoders.items()},
        dynamics=computing_in(model.compute, rssm),
        terms=likelihoods | objectives,
        scales=head_scales | scales,
        heads=heads,
        members=model.members,
        discrete=choices,
    )


def build_descent(
    config: PlaNetConfig, model: WorldModel, pace: Pace, num_updates: int, frozen: Collection[str]
) -> Descent:
    """Return the model's training. A head that trains only itself is clipped apart from it."""
    optimizer = make_optimizer(
        pace.in_gradient_steps(config.optimizer, num_updates),
        config.lr,
        adam_epsilon=config.adam_epsilon,
        max_norm=config.max_gradient_norm,
        flatten=True,
    )

    def label(part: str, group: str = "model") -> Any:
        return "frozen" if {part, "world_model"}.intersection(frozen) else group

    alone = {name: f"head {name}" for name, head in model.heads.items() if head.stop_gradient}
    terms = {name: label("heads", alone.get(name, "model")) for name in model.terms}
    if config.optimizer != OptimizerConfig():  # It may move parameters that have no gradient.
        terms |= {name: "frozen" for name, head in model.heads.items() if head.frozen}
    labels = WorldModelParams(label("encoder"), label("dynamics"), terms)
    groups = {
        x: optax.set_to_zero() if x == "frozen" else optimizer for x in jax.tree.leaves(labels)
    }
    return Descent(optax.partition(groups, labels), num_updates)


def is_trained(config: PlaNetConfig, model: WorldModel, head: str) -> bool:
    """Tell whether some term may train a head. The settings make sure of the reward's."""
    has_own_objective = any(name not in OBJECTIVES.built_in for name in active(config.objectives))
    return bool(model.scales[head]) or head == "reward" or has_own_objective


def unused_by_model(config: PlaNetConfig, shapes: Shapes) -> Unused:
    """Return the settings of the model and its heads that have no effect on these observations."""
    model, has_vector = config.model, "vector" in shapes
    has_images, is_built_in = shapes.keys() - {"vector"}, model.dynamics in get_args(DynamicsKind)
    is_coded = has_images and (config.heads["image"].scale or not model.encoder)
    of_heads = {
        **unused("vector", unless=has_vector, needs="a vector in the observation"),
        **unused("image", unless=has_images, needs="an image"),
        **unused("image.hidden", unless=False, needs="a perceptron. Set model.image_hidden"),
        **unused("image.activation", unless=model.image_hidden, needs="model.image_hidden"),
    }
    for name, head in config.heads.items():
        has_bounds = head.output in ("truncated_gaussian", "squashed_gaussian")
        of_heads |= unused(f"{name}.bounds", unless=has_bounds, needs="a bounded output")
    of_model = {
        **unused("image_side", "frame_channels", unless=has_images, needs="an image"),
        **unused("image_hidden", unless=is_coded, needs="an image"),
        **unused(
            "image_layers",
            "width",
            unless=is_coded and not model.image_hidden,
            needs="convolutions on an image",
        ),
        **unused(
            "bits",
            unless=has_images and not config.normalize,
            needs="an image that is not normalised",
        ),
        **unused("embedding", unless=not model.encoder, needs="the built-in encoder"),
        **unused(
            "vector_hidden",
            unless=has_vector and not model.encoder,
            needs="a vector for the built-in encoder",
        ),
        **unused("hidden", "min_std", unless=is_built_in, needs="built-in dynamics"),
    }
    is_adam = not getattr(config.optimizer, "id", True)
    of_optimizer = unused("adam_epsilon", unless=is_adam, needs="Adam")
    return within("heads", of_heads) | within("model", of_model) | of_optimizer


def _encoder(model: WorldModelConfig, shape: tuple[int, ...]) -> Any:
    if len(shape) == 1:
        return VectorEncoder(
            model.vector_hidden, model.embedding, model.activation, model.layer_norm
        )
    if model.image_hidden:
        return DenseImageEncoder(model.image_hidden, model.embedding, model.activation)
    height, width, _ = shape
    require(
        model.image_layers != "standard" or (height == width and height in SIDES),
        f"The image side must be one of {SIDES}, but an observation is {height} by {width}. "
        "Resize it with --env.pixels 64.",
    )
    return IMAGE_LAYERS[model.image_layers].encoder(model.embedding, model.width)


def _dynamics(model: WorldModelConfig, action: jax.Array, embedding: jax.Array) -> Any:
    kind: Any = model.dynamics
    if kind in get_args(DynamicsKind):
        return RSSM(
            model.stochastic, model.belief, model.hidden, kind, model.min_std, model.activation
        )

    setting = "model.dynamics"
    module = make_module(setting, kind, stochastic=model.stochastic, belief=model.belief)
    signature = (
        f"start(batch), transition(state, action [..., {len(action)}], noise) and "
        f"correct(prior, embedding [..., {len(embedding)}], noise) to a Latent"
    )
    for batch in ((), (3,), (2, 3)):

        def run(batch: tuple[int, ...] = batch) -> list[Any]:
            inputs, start = batched_zeros((action, embedding), *batch), module.start(batch)
            params, noise = checked_init(setting, module, *inputs), start.sample
            prior = module.apply(params, start, inputs[0], noise, method="transition")
            return [start, prior, module.apply(params, prior, inputs[1], noise, method="correct")]

        start, *states = require_runs(setting, signature, run)
        require(
            isinstance(start, Latent) and all(state == start for state in states),
            f"{setting} must map {signature} of one shape, but gives "
            f"{jax.tree.map(jnp.shape, [start, *states])}.",
        )
    return module
