"""Observations as images, grids and one vector, and their normalisation."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier.core._batches import in_pieces
from jaxrl_hier.core._grids import are_grids, grid_channels
from jaxrl_hier.core._images import channels_last, is_image, require_channels_last
from jaxrl_hier.core._protocol import PyTree
from jaxrl_hier.core._spaces import encode, encoded_size, leaf_spaces, leaf_values, zeros
from jaxrl_hier.core._stats import RunningStats

Moments: TypeAlias = dict[str, RunningStats]
_LIMIT = 20.0
_VALUES_AT_ONCE = 2**22


class Normalizer:
    """Turns observations into float arrays of about unit size, from their running moments.

    An image becomes $(x - m) / s$, with the mean image $m$ and one standard deviation $s$ for all
    pixels. With `grids`, a small grid of bits or codes becomes one-hot channels `[H, W, C]`, which
    need no moments. All else is joined into one vector, and passes `RunningStats.standardize`.

    `robust` is for observations that are mostly constant or one-hot, as when exploring. A one-hot
    code of n choices is then multiplied by the square root of n, since standardising would blow up
    rare choices. Whatever has not varied yet is only centred, and other entries are clipped to ±20.

    Attributes:
        shapes: the shape of each part: "image", "image_2" and so on, likewise "grid", and "vector".
    """

    def __init__(
        self,
        space: Space,
        *,
        robust: bool = True,
        flatten_images: bool = False,
        grids: bool = False,
    ) -> None:
        self._space, self._robust = space, robust
        parts = leaf_spaces(space)
        self._kinds = [
            "image"
            if is_image(x) and not flatten_images
            else "grid"
            if grid and grids
            else "vector"
            for x, grid in zip(parts, are_grids(space), strict=True)
        ]
        for part in () if flatten_images else parts:
            require_channels_last(part)
        self.shapes = {k: x.shape for k, x in jax.eval_shape(self.split, zeros(space)).items()}
        gains = [_gains(x) for x, kind in zip(parts, self._kinds, strict=True) if kind == "vector"]
        self._gain = np.concatenate([[], *gains], dtype=np.float32)

    def split(self, obs: PyTree) -> dict[str, jax.Array]:
        """Return the raw parts: uint8 images and float grids `[..., H, W, C]`, and the vector."""
        values = leaf_values(self._space, obs)
        parts = list(zip(leaf_spaces(self._space), values, self._kinds, strict=True))

        def named(kind: str, read: Callable[[Space, PyTree], jax.Array]) -> dict[str, jax.Array]:
            found = [read(part, x) for part, x, own in parts if own == kind]
            return {f"{kind}_{i}".removesuffix("_1"): x for i, x in enumerate(found, 1)}

        planes = named("image", channels_last) | named("grid", grid_channels)
        vectors = list(named("vector", encode).values())
        return planes | ({"vector": jnp.concatenate(vectors, -1)} if vectors else {})

    def init(self) -> Moments:
        """Return the moments of no observations."""
        return {
            name: RunningStats.init(shape)
            for name, shape in self.shapes.items()
            if not is_grid(name)
        }

    def update(self, moments: Moments, obs: PyTree) -> Moments:
        """Merge in observations with any leading axes."""
        parts = self.split(obs)
        return {name: x.update(parts[name].astype(jnp.float32)) for name, x in moments.items()}

    def update_in_pieces(self, moments: Moments, obs: PyTree) -> Moments:
        """Merge in many observations `[N, ...]`, a few at a time, which bounds the memory."""
        size = sum(int(np.prod(shape)) for shape in self.shapes.values())
        for pieces in in_pieces(obs, _VALUES_AT_ONCE // size):
            moments, _ = jax.lax.scan(lambda *x: (self.update(*x), None), moments, pieces)
        return moments

    def __call__(self, moments: Moments, obs: PyTree) -> dict[str, jax.Array]:
        """Return the normalised parts of observations with any leading axes."""

        def normalized(name: str, x: jax.Array) -> jax.Array:
            if is_grid(name):
                return x
            stats = moments[name]
            if name != "vector":
                return (x - stats.mean) / self.image_std(stats)
            if not self._robust:
                return stats.standardize(x)
            if self._gain.all():
                return x * self._gain
            varies = stats.std > 1e-5 * jnp.abs(stats.mean) + 1e-8
            standard = jnp.clip((x - stats.mean) / jnp.where(varies, stats.std, 1), -_LIMIT, _LIMIT)
            return jnp.where(self._gain > 0, self._gain * x, standard)

        return {name: normalized(name, x) for name, x in self.split(obs).items()}

    def image_std(self, stats: RunningStats) -> jax.Array:
        """Return an image's scale: the RMS of the pixels' deviations, or their mean if `robust`."""
        if not self._robust:
            return jnp.sqrt(jnp.maximum(stats.variance.mean(), 1))
        std = stats.std.mean()
        return jnp.where(std > 1e-3, jnp.maximum(std, 1), 255)


def is_grid(name: str) -> bool:
    """Tell by its name whether a part of a `Normalizer`'s is a grid."""
    return name.startswith("grid")


def image_names(names: Iterable[str]) -> list[str]:
    """Return those of a `Normalizer`'s parts that are images."""
    return [name for name in names if name != "vector" and not is_grid(name)]


def _gains(space: Space) -> np.ndarray:
    """Return the factor on each entry of a space's code, or 0 for one that is standardised."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return np.sqrt(np.repeat(sizes, sizes))
    return np.full(encoded_size(space), float(isinstance(space, spaces.MultiBinary)))
