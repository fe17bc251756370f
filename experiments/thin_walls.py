"""Fit the graph search to aimless walks of a body with momentum, among walls of no thickness.

python experiments/thin_walls.py --seeds 91 92 93
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from learning import HERE, run_new_seeds

import jaxrl_hier
from jaxrl_hier.envs import JaxEnv, Outcome

SIDE, EPISODES, STEPS = 12.0, 2_000, 150
WALLS = np.float32(
    [
        *([[0, 0], [0, SIDE]], [[0, 0], [SIDE, 0]], [[SIDE, 0], [SIDE, SIDE]]),
        *([[0, SIDE], [SIDE, SIDE]], [[3.1, 0], [3.1, 9.3]], [[5.4, SIDE], [7.9, 2.6]]),
        [[9.7, 7.2], [SIDE, 7.2]],
    ]
)


def cross(a: jax.Array, b: jax.Array) -> jax.Array:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


class ThinWalls(JaxEnv):
    """A puck is pushed from a random start to a random goal. It rebounds weakly from a wall."""

    max_episode_steps, action_space = 600, spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(
        observation=spaces.Box(-np.inf, np.inf, (4,)),
        achieved_goal=spaces.Box(0, SIDE, (2,)),
        desired_goal=spaces.Box(0, SIDE, (2,)),
    )

    def reset(self, key):
        position, goal = jax.random.uniform(key, (2, 2), minval=0.2, maxval=SIDE - 0.2)
        state = {"observation": jnp.append(position, jnp.zeros(2)), "achieved_goal": position}
        return (state | {"desired_goal": goal},) * 2

    def step(self, state, action, key):
        position, velocity = state["observation"].reshape(2, 2)
        velocity = 0.9 * velocity + 0.02 * jnp.clip(action, -1, 1)
        along, offset = WALLS[:, 1] - WALLS[:, 0], WALLS[:, 0] - position
        shares = jnp.stack([cross(offset, along), cross(offset, velocity)]) / cross(velocity, along)
        has_hit = ((shares >= -1e-3) & (shares <= 1.001)).all(0).any()
        position += ~has_hit * velocity
        moved = jnp.append(position, jnp.where(has_hit, -0.3 * velocity, velocity))
        state = state | {"observation": moved, "achieved_goal": position}
        success = jnp.linalg.norm(position - state["desired_goal"]) < 0.5
        return state, Outcome(state, success, terminated=success, info={"success": success})


def aimless_walk(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Hold a random push for 10 steps at a time, with some noise."""
    start_key, push_key, noise_key = jax.random.split(key, 3)
    pushes = jax.random.uniform(push_key, (STEPS // 10, 2), minval=-1).repeat(10, 0)
    actions, env = (
        jnp.clip(pushes + 0.3 * jax.random.normal(noise_key, (STEPS, 2)), -1, 1),
        ThinWalls(),
    )

    def step(state, action):
        return env.step(state, action, key)[0], state["observation"]

    return jax.lax.scan(step, env.reset(start_key)[0], actions)[1], actions


def fit_and_score(seed: int, folder: Path, settings: dict) -> dict:
    obs, actions = jax.vmap(aimless_walk)(jax.random.split(jax.random.PRNGKey(seed), EPISODES))
    data = {"observations": np.reshape(obs, (-1, 4)), "actions": np.reshape(actions, (-1, 2))}
    data["timeouts"] = np.arange(1, EPISODES * STEPS + 1) % STEPS == 0
    settings, began = {"fit.position": [0, 1]} | settings, time.process_time()
    given = {"data": data, "env": ThinWalls, "seed": seed, "settings": settings}
    jaxrl_hier.fit("hiro-explore", folder, **given, progress=False)
    result = {"seed": seed, "cpu_seconds": round(time.process_time() - began)}
    return result | jaxrl_hier.evaluate(folder, episodes=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="*", default=[91, 92, 93])
    parser.add_argument("--runs", type=Path, default=Path("runs/thin-walls"), help="for the runs")
    parser.add_argument("--results", type=Path, default=HERE / "results", help="for the scores")
    options = parser.parse_args()
    file = options.results / "fit-thin-walls.jsonl"
    run_new_seeds(
        file, options.seeds, lambda seed: fit_and_score(seed, options.runs / str(seed), {})
    )


if __name__ == "__main__":
    main()
