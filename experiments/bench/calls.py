"""Time one pure function of each family, with and without `jit`, beside a plain NumPy version.

    python experiments/bench/calls.py

Each has a small and a large input. It writes experiments/results/calls.json, in microseconds.
"""

import json
import timeit
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy.sparse import csgraph, csr_array

from jaxrl_hier import actor_critic, curiosity, distributions, hierarchy, planning, world_model
from jaxrl_hier.replay import ReplayBuffer

RANDOM, KEY = np.random.default_rng(0), jax.random.PRNGKey(0)
SIZES = {"small": 8, "large": 2_048}
Case = tuple[Callable, Callable, tuple]
"""These are our function, the plain one, and the arguments of both."""


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def squashed_sample(n: int) -> Case:
    spec = distributions.for_space(spaces.Box(-1, 1, (6,)), squash=True)

    def plain(params: np.ndarray) -> tuple:
        noise, std = normal(n, 6), np.logaddexp(params[:, 6:], 0)
        action = np.tanh(params[:, :6] + std * noise)
        return action, (-(noise**2) / 2 - np.log(std * 2.5066 * (1.000001 - action**2))).sum(-1)

    return lambda x: spec(x).sample_and_log_prob(seed=KEY), plain, (normal(n, spec.param_size),)


def gae(n: int) -> Case:
    def plain(rewards: np.ndarray, values: np.ndarray, following: np.ndarray) -> np.ndarray:
        advantages = rewards + 0.99 * following - values
        for t in reversed(range(len(rewards) - 1)):
            advantages[t] += 0.99 * 0.95 * advantages[t + 1]
        return advantages

    return lambda *x: actor_critic.gae(*x, discount=0.99, lam=0.95), plain, (*normal(3, 128, n),)


def imagine_policy(n: int) -> Case:
    def ours(start: jax.Array, weights: jax.Array) -> jax.Array:
        def step(x: jax.Array, action: jax.Array, key: jax.Array) -> tuple:
            return jnp.tanh(x @ weights + action), x.sum(-1), 1.0

        return world_model.imagine_policy(KEY, step, lambda x, _: -x, start, horizon=15).reward

    def plain(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        rewards = []
        for _ in range(15):
            rewards.append(x.sum(-1))
            x = np.tanh(x @ weights - x)
        return np.stack(rewards)

    return ours, plain, (normal(n, 64), normal(64, 64) / 8)


def disagreement(n: int) -> Case:
    return curiosity.disagreement, lambda x: x.var(0).mean(-1), (normal(5, n, 64),)


def goal_scores(n: int) -> Case:
    def ours(weights: jax.Array, *arrays: jax.Array) -> jax.Array:
        def actor(obs: jax.Array, goal: jax.Array) -> jax.Array:
            return jnp.tanh(jnp.concatenate([obs, goal], -1) @ weights)

        goals, obs, actions = arrays
        return hierarchy.goal_scores(actor, goals, obs, obs, actions, np.ones((10, n), bool))

    def plain(weights: np.ndarray, goals: np.ndarray, obs: np.ndarray, actions: np.ndarray):
        scores = 0
        for x, action in zip(obs, actions, strict=True):
            inputs = np.concatenate(np.broadcast_arrays(x, goals + obs[0] - x), -1)
            scores -= ((action - np.tanh(inputs @ weights)) ** 2).sum(-1)
        return scores

    return ours, plain, (normal(32, 8), normal(10, n, 16), normal(10, n, 16), normal(10, n, 8))


def cem(n: int) -> Case:
    sizes = {"horizon": 12, "candidates": 4 * n, "elites": n // 2, "iterations": 5}

    def ours(target: jax.Array) -> jax.Array:
        def score(key: jax.Array, plans: jax.Array) -> jax.Array:
            return -((plans - target) ** 2).sum((1, 2))

        return planning.cem(KEY, score, low=-np.ones(6), high=np.ones(6), **sizes)[0]

    def plain(target: np.ndarray) -> np.ndarray:
        mean, std = 0, 1
        for _ in range(5):
            plans = np.clip(mean + std * normal(4 * n, 12, 6), -1, 1)
            elites = plans[np.argsort(((plans - target) ** 2).sum((1, 2)))[: n // 2]]
            mean, std = elites.mean(0), elites.std(0)
        return mean

    return ours, plain, (normal(12, 6) / 3,)


def shortest_paths(n: int) -> Case:
    neighbours, costs = RANDOM.integers(8 * n, size=(8 * n, 8)), 1 + normal(8 * n, 8) ** 2
    starts = np.arange(0, costs.size + 1, 8)
    graph = csr_array((np.float64(costs.ravel()), neighbours.ravel(), starts)).T.tocsr()

    def plain(*_: np.ndarray) -> tuple:
        return csgraph.dijkstra(graph, indices=0, return_predecessors=True)

    return lambda *x: planning.shortest_paths(*x, 0), plain, (neighbours, costs)


def replay_sample(n: int) -> Case:
    items = {"obs": normal(100_000, 24), "action": normal(100_000, 6), "reward": normal(100_000)}

    def plain(buffer: ReplayBuffer) -> dict:
        rows = RANDOM.integers(buffer.size, size=8 * n)
        return {name: x[rows] for name, x in buffer.items.items()}

    return lambda x: x.sample(KEY, 8 * n), plain, (ReplayBuffer(items, 0, 100_000),)


CASES = {
    "`distributions.for_space`, a squashed sample": squashed_sample,
    "`actor_critic.gae`": gae,
    "`world_model.imagine_policy`": imagine_policy,
    "`curiosity.disagreement`": disagreement,
    "`hierarchy.goal_scores`": goal_scores,
    "`planning.cem`": cem,
    "`planning.shortest_paths`": shortest_paths,
    "`replay.ReplayBuffer.sample`": replay_sample,
}


def microseconds(function: Callable, arguments: tuple) -> float:
    """Return the least time of a call, over batches of calls that follow a first one."""
    timer = timeit.Timer(lambda: jax.block_until_ready(function(*arguments)))
    count = max(int(0.02 / min(timer.repeat(2, 1))), 1)
    return round(1e6 * min(timer.repeat(5, count)) / count, 1)


def measure(ours: Callable, plain: Callable, arguments: tuple) -> dict[str, float]:
    on_device = jax.device_put(arguments)
    return {
        "jit": microseconds(jax.jit(ours), on_device),
        "eager": microseconds(ours, on_device),
        "plain": microseconds(plain, arguments),
    }


def main() -> None:
    results = []
    for name, case in CASES.items():
        for size, n in SIZES.items():
            results.append({"call": name, "size": size} | measure(*case(n)))
            print(*results[-1].values(), sep=" | ", flush=True)
    (Path(__file__).parents[1] / "results/calls.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
