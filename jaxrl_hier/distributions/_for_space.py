"""From a Gymnasium space to the distribution of its actions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree, zeros
from jaxrl_hier.core._spaces import (
    choice_sizes,
    inner_limits,
    is_continuous,
    leaf_spaces,
    leaf_values,
    nest,
)
from jaxrl_hier.distributions._continuous import Deterministic, Gaussian, SquashedGaussian
from jaxrl_hier.distributions._discrete import Bernoulli, Categorical, MultiCategorical
from jaxrl_hier.distributions._nested import Nested
from jaxrl_hier.distributions._simplex import Dirichlet, Simplex

_MOST_CHOICES = 4096

_Builder = Callable[..., distrax.Distribution]
_Family = tuple[np.ndarray, _Builder]
"""Flags for the parameters that are log standard deviations, and a function that builds the
distribution from `(params, temperature=, mask=)`."""


class DistributionSpec:
    """Turns a network's outputs into a distribution over a space. `for_space` makes one.

    Attributes:
        space: the space.
        param_size: P. The parts of a Dict or Tuple take consecutive blocks, in the space's order.
        is_log_std: `[P]`, true for the log standard deviations of Gaussians. To make those
            independent of the state, pass `jnp.where(spec.is_log_std, learned, outputs)`.
    """

    def __init__(self, space: Space, families: list[_Family]) -> None:
        self.space, self._families = space, families
        self.is_log_std = np.concatenate([flags for flags, _ in families])
        self.param_size = len(self.is_log_std)

    def __call__(
        self,
        params: ArrayLike,
        *,
        temperature: ArrayLike = 1.0,
        mask: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
    ) -> distrax.Distribution:
        """Return the distribution for `params [..., P]`.

        The `temperature` and the `mask [..., P]` act on categorical parts alone.

        An `action_mask [..., N]` is a task's, as `EnvSpec.action_mask` gives it. It has a flag for
        each value of each discrete entry, so two for a bit and none for a float. An entry with no
        legal value counts as unmasked.
        """
        params = jnp.asarray(params, jnp.result_type(jnp.asarray(params), float))
        for name, x in (("params", params), ("mask", params if mask is None else mask)):
            require(
                np.shape(x)[-1:] == (self.param_size,),
                f"{self.space} takes {name} [..., {self.param_size}], got {np.shape(x)}.",
            )
        require(mask is None or action_mask is None, "Give mask or action_mask, but not both.")
        children, end = [], 0
        for (flags, build), legal in zip(self._families, self._legal(action_mask), strict=True):
            block = np.s_[..., end : (end := end + len(flags))]
            own_mask = legal if mask is None else jnp.asarray(mask)[block]
            children.append(build(params[block], temperature=temperature, mask=own_mask))
        return nest(self.space, children, Nested)

    def _legal(self, action_mask: ArrayLike | None) -> list[jax.Array | None]:
        """Split an action mask among the parts, and allow all values of an entry that has none."""
        parts = leaf_spaces(self.space)
        if action_mask is None:
            return [None] * len(parts)
        legal, sizes = jnp.asarray(action_mask, bool), np.array(choice_sizes(self.space), int)
        require(
            legal.shape[-1:] == (sizes.sum(),),
            f"{self.space} takes action_mask [..., {sizes.sum()}], got {legal.shape}.",
        )
        counts = jnp.diff(jnp.cumsum(legal, -1)[..., sizes.cumsum() - 1], prepend=0)
        legal |= (counts == 0)[..., np.repeat(np.arange(len(sizes)), sizes)]
        blocks = jnp.split(legal, np.cumsum([sum(choice_sizes(x)) for x in parts])[:-1], -1)
        return [None if is_continuous(x) else own for x, own in zip(parts, blocks, strict=True)]

    def clip(self, action: PyTree) -> PyTree:
        """Return the copy of an action to send to the environment: within bounds, in its dtype."""

        def clipped(space: Space, x: jax.Array) -> jax.Array:
            dtype = zeros(space).dtype
            if isinstance(space, spaces.Box) and dtype.kind == "f":
                x = jnp.clip(x, *inner_limits(space, dtype))
            return jnp.asarray(x, dtype)

        parts = map(clipped, leaf_spaces(self.space), leaf_values(self.space, action))
        return nest(self.space, parts)

    def flatten(self, action: PyTree) -> jax.Array:
        """Join actions' entries into floats `[..., N]`. A choice takes one entry, its value."""
        parts = zip(leaf_spaces(self.space), leaf_values(self.space, action), strict=True)
        columns = [jnp.asarray(x, float).reshape(*_batch_shape(s, x), -1) for s, x in parts]
        return jnp.concatenate(columns, -1)

    def unflatten(self, flat: jax.Array) -> PyTree:
        """Invert `flatten`."""
        examples = [zeros(space) for space in leaf_spaces(self.space)]
        columns = jnp.split(flat, np.cumsum([x.size for x in examples])[:-1], -1)
        parts = (
            x.reshape(flat.shape[:-1] + example.shape).astype(example.dtype)
            for x, example in zip(columns, examples, strict=True)
        )
        return nest(self.space, parts)


def for_space(
    space: Space, *, squash: bool = False, deterministic: bool = False
) -> DistributionSpec:
    r"""Return the family of distributions over a space.

    | Space | Distribution | Parameters |
    |---|---|---|
    | Discrete | `Categorical` | n logits |
    | MultiDiscrete, integer Box | `MultiCategorical` | a logit for each value of each entry |
    | MultiBinary | `Bernoulli` | a logit for each entry |
    | float Box | `Gaussian` | all μ, then all log σ, clipped to ±20 |
    | with `squash` | `SquashedGaussian` | the same, with log σ clipped to [-20, 2] |
    | with `deterministic` | `Deterministic` | the action, which is clipped to the box |
    | `Simplex` | `Dirichlet` | log concentrations |
    | Tuple, Dict | `Nested` | those of its parts |

    For a box $c \pm s$, the Gaussian has the mean $c + s \mu$ and the standard deviation
    $s \sigma$. Where a bound is infinite, $c = 0$ and $s = 1$. An unsquashed Gaussian's samples can
    leave the box: store and score them as they are, and send `spec.clip(action)` to the
    environment.
    """
    require(not (squash and deterministic), "Choose one of squash and deterministic.")
    families = [_family(part, squash, deterministic) for part in leaf_spaces(space)]
    require(families, f"The space {space} has no actions.")
    return DistributionSpec(space, families)


def _family(space: Any, squash: bool, deterministic: bool) -> _Family:
    shape = space.shape or ()

    def plain(size: int, build: _Builder) -> _Family:
        return np.zeros(size, bool), build

    def one_each(cls: _Builder) -> _Family:
        return plain(math.prod(shape), lambda x, **_: cls(_shaped(x, shape), event_ndim=len(shape)))

    def choices(sizes: np.ndarray, start: np.ndarray) -> _Family:
        settings = {"sizes": sizes, "start": start, "dtype": space.dtype}
        return plain(sizes.sum(), lambda x, **options: MultiCategorical(x, **settings, **options))

    match space:
        case spaces.Discrete():
            settings = {"start": space.start, "dtype": space.dtype}
            return plain(space.n, lambda x, **options: Categorical(x, **settings, **options))
        case spaces.MultiDiscrete():
            return choices(space.nvec.astype(int), space.start)
        case spaces.MultiBinary():
            return plain(math.prod(shape), functools.partial(_bits, shape))
        case Simplex():
            return one_each(Dirichlet)
        case spaces.Box() if space.dtype.kind in "iu":
            sizes = space.high.astype(float) - space.low + 1
            require(
                sizes.max() <= _MOST_CHOICES,
                f"{space} has entries with over {_MOST_CHOICES} values. Make it a float Box.",
            )
            return choices(sizes.astype(int), space.low)
        case spaces.Box() if space.dtype.kind == "f" and deterministic:
            return one_each(
                lambda x, **rank: Deterministic(jnp.clip(x, *inner_limits(space, x.dtype)), **rank)
            )
        case spaces.Box() if space.dtype.kind == "f":
            return _gaussian(space, squash)
    raise UsageError(
        f"There is no distribution for the space {space}. Use Box, Discrete, MultiDiscrete, "
        "MultiBinary or Simplex, or a Dict or Tuple of them."
    )


def _bits(
    shape: tuple[int, ...], logits: jax.Array, mask: jax.Array | None, **_: Any
) -> distrax.Distribution:
    """A bit with one legal value is certain. A mask in the layout of the logits cannot say that."""
    if mask is not None and mask.shape[-1] == 2 * logits.shape[-1]:
        logits = jnp.where(mask[..., ::2], jnp.where(mask[..., 1::2], logits, -jnp.inf), jnp.inf)
    return Bernoulli(_shaped(logits, shape), event_ndim=len(shape))


def _gaussian(box: spaces.Box, squash: bool) -> _Family:
    half_low, half_high = box.low.astype(float) / 2, box.high.astype(float) / 2
    bounded = half_high - half_low <= np.finfo(np.float32).max / 2
    require((box.low < box.high).all(), f"{box} has entries with low = high. Leave them out.")
    require(not squash or bounded.all(), f"squash needs finite bounds, but the space is {box}.")
    half_low, half_high = np.where(bounded, half_low, -0.5), np.where(bounded, half_high, 0.5)

    def build(params: jax.Array, **_: Any) -> distrax.Distribution:
        mean, log_std = (_shaped(x, box.shape) for x in jnp.split(params, 2, -1))
        std, rank = jnp.exp(jnp.clip(log_std, -20, 2 if squash else 20)), len(box.shape)
        if squash:
            return SquashedGaussian(mean, std, *inner_limits(box, params.dtype), event_ndim=rank)
        center, half_width = jnp.array([half_high + half_low, half_high - half_low], params.dtype)
        return Gaussian(center + half_width * mean, half_width * std, event_ndim=rank)

    return np.repeat([False, True], box.low.size), build


def _shaped(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return x.reshape(x.shape[:-1] + shape)


def _batch_shape(space: Space, x: ArrayLike) -> tuple[int, ...]:
    return np.shape(x)[: np.ndim(x) - len(space.shape or ())]
