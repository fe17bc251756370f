"""The one table of ways to encode and decode an image or a grid, from which agents choose."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import flax.linen as nn
import jax

from jaxrl_hier.core._observations import image_names, is_grid
from jaxrl_hier.networks._grids import GridEncoder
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


def grid_codes(parts: Mapping[str, jax.Array], embedding: int, width: float) -> list[jax.Array]:
    """Inside a compact module, embed each grid. They have one encoder, whatever images have."""
    return [GridEncoder(embedding, width)(parts[name]) for name in sorted(parts) if is_grid(name)]


def feature_size(shapes: Mapping[str, tuple[int, ...]], embedding: int) -> int:
    """Return the length of the vector, the images' one embedding and each grid's, end to end."""
    embeddings = bool(image_names(shapes)) + sum(map(is_grid, shapes))
    return sum(shapes.get("vector", ())) + embeddings * embedding
