"""A hand-written world model, and random batches for it. It uses neither Flax nor the loop."""

import jax
import numpy as np
from one_program import compiled

from jaxrl_hier.world_model import Batch, Filtered, Latent

T, B, A, S, D, E = 6, 3, 2, 4, 5, 7
LENGTHS = np.array([6, 4, 1])
MASK = np.arange(T)[:, None] < LENGTHS
KEY = jax.random.PRNGKey(0)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def latents(seed):
    mean, raw, sample = normal(seed, 3, T, B, S)
    return Latent(mean, 0.5 + abs(raw), sample, normal(seed + 1, T, B, D))


def transition(state, action, noise):
    """Works on NumPy too. Its mean ignores the noise, so that any key gives the same KL."""
    belief = 0.9 * state.belief + action[..., :1]
    mean = 0.5 * state.mean + belief[..., :S] - action[..., 1:]
    std = 0.3 + 0.5 * state.std
    return Latent(mean, std, mean + std * noise, belief)


def filtered(mask=MASK):
    first = np.zeros((T, B), bool)
    first[0, 1] = True
    continues = np.float32(normal(1, T, B) > -1)
    vector = normal(2, T, B, 3)
    batch = Batch(
        vector, {"vector": vector}, normal(3, T, B, A), normal(4, T, B), continues, mask, first
    )
    heads = {"reward": lambda features: features @ normal(5, S + D)}
    return Filtered(batch, normal(6, T, B, E), latents(7), latents(9), transition, heads)


def map_rows(function, inputs):
    """Apply a function to every array of `[T, B, ...]`."""
    rows = jax.tree.map(lambda x: function(x) if np.ndim(x) >= 2 else x, tuple(inputs[:4]))
    return Filtered(*rows, *inputs[4:])


def spoil_padding(inputs):
    def spoil(x):
        x = np.array(x)
        x[~MASK] = np.nan if x.dtype.kind == "f" else x[~MASK]
        return x

    return map_rows(spoil, inputs)


def kl(q, p):
    terms = np.log(p.std / q.std) + (q.std**2 + (q.mean - p.mean) ** 2) / (2 * p.std**2) - 0.5
    return terms.sum(-1)


def initial_params(objective):
    return jax.jit(lambda: objective.init(KEY, filtered()))()


def evaluator(objective):
    """Return `evaluate` as a function of the parameters and the inputs, which compiles once."""

    def run(params, inputs):
        def loss(params, parts):
            return objective.loss(params, inputs._replace(**parts), KEY)

        parts = {name: getattr(inputs, name) for name in ("embeddings", "priors", "posteriors")}
        (value, metrics), (own, others) = jax.value_and_grad(loss, (0, 1), True)(params, parts)
        return value, metrics, {"params": own, **others}

    return compiled(run)


def evaluate(objective, inputs, params=None):
    """Return the loss, the metrics, and the gradients to the parameters and to `inputs`."""
    return evaluator(objective)(initial_params(objective) if params is None else params, inputs)


def reached(gradients):
    return {name for name, tree in gradients.items() if any(map(np.any, jax.tree.leaves(tree)))}
