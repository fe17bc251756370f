"""Noise on deterministic actions, for exploring and for smoothing targets."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import Bounds
from jaxrl_hier.core._shapes import require_broadcasts


def gaussian_noise(
    key: jax.Array,
    action: jax.Array,
    bounds: Bounds,
    *,
    std: ArrayLike,
    clip: ArrayLike = jnp.inf,
    bounded: bool = True,
) -> jax.Array:
    r"""Return the `action [..., A]` with clipped Gaussian noise added, as in TD3.

    $$a + h \operatorname{clip}(\sigma \epsilon, -c, c), \qquad \epsilon \sim \mathcal{N}(0, I)$$

    Here $h$ is the half-width of the box, so `std` ($\sigma$) and `clip` ($c$) are in half-widths.
    They are scalars or `[A]`. The result is clipped to the box if it is `bounded`.
    """
    for name, value in {"bounds": bounds.half_width, "std": std, "clip": clip}.items():
        require_broadcasts(f"The noise's {name}", value, action.shape)
    noise = jnp.clip(std * jax.random.normal(key, action.shape), jnp.negative(clip), clip)
    noisy = action + bounds.half_width * noise
    return bounds.clip(noisy) if bounded else noisy


def noise_decay(step: ArrayLike, *, rate: float, period: float, floor: float) -> jax.Array:
    r"""Return the factor by which exploration noise has decayed, in the shape of `step`.

    $$\max(\text{rate}^{\text{step} / \text{period}}, \text{floor})$$
    """
    return jnp.maximum(rate ** (jnp.asarray(step) / period), floor)
