"""A model with no decoder, which predicts its own next latent (TD-MPC2, arXiv:2310.16828)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier.core import Metrics, Transition
from jaxrl_hier.core._shapes import Shapes, require_broadcasts
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.distributions import two_hot_loss, two_hot_value

_SMOOTHING = 0.001
"""A robust loss is quadratic below this error, so that it has a gradient at 0."""
_ERROR_WEIGHT = 0.1


class LatentPrediction(NamedTuple):
    """What a model with no decoder predicts of one step."""

    latent: jax.Array
    """`[..., D]`: the next latent."""
    reward_logits: jax.Array
    """`[..., bins]`, for `two_hot_value`. A single one is the reward itself."""
    continue_logit: jax.Array
    """`[...]`: the log-odds that the task goes on."""
    log_error: jax.Array | None = None
    """`[...]`: the log of the root mean square error that the model expects of its `latent`."""

    def reward(self, limit: float) -> jax.Array:
        """Return the expected reward `[...]`, if any bins reach that `limit`."""
        logits = self.reward_logits
        return two_hot_value(logits, limit=limit) if logits.shape[-1] > 1 else logits[..., 0]


def consistency_loss(
    predicted: jax.Array,
    encoded: jax.Array,
    mask: jax.Array,
    *,
    decay: float = 0.5,
    scale: ArrayLike = 1.0,
    robust: bool = False,
) -> jax.Array:
    r"""Return the error of predicted latents against the encoder's, a scalar.

    $$
    \frac{1}{H} \sum_{t=0}^{H-1} \rho^t \, \mathbb{E} \left[ \left( \frac{\hat{z}_t -
    z_t}{\text{scale}} \right)^2 \right]
    $$

    The `predicted` $\hat{z}$ and the `encoded` $z$ are `[H, B, D]`, $z$ passes no gradient, and
    $\rho$ is the `decay`. The mean is over the entries and the batch, in which a step counts as 0
    where the `mask [H, B]` is false. A `scale [D]` makes entries that change little count as much
    as the others. The source is TD-MPC2 (Hansen et al. 2024, arXiv:2310.16828).

    If it is `robust`, each step counts by the root of its mean square. Then a few collisions that
    no network can fit do not blur all the smooth steps.
    """
    shapes = Shapes()
    shapes.check("predicted", predicted, "H, B, D")
    shapes.check("encoded", encoded, "H, B, D")
    mask = shapes.mask("mask", mask, "H, B")
    require_broadcasts("scale", scale, predicted.shape)
    errors = jnp.where(mask[..., None], predicted - jax.lax.stop_gradient(encoded), 0)
    squares = ((errors / scale) ** 2).mean(-1)
    return _decayed_mean(_root(squares) if robust else squares, mask, decay)


def latent_model_loss(
    predict: Callable[[jax.Array, jax.Array], LatentPrediction],
    window: Transition,
    mask: jax.Array,
    *,
    limit: float,
    decay: float = 0.5,
    scale: ArrayLike = 1.0,
    reward_weight: float = 1.0,
    continues_weight: float = 1.0,
    robust: bool = False,
) -> tuple[jax.Array, Metrics]:
    r"""Return the loss of a model with no decoder on a `window [H, B]` of latents, and metrics.

    $$L_{\text{consistency}} + w_r L_{\text{reward}} + w_c L_{\text{continues}}$$

    `predict(latent, action)` is unrolled from the window's first latent. The terms are the
    `consistency_loss`, the `two_hot_loss` of the rewards within that `limit`, and the cross-entropy
    of `continues`, each with the same `decay` and `mask [H, B]`. That is the model loss of TD-MPC2
    (Hansen et al. 2024, arXiv:2310.16828) without its values, and with terminations. Only
    `window.obs[0]` passes a gradient to an encoder.

    With a single bin, the reward's loss is its squared error, even if `robust`. An absolute error
    would be least at the median, which leaves out every rare reward or cost.
    A predicted `log_error` $u$ adds $0.1 (e \exp(-u) + u)$, where $e$ is the root mean square error
    of the first step, without gradient. That is least where $\exp(u)$ is the mean of $e$.
    """
    shapes = Shapes()
    mask = shapes.mask("mask", mask, "H, B")
    shapes.check("window.reward", window.reward, "H, B")
    shapes.check("window.continues", window.continues, "H, B")
    shapes.check_tree("window.action", window.action, "H, B, *")
    shapes.check("window.next_obs", window.next_obs, "H, B, D")
    shapes.check("window.obs[0]", window.obs[0], "B, D")

    def step(latent: jax.Array, action: jax.Array) -> tuple[jax.Array, LatentPrediction]:
        prediction = predict(latent, action)
        shapes.check("The predicted latent", prediction.latent, "B, D")
        shapes.check("The predicted reward_logits", prediction.reward_logits, "B, bins")
        shapes.check("The predicted continue_logit", prediction.continue_logit, "B")
        return prediction.latent, prediction

    _, predicted = scan(step, window.obs[0], window.action)
    consistency = consistency_loss(
        predicted.latent, window.next_obs, mask, decay=decay, scale=scale, robust=robust
    )
    errors = predicted.reward(limit) - window.reward
    if predicted.reward_logits.shape[-1] > 1:
        reward_losses = two_hot_loss(predicted.reward_logits, window.reward, limit=limit)
    else:
        reward_losses = errors**2
    continue_losses = optax.sigmoid_binary_cross_entropy(predicted.continue_logit, window.continues)
    reward, continues = (_decayed_mean(x, mask, decay) for x in (reward_losses, continue_losses))
    metrics = {"consistency": consistency, "reward": reward, "continues": continues}
    loss = consistency + reward_weight * reward + continues_weight * continues
    if predicted.log_error is not None:
        squares = (((predicted.latent[0] - window.next_obs[0]) / scale) ** 2).mean(-1)
        size, expected = jax.lax.stop_gradient(_root(squares)) + _SMOOTHING, predicted.log_error[0]
        surprise = size * jnp.exp(-expected) + expected
        loss += _ERROR_WEIGHT * _decayed_mean(surprise[None], mask[:1], decay)
    return loss, metrics | {"reward_error": jnp.abs(errors[0]).mean()}


def _root(squares: jax.Array) -> jax.Array:
    return jnp.sqrt(squares + _SMOOTHING**2) - _SMOOTHING


def _decayed_mean(losses: jax.Array, mask: jax.Array, decay: float) -> jax.Array:
    return (decay ** jnp.arange(len(mask)) * jnp.where(mask, losses, 0).mean(1)).mean()
