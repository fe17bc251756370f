"""Random Fourier features (Rahimi and Recht 2007), which let a small network resolve a position."""

import chex
import jax
import jax.numpy as jnp
import numpy as np


def fourier_frequencies(size: int, count: int, *, scale: float, seed: int) -> jax.Array:
    """Draw Gaussian frequencies `[size, count]` of standard deviation `scale`, with NumPy."""
    return jnp.float32(scale * np.random.default_rng(seed).normal(size=(size, count)))


def fourier_features(x: jax.Array, frequencies: jax.Array) -> jax.Array:
    r"""Return the random Fourier features `[..., 2 count]` of `x [..., size]`.

    $$(\sin(x W), \cos(x W))$$

    The `frequencies` $W$ are `[size, count]`. The source is Rahimi and Recht 2007.
    """
    chex.assert_shape(frequencies, (x.shape[-1], None))
    phase = jnp.matmul(x, frequencies, precision="highest")  # A GPU would round to 10 bits.
    return jnp.concatenate([jnp.sin(phase), jnp.cos(phase)], -1)
