"""Gymnasium-Robotics' Fetch tasks on MuJoCo 4.2, and scripted demonstrations for them.

    jaxrl-hier train sac-her --env experiments/fetch.py:push --steps 4e5 --out runs/push
    python experiments/fetch.py fetch/pick-and-place-v0
    jaxrl-hier train sac-her --env experiments/fetch.py:pick_and_place --steps 2e5 \
        --data fetch/pick-and-place-v0 --out runs/pick

Gymnasium-Robotics 1.4.2 compares MuJoCo's joint types with NumPy integers, and in MuJoCo 4.2 those
are never equal. `make` gives that one module plain integers.
"""

import argparse
import types
import warnings

import gymnasium
import mujoco
import numpy as np
from gymnasium_robotics.utils import mujoco_utils


def make(name: str, **kwargs: object) -> gymnasium.Env:
    joints = {name: int(x) for name, x in vars(mujoco.mjtJoint).items() if name.startswith("mjJNT")}
    patched = vars(mujoco) | {"mjtJoint": types.SimpleNamespace(**joints)}
    mujoco_utils.mujoco = types.SimpleNamespace(**patched)
    return gymnasium.make(name, **kwargs)


def reach(render_mode: str | None = None) -> gymnasium.Env:
    return make("FetchReach-v4", render_mode=render_mode)


def push(render_mode: str | None = None) -> gymnasium.Env:
    return make("FetchPush-v4", render_mode=render_mode)


def pick_and_place(render_mode: str | None = None) -> gymnasium.Env:
    return make("FetchPickAndPlace-v4", render_mode=render_mode)


def scripted_action(obs: dict[str, np.ndarray]) -> np.ndarray:
    """Hover over the block, descend, close the fingers, and carry it to the goal."""
    to_block, opening = obs["observation"][6:9], obs["observation"][9:11].sum()
    if np.linalg.norm(to_block[:2]) > 0.015:
        move, grip = to_block + np.array([0, 0, 0.06]), 1
    elif np.linalg.norm(to_block) > 0.02:
        move, grip = to_block, 1
    elif opening > 0.055:
        move, grip = to_block, -1
    else:
        move, grip = obs["desired_goal"] - obs["achieved_goal"], -1
    return np.append(15 * move, grip).clip(-1, 1).astype(np.float32)


def record(dataset: str, episodes: int) -> float:
    """Write episodes of the script, with Minari's own collector. Return their rate of success."""
    import minari  # The peers of bench/ load this file too, and do not have it.

    env, successes = minari.DataCollector(pick_and_place()), []
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        truncated = False
        while not truncated:
            obs, _, _, truncated, info = env.step(scripted_action(obs))
        successes.append(info["is_success"])
    with warnings.catch_warnings(action="ignore"):  # Minari asks for an author and a link.
        env.create_dataset(dataset, algorithm_name="A script")
    return float(np.mean(successes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dataset", help="the Minari id of the new dataset")
    parser.add_argument("--episodes", type=int, default=25)
    options = parser.parse_args()
    print(f"The script succeeded in {record(options.dataset, options.episodes):.0%} of them.")
