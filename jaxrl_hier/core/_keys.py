"""Keys by name."""

import zlib

import jax


def key_for(key: jax.Array, name: str) -> jax.Array:
    """Return a name's own key, so that adding a part leaves the others' draws alone."""
    return jax.random.fold_in(key, zlib.crc32(name.encode()))
