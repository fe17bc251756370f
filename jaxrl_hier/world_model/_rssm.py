"""PlaNet's recurrent state-space model (Hafner et al. 2019, equation 4), and two ablations."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.networks._mlp import Activation, dense, hidden_layers
from jaxrl_hier.world_model._latent import Latent

DynamicsKind = Literal["rssm", "stochastic", "deterministic"]


class RSSM(nn.Module):
    r"""Latent dynamics. Its methods `transition` and `correct` are each a `LatentStep`.

    This is PlaNet's recurrent state-space model (Hafner et al. 2019, arXiv:1811.04551, equation 4),
    with two ablations. Below, $s$ is the sample, $a$ the action, $e$ the embedding, and $f$ stands
    for the `hidden` layers. With linear layers $l_1$ and $l_2$, and `min_std` as $\sigma_0$,

    $$G(x) = \mathcal{N} \left( l_1(x), (\operatorname{softplus}(l_2(x)) + \sigma_0)^2 \right)$$

    | `kind` | Belief $h$ | Prior $p$ | Posterior |
    |---|---|---|---|
    | rssm | $\operatorname{GRU}(f(s, a), h)$ | $G(f(h))$ | $G(f(h, e))$ |
    | stochastic | none | $G(f(s, a))$ | $G(f(\mu_p, \sigma_p, e))$ |
    | deterministic | as rssm, with every sample at its mean | | |
    """

    stochastic: int = 30
    belief: int = 200
    hidden: tuple[int, ...] = (200,)
    kind: DynamicsKind = "rssm"
    min_std: float = 0.1
    activation: Activation = "relu"

    def setup(self) -> None:
        self.recurrence = _Recurrence(self.hidden, self.activation)
        self.prior = _Gaussian(self.stochastic, self.hidden, self.activation, self.min_std)
        self.posterior = _Gaussian(self.stochastic, self.hidden, self.activation, self.min_std)

    @nn.nowrap
    def start(self, batch: tuple[int, ...] = ()) -> Latent:
        """Return the all-zero state."""
        return Latent.zeros(self.stochastic, 0 if self.kind == "stochastic" else self.belief, batch)

    def __call__(self, action: jax.Array, embedding: jax.Array) -> Latent:
        """Take one step from the start. This is for `init`."""
        start = self.start(action.shape[:-1])
        return self.correct(self.transition(start, action, start.sample), embedding, start.sample)

    def transition(self, state: Latent, action: jax.Array, noise: jax.Array) -> Latent:
        _check_input(state, "action", action, "A")
        x, belief = jnp.concatenate([state.sample, action], -1), state.belief
        if self.kind != "stochastic":
            x = belief = self.recurrence(belief, x)
        return self._draw(*self.prior(x), belief, noise)

    def correct(self, prior: Latent, embedding: jax.Array, noise: jax.Array) -> Latent:
        _check_input(prior, "embedding", embedding, "E")
        known = [prior.mean, prior.std] if self.kind == "stochastic" else [prior.belief]
        mean, std = self.posterior(jnp.concatenate([*known, embedding], -1))
        return self._draw(mean, std, prior.belief, noise)

    def _draw(self, mean: jax.Array, std: jax.Array, belief: jax.Array, noise: jax.Array) -> Latent:
        return Latent(
            mean, std, mean if self.kind == "deterministic" else mean + std * noise, belief
        )


def _check_input(state: Latent, name: str, x: jax.Array, axis: str) -> None:
    shapes = Shapes()
    shapes.check("the state", state.sample, "..., S")
    shapes.check(f"The RSSM's {name}", x, f"..., {axis}")


class _Gaussian(nn.Module):
    size: int
    hidden: tuple[int, ...]
    activation: Activation
    min_std: float

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = hidden_layers(x, self.hidden, self.activation)
        mean, raw = jnp.split(dense(2 * self.size)(x), 2, -1)
        return mean, nn.softplus(raw) + self.min_std


class _Recurrence(nn.Module):
    """FC layers, then a GRU whose three gates share two matrix products."""

    hidden: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, belief: jax.Array, x: jax.Array) -> jax.Array:
        x, size = hidden_layers(x, self.hidden, self.activation), 3 * belief.shape[-1]
        reset, keep, proposed = jnp.split(dense(size, "from_input")(x), 3, -1)
        own_reset, own_keep, recalled = jnp.split(dense(size, "from_belief")(belief), 3, -1)
        proposed = jnp.tanh(proposed + _sigmoid(reset + own_reset) * recalled)
        return proposed + _sigmoid(keep + own_keep) * (belief - proposed)


def _sigmoid(x: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)  # on a CPU, XLA's tanh is cheaper than its logistic
