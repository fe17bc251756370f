"""Ask the compiler how much memory the gradients of the largest objectives need. Nothing is run.

    python experiments/memory.py

It writes experiments/results/memory.json. The model has the paper's sizes, and chunks of 50 steps.
"""

import json
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

from jaxrl_hier.world_model import RSSM, all_pairs_hinge, overshooting, reward_items

LENGTH, ACTIONS, KEY = 50, 6, jax.random.key(0)


def gigabytes(loss: Callable, *shapes: object) -> float:
    use = jax.jit(jax.grad(loss, (0, 1))).lower(*shapes).compile().memory_analysis()
    return round(
        (use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes) / 1e9, 3
    )


def of_overshooting(batch: int) -> float:
    rssm, rows = RSSM(), (LENGTH, batch)

    def loss(params: dict, posteriors: tuple, actions: jax.Array, mask: jax.Array) -> jax.Array:
        def transition(*inputs: jax.Array) -> tuple:
            return rssm.apply(params, *inputs, method="transition")

        return overshooting(KEY, transition, posteriors, actions, mask, distance=LENGTH)[0]

    params = jax.eval_shape(rssm.init, KEY, jnp.zeros(ACTIONS), jnp.zeros(1024))
    return gigabytes(
        loss, params, rssm.start(rows), jnp.zeros((*rows, ACTIONS)), jnp.ones(rows, bool)
    )


def of_all_pairs(batch: int, **settings: float) -> float:
    def loss(predicted: jax.Array, true: jax.Array, mask: jax.Array) -> jax.Array:
        items = reward_items(true, predicted, mask, window=12)
        return all_pairs_hinge(items, items, **settings)[0]

    rewards = jnp.zeros((LENGTH, batch))
    return gigabytes(loss, rewards, rewards, rewards == 0)


if __name__ == "__main__":
    forms = {"trajectory": {}, "weighted": {"temperature": 1.0}, "rank": {"margin": 1.0}}
    result = {f"overshooting, batch {n}": of_overshooting(n) for n in (50, 100, 200)}
    result |= {f"{name}, batch 500": of_all_pairs(500, **own) for name, own in forms.items()}
    (Path(__file__).parent / "results/memory.json").write_text(json.dumps(result) + "\n")
    print(result)
