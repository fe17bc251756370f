"""Smooth plans: splines through a few knots, and limits on the rate of change."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._shapes import Shapes, require_broadcasts
from jaxrl_hier.core._tracing import scan

Interpolation = Literal["hold", "linear", "cubic"]
_DEGREES = {"hold": 0, "linear": 1, "cubic": 3}


def spline_basis(
    horizon: int, knots: int, interpolation: Interpolation = "linear"
) -> tuple[np.ndarray, np.ndarray]:
    r"""Return the matrix W `[H, K]` that turns knots θ into a plan, and the knots' steps `[K]`.

    $$a = W \theta$$

    The knots are spread evenly over the steps. The plan holds each until the next, or passes
    through them in straight lines or as a cubic spline, which can overshoot. With K = H, W is the
    identity.
    """
    from scipy.interpolate import make_interp_spline

    require(1 <= knots <= horizon, f"knots must be from 1 to horizon ({horizon}), got {knots}.")
    require(
        interpolation in _DEGREES,
        f"interpolation must be one of {list(_DEGREES)}, got {interpolation!r}.",
    )
    degree = min(_DEGREES[interpolation], knots - 1)
    if not degree:
        steps = np.arange(knots) * horizon // knots
        return np.eye(knots)[np.searchsorted(steps, np.arange(horizon), "right") - 1], steps
    steps = np.linspace(0, horizon - 1, knots).round().astype(int)
    return make_interp_spline(steps, np.eye(knots), degree)(np.arange(horizon)), steps


def widening_basis(horizon: int, knots: int) -> np.ndarray:
    """Return a linear spline's matrix `[H, K]`, whose knots lie ever further apart."""
    places = np.arange(min(knots, horizon))
    steps = np.maximum(np.geomspace(1, horizon, len(places)).round() - 1, places)
    return np.stack([np.interp(np.arange(horizon), steps, x) for x in np.eye(len(places))], 1)


def limit_rate(plan: jax.Array, last_action: ArrayLike, max_change: ArrayLike) -> jax.Array:
    r"""Return a `plan [H, A]` whose entries change by at most `max_change [A]` in each step.

    $$a'_t = \operatorname{clip}(a_t, a'_{t-1} - \Delta, a'_{t-1} + \Delta)$$

    Here $a'_{-1}$ is the `last_action [A]`. The result lies in any box that holds both arguments.
    """
    shapes = Shapes()
    shapes.check("plan", plan, "H, A")
    shapes.check("last_action", last_action, "A")
    require_broadcasts("max_change", max_change, plan.shape[1:])

    def step(last: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (jnp.clip(action, last - max_change, last + max_change),) * 2

    return scan(step, jnp.asarray(last_action, plan.dtype), plan)[1]


def followable_bounds(bounds: np.ndarray, max_change: np.ndarray) -> np.ndarray:
    """Narrow `bounds [2, H, A]`, so that a rate-limited plan can always keep the later ones."""
    steps = np.arange(bounds.shape[1])
    ahead = (steps - steps[:, None])[..., None]
    reach = np.where(ahead > 0, np.maximum(ahead, 1) * max_change, np.where(ahead, np.inf, 0))
    low, high = (bounds[0] - reach).max(1), (bounds[1] + reach).min(1)
    require((low <= high).all(), "No plan can keep both max_change and the bounds of each step.")
    return np.stack([low, high])


def safe_change(max_change: PyTree, largest: PyTree) -> PyTree:
    """Lower limits a little, so that rounding actions of the `largest` size cannot break them."""
    return (max_change - 4 * np.finfo(np.float32).eps * largest).clip(0)
