"""Time three ways to step 20 ants, in steps a second: the figures of docs/speed.md.

python experiments/ant_speed.py
"""

import json
import statistics
import timeit
from pathlib import Path

import gymnasium
import jax
import mujoco
import numpy as np

from jaxrl_hier.envs import AntMaze

COPIES, STEPS, REPEATS = 20, 100, 5
ACTIONS = np.random.default_rng(0).uniform(-30, 30, (STEPS, COPIES, 8)).astype(np.float32)


def batched():
    ant, keys = AntMaze(), jax.random.split(jax.random.key(0), COPIES)

    @jax.jit
    def run():
        states, _ = jax.vmap(ant.reset)(keys)
        return jax.lax.scan(lambda s, a: jax.vmap(ant.step)(s, a, keys), states, ACTIONS)

    return lambda: jax.block_until_ready(run())


def single_environment():
    env = gymnasium.make("jaxrl_hier/AntMaze-v0", threads=1)

    def run():
        for copy in range(COPIES):
            env.reset(seed=copy)
            for action in ACTIONS[:, copy]:
                env.step(action)

    return run


def bare_mj_step():
    model = AntMaze().model
    data = mujoco.MjData(model)

    def run():
        for copy in range(COPIES):
            mujoco.mj_resetData(model, data)
            for action in ACTIONS[:, copy]:
                data.ctrl = action
                mujoco.mj_step(model, data, 5)

    return run


def main() -> None:
    rates = {}
    for way in (batched, single_environment, bare_mj_step):
        _compiling, *seconds = timeit.repeat(way(), number=1, repeat=1 + REPEATS)
        rates[way.__name__] = round(COPIES * STEPS / statistics.median(seconds))
    (Path(__file__).parent / "results/ant_speed.json").write_text(json.dumps(rates) + "\n")
    print(rates)


if __name__ == "__main__":
    main()
