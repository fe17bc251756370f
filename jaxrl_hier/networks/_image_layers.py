"""The one table of ways to encode and decode an image, from which every agent chooses."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import flax.linen as nn

from jaxrl_hier.networks._images import ImageDecoder, ImageEncoder
from jaxrl_hier.networks._patches import PatchDecoder, PatchEncoder
from jaxrl_hier.networks._points import PointDecoder, PointEncoder

ImageLayers = Literal["standard", "patches", "points"]


class ImageNetworks(NamedTuple):
    encoder: Callable[[int, float], nn.Module]
    """`(embedding, width)` gives a module from `[..., H, W, C]` to `[..., embedding]`."""
    decoder: Callable[[tuple[int, int, int], float], nn.Module]
    """`(shape, width)` gives a module from features to `[..., *shape]`."""


IMAGE_LAYERS: dict[ImageLayers, ImageNetworks] = {
    "standard": ImageNetworks(ImageEncoder, lambda shape, width: ImageDecoder(*shape[1:], width)),
    "patches": ImageNetworks(PatchEncoder, PatchDecoder),
    "points": ImageNetworks(PointEncoder, PointDecoder),
}
"""The standard layers are those of each method's paper. These are PlaNet's, and an agent without a
decoder takes DQN's in their place, through `ObservationEncoder`."""
