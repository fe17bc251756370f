"""Check `MPC` with its default settings, and time the manual's example of `cem`.

    python experiments/bench/control_defaults.py example linear car

`example` also runs on an earlier version of the library, and needs an idle machine.
"""

import functools
import sys
import time
import timeit

import jax
import numpy as np
from control_race import episode
from control_tasks import ACTION_WEIGHT, STATE_WEIGHTS, TASKS, car_distance
from controllers import CONTENDERS
from scipy.linalg import solve_discrete_are

from jaxrl_hier.planning import cem, model_score

FRESH = range(1000, 1200)


def played(name: str, starts: range) -> list[dict]:
    build, _, defaults = CONTENDERS["ours"]
    controller = build(TASKS[name], candidates=128, iterations=8, **defaults)
    return [episode(TASKS[name], controller, seed) for seed in starts]


def linear() -> dict:
    """The task charges for each next state, so the optimum leaves out the cost of the start."""
    task, starts, q = TASKS["linear"], FRESH[:30], np.diag(STATE_WEIGHTS)
    a, b = np.split(task.step(np, *np.split(np.eye(6), [4], 1)).T, [4], 1)
    to_go = solve_discrete_are(a, b, q, ACTION_WEIGHT * np.eye(2)) - q
    ratios = []
    for seed, result in zip(starts, played("linear", starts), strict=True):
        first, last = task.start(np.random.default_rng(seed)), result["last"]
        ratios.append((result["cost"] + last @ to_go @ last) / (first @ to_go @ first))
    return {"mean cost over Riccati's": np.mean(ratios), "worst": max(ratios)}


def car() -> dict:
    results = played("car", FRESH)
    return {
        "collisions": sum(x["overlap"] > 0 for x in results),
        "broken rate limits": sum(x["breaks_rate"] for x in results),
        "end within 0.5 m": sum(car_distance(np, x["last"]) < 0.5 for x in results),
    }


def example() -> dict:
    def step(x: jax.Array, action: jax.Array, key: jax.Array) -> tuple:
        x = x + action[0]
        return x, -(x**2), 1.0

    def plan(key: jax.Array) -> jax.Array:
        return cem(key, model_score(step, 2.5, discount=0.9), horizon=4, low=[-1], high=[1])[0]

    def milliseconds(function: functools.partial) -> float:
        times = timeit.repeat(lambda: np.asarray(function()), number=1, repeat=21)
        return 1e3 * float(np.median(times))

    key = jax.block_until_ready(jax.random.key(0))
    began = time.perf_counter()
    (jitted := functools.partial(jax.jit(plan), key))().block_until_ready()
    first = time.perf_counter() - began
    eager = milliseconds(functools.partial(plan, key))
    return {"first call, s": first, "jitted, ms": milliseconds(jitted), "without jit, ms": eager}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        results = {"example": example, "linear": linear, "car": car}[name]()
        print(name, {measure: round(float(x), 4) for measure, x in results.items()}, flush=True)
