"""Sines with their cosines, directions and quaternions, which a model's errors would shrink."""

import jax
import jax.numpy as jnp

from jaxrl_hier.core._shapes import Shapes


def find_unit_vectors(x: jax.Array, *, tolerance: float = 0.002) -> jax.Array:
    r"""Return which entries of the rows `x [N, D]` make up a unit vector together, `[D, D]`.

    The squares of such a group $G$ have a constant sum, so the projector on the null space of
    their covariance is $1 / |G|$ between its entries. A group is kept only if every row has

    $$\Big| \sum_{i \in G} x_i^2 - 1 \Big| \le \text{tolerance}$$

    A one-hot code is no such group, since its prediction holds probabilities.
    """
    Shapes().check("x", x, "N, D")
    squares = x**2
    is_between = ((squares > tolerance) & (squares < 1 - tolerance)).any(0)
    may_belong = is_between & (squares <= 1 + tolerance).all(0)
    squares = jnp.where(may_belong, squares, 0)
    centred = squares - squares.mean(0)
    with jax.default_matmul_precision("highest"):
        covariance = centred.T @ centred / len(x) + jnp.diag(~may_belong)
        variances, directions = jnp.linalg.eigh(covariance)
        null = directions * (variances < tolerance**2 / 4)
        groups = null @ null.T > 0.1
        holds = (jnp.abs(squares @ groups - 1) <= tolerance).all(0)
    return groups & holds & holds[:, None]


def keep_unit_vectors(x: jax.Array, groups: jax.Array) -> jax.Array:
    r"""Return `x [..., D]` with each of the `groups [D, D]` at the length 1, and the rest as it is.

    $$x_i \Big/ \sqrt{\sum_{j \in G(i)} x_j^2}$$
    """
    shapes = Shapes()
    shapes.check("x", x, "..., D")
    shapes.check("groups", groups, "D, D")
    belongs = groups.any(0)
    lengths = jnp.matmul(jnp.where(belongs, x, 0) ** 2, groups, precision="highest")
    return x * jax.lax.rsqrt(jnp.where(lengths > 0, lengths, 1))
