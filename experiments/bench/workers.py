"""Time PPO on a simulator that waits 4 ms in each step, with 8 workers and with none.

    python experiments/bench/workers.py

It writes experiments/results/workers.json.
"""

import json
import statistics
import time
from pathlib import Path

import gymnasium

ROUNDS, STEPS = 3, 2_048


class Waiting(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: int) -> tuple:
        time.sleep(0.004)
        return self.env.step(action)


def ms_a_step(workers: int) -> float:
    from jaxrl_hier import Training  # Each worker imports this file, and has no use for JAX.

    env = {"id": f"{__file__}:Waiting", "workers": workers}
    with Training("ppo", settings={"env": env}) as training:
        training.advance(2 * STEPS)
        laps = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            training.advance(STEPS)
            laps.append(time.perf_counter() - began)
    return round(1e3 * statistics.median(laps) / STEPS, 3)


if __name__ == "__main__":
    result = {workers: ms_a_step(workers) for workers in (0, 8)}
    (Path(__file__).parents[1] / "results/workers.json").write_text(json.dumps(result) + "\n")
    print(result)
