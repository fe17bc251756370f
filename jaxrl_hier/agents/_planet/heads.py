"""What PlaNet's latent state predicts: the observation, the reward, and any further targets."""

import functools
from collections.abc import Callable, Collection

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier.agents._planet.config import HEADS, HeadConfig, PlaNetConfig
from jaxrl_hier.agents._planet.preprocessing import SequencePreprocessor
from jaxrl_hier.core import resolve
from jaxrl_hier.core._images import frames_shape, is_image
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.networks import Head
from jaxrl_hier.networks._image_layers import IMAGE_LAYERS
from jaxrl_hier.networks._images import DenseImageDecoder
from jaxrl_hier.networks._precision import computing_in
from jaxrl_hier.world_model import Likelihood


def build_heads(config: PlaNetConfig, preprocessor: SequencePreprocessor) -> dict[str, Likelihood]:
    """Return every head by name. Each part of the observation has one under its own name."""
    shapes, signals = preprocessor.normalizer.shapes, tuple(preprocessor.example_row.signals)
    images = [name for name in shapes if name != "vector"]
    require(images or not config.augment, "augment moves images, but the observation has none.")
    _check_names(config, signals, is_masked=preprocessor.is_masked)
    head = functools.partial(_head, config, preprocessor)

    heads = {}
    if "vector" in shapes:
        heads["vector"] = head("vector", lambda batch: batch.inputs["vector"])
    for name, space in zip(images, filter(is_image, leaf_spaces(preprocessor.space)), strict=True):
        height, width, channels = shapes[name]
        newest = config.model.frame_channels or frames_shape(space)[-1]
        require(
            channels % newest == 0,
            f"frame_channels is {newest}, which does not divide the image's {channels}.",
        )
        if config.heads["image"].scale:
            decoder = _decoder(config, (height, width, newest))
            heads[name] = head(name, lambda b, k=name, n=newest: b.inputs[k][..., -n:], decoder)
    heads["reward"] = head("reward", lambda batch: batch.reward, skip_first=True)
    heads["continues"] = head("continues", lambda batch: batch.continues, skip_first=True)
    if preprocessor.is_masked:
        require(
            head_config(config, ACTION_MASK, shapes).scale,
            f"Plans obey the predicted mask, so heads.{ACTION_MASK}.scale must be above 0.",
        )
        heads[ACTION_MASK] = head(ACTION_MASK, lambda batch: jnp.float32(batch.obs[ACTION_MASK]))
    for name in signals:
        heads[name] = head(name, lambda batch, name=name: batch.signals[name], skip_first=True)
    for name, own in config.heads.items():
        if own.target:
            heads[name] = head(name, resolve(own.target))
    if config.heads["value"].scale:
        heads["value"] = head("value", lambda batch: batch.reward)
    return heads


def head_config(config: PlaNetConfig, name: str, parts: Collection[str]) -> HeadConfig:
    """Return a head's settings. All images among the observation's `parts` share theirs."""
    is_an_image = name in parts and name != "vector"
    return config.heads.get("image" if is_an_image else name, HeadConfig())


def _head(
    config: PlaNetConfig,
    preprocessor: SequencePreprocessor,
    name: str,
    target: Callable[..., jax.Array],
    decoder: nn.Module | None = None,
    *,
    skip_first: bool = False,
) -> Likelihood:
    try:
        shape = jax.eval_shape(lambda: target(preprocessor.example_batch(2, 3))).shape
    except Exception as error:  # Users' code may raise anything.
        raise UsageError(f"heads.{name}.target fails on a batch: {error!r}") from error
    require(shape[:2] == (2, 3), f"heads.{name}.target must give [T, B, ...], not {shape}.")
    own, augment = head_config(config, name, preprocessor.normalizer.shapes), config.augment
    mean_activation = own.mean_activation
    if mean_activation:
        mean_activation = getattr(jax.nn, str(mean_activation), None) or resolve(mean_activation)
    network = Head(
        shape[2:],
        own.hidden,
        own.output,
        own.std,
        own.bounds,
        own.activation or config.model.activation,
        mean_activation,  # type: ignore[arg-type]
        body=decoder,
        layer_norm=config.model.layer_norm,
    )
    return Likelihood(
        head=computing_in(config.model.compute, network),
        target=target,
        skip_first=skip_first,
        stop_gradient=("image" if decoder else name) not in config.gradient_heads,
        frozen=own.frozen,
        center_offset=augment.pad if decoder and augment and augment.per_frame else None,
    )


def _decoder(config: PlaNetConfig, shape: tuple[int, int, int]) -> nn.Module:
    model = config.model
    if model.image_hidden:
        return DenseImageDecoder(
            model.image_hidden, shape, config.heads["image"].activation or model.activation
        )
    return IMAGE_LAYERS[model.image_layers].decoder(shape, model.width)


def _check_names(config: PlaNetConfig, signals: tuple[str, ...], *, is_masked: bool) -> None:
    for name in signals:
        require(
            name not in HEADS and name not in config.objectives,
            f"env.signals cannot name {name}, as a head or an objective has that name.",
        )
    known = [*HEADS, *signals, *[ACTION_MASK] * is_masked]
    for name, head in config.heads.items():
        require(
            name in known or head.target,
            f"There is no head {name}.{suggestion(name, known)} A new one needs a target, or its "
            "name in env.signals.",
        )
    for name in config.gradient_heads:
        exists = name in known or name in config.heads
        require(exists, f"gradient_heads names {name}, but there is no such head.")
