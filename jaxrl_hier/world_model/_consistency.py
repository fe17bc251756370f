"""A model with no decoder, which predicts its own next latent (TD-MPC2, arXiv:2310.16828)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier.core import Metrics, Transition
from jaxrl_hier.core._shapes import Shapes, require_broadcasts
from jaxrl_hier.distributions import two_hot_loss, two_hot_value


class LatentPrediction(NamedTuple):
    """What a model with no decoder predicts of one step."""

    latent: jax.Array
    """`[..., D]`: the next latent."""
    reward_logits: jax.Array
    """`[..., bins]`, for `two_hot_value`."""
    continue_logit: jax.Array
    """`[...]`: the log-odds that the task goes on."""


def consistency_loss(
    predicted: jax.Array,
    encoded: jax.Array,
    mask: jax.Array,
    *,
    decay: float = 0.5,
    scale: ArrayLike = 1.0,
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
    """
    shapes = Shapes()
    shapes.check("predicted", predicted, "H, B, D")
    shapes.check("encoded", encoded, "H, B, D")
    mask = shapes.mask("mask", mask, "H, B")
    require_broadcasts("scale", scale, predicted.shape)
    errors = jnp.where(mask[..., None], predicted - jax.lax.stop_gradient(encoded), 0)
    return _decayed_mean(((errors / scale) ** 2).mean(-1), mask, decay)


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
) -> tuple[jax.Array, Metrics]:
    r"""Return the loss of a model with no decoder on a `window [H, B]` of latents, and metrics.

    $$L_{\text{consistency}} + w_r L_{\text{reward}} + w_c L_{\text{continues}}$$

    `predict(latent, action)` is unrolled from the window's first latent. The terms are the
    `consistency_loss`, the `two_hot_loss` of the rewards within that `limit`, and the cross-entropy
    of `continues`, each with the same `decay` and `mask [H, B]`. That is the model loss of TD-MPC2
    (Hansen et al. 2024, arXiv:2310.16828) without its values, and with terminations. Only
    `window.obs[0]` passes a gradient to an encoder.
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

    _, predicted = jax.lax.scan(step, window.obs[0], window.action)
    consistency = consistency_loss(
        predicted.latent, window.next_obs, mask, decay=decay, scale=scale
    )
    reward_losses = two_hot_loss(predicted.reward_logits, window.reward, limit=limit)
    continue_losses = optax.sigmoid_binary_cross_entropy(predicted.continue_logit, window.continues)
    reward, continues = (_decayed_mean(x, mask, decay) for x in (reward_losses, continue_losses))
    errors = two_hot_value(predicted.reward_logits[0], limit=limit) - window.reward[0]
    metrics = {"consistency": consistency, "reward": reward, "continues": continues}
    loss = consistency + reward_weight * reward + continues_weight * continues
    return loss, metrics | {"reward_error": jnp.abs(errors).mean()}


def _decayed_mean(losses: jax.Array, mask: jax.Array, decay: float) -> jax.Array:
    return (decay ** jnp.arange(len(mask)) * jnp.where(mask, losses, 0).mean(1)).mean()
