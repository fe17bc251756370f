"""Regenerate OGBench's maze data (Park et al. 2025), fit the graph search to it, and score that.

    python experiments/maze_logs.py pointmaze-giant-stitch --seeds 91 92

A log is made once, as an NPZ file. It follows the recipe of the published data, whose own seeds are
not known. The ant's teacher is our `sac`. Each finished seed is a line of RESULTS/fit-LOG.jsonl.
"""

import argparse
import functools
import importlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from learning import HERE, run_new_seeds

import jaxrl_hier

LOGS = [
    *(
        f"pointmaze-{maze}-{kind}"
        for kind in ("navigate", "stitch")
        for maze in ("medium", "large", "giant", "teleport")
    ),
    "antmaze-large-stitch",
    "antmaze-giant-stitch",
]
EPISODES, STITCH_MOVES, TEACHER_STEPS = 50, 4, 400_000
TASKS, DIRECT_EPISODES = 5, 10
SIDES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


def directed_ant() -> gymnasium.Env:
    """Return an ant on open ground, which is paid for moving in a direction that it is shown."""
    wrappers = importlib.import_module("ogbench.online_locomotion.wrappers")
    return wrappers.GymXYWrapper(gymnasium.make("online-ant-v0"))


def ant_teacher(folder: Path) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    settings = {"env.action_repeat": 1, "eval.every": 0}
    env = f"{Path(__file__).resolve()}:directed_ant"
    jaxrl_hier.train("sac", folder, env=env, steps=TEACHER_STEPS, settings=settings, trust=True)
    policy = jaxrl_hier.load_policy(folder, trust=True)
    return lambda obs, direction: policy(np.append(obs[2:], direction))


def moves_from(walls: np.ndarray, start: tuple) -> dict[tuple, int]:
    """Return how many moves lead to each cell that can be reached."""
    moves, queue = {start: 0}, [start]
    for cell in queue:
        for other in map(tuple, cell + SIDES):
            if not walls[other] and other not in moves:
                moves[other] = moves[cell] + 1
                queue.append(other)
    return moves


def logged_rows(name: str, folder: Path) -> Iterator[tuple]:
    """Yield each observation with its action, and whether it is its episode's last."""
    importlib.import_module("ogbench")
    body, size, kind = name.split("-")
    rows = 201 if kind == "stitch" else 2_001 if size == "giant" else 1_001
    env = gymnasium.make(f"{body}-{size}-v0", terminate_at_goal=False, max_episode_steps=rows)
    maze, random, walls = env.unwrapped, np.random.default_rng(0), env.unwrapped.maze_map
    np.random.seed(0)  # The mazes draw from the global generator.
    free = [*map(tuple, np.argwhere(walls == 0))]
    straight = [[0, 0, 1, 1], [1, 1, 0, 0]]
    bends = [x for x in free if walls[tuple((x + SIDES).T)].tolist() not in straight]
    teacher, noise = (lambda obs, direction: direction), 0.5
    if body == "antmaze":
        teacher, noise = ant_teacher(folder / "teacher"), 0.2

    @functools.cache
    def subgoal(cell: tuple, goal: tuple) -> np.ndarray:
        return maze.get_oracle_subgoal(maze.ij_to_xy(cell), maze.ij_to_xy(goal))[0]

    def drawn(cells: list[tuple]) -> tuple:
        return cells[random.integers(len(cells))]

    for _ in range(1_000_000 // (rows - 1)):
        start = drawn(free)
        near = [x for x, moves in moves_from(walls, start).items() if moves == STITCH_MOVES]
        goal = drawn((near or [start]) if kind == "stitch" else bends)
        obs, _ = env.reset(options={"task_info": {"init_ij": start, "goal_ij": goal}})
        for row in range(rows):
            way = subgoal(maze.xy_to_ij(obs[:2]), goal) - obs[:2]
            action = teacher(obs, way / (np.linalg.norm(way) + 1e-6))
            action = np.clip(action + random.normal(0, noise, len(action)), -1, 1)
            yield obs, action, row == rows - 1
            obs, *_, info = env.step(action)
            if info["success"] and kind == "navigate":
                maze.set_goal(goal := drawn(bends))


def log_file(name: str, folder: Path) -> Path:
    if not (file := folder / f"{name}.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        obs, actions, ends = zip(*logged_rows(name, folder), strict=True)
        np.savez(file, observations=np.float32(obs), actions=np.float32(actions), timeouts=ends)
    return file


def without_search(folder: Path, env_id: str) -> float:
    """Return the success of a low level that aims straight at the goal."""
    run, env, wins = jaxrl_hier.load_run(folder), gymnasium.make(env_id), []
    reach = run.agent.low.subgoal_bounds(run.state).half_width.min()

    @jax.jit
    def act(obs: jax.Array, goal: jax.Array) -> jax.Array:
        way = goal - obs[:2]
        parts = {"observation": obs, "achieved_goal": obs[:2], "desired_goal": goal}
        subgoal = way * jnp.minimum(1, reach / 2 / jnp.linalg.norm(way))
        return run.agent.low.action(run.state, parts, subgoal)

    np.random.seed(0)
    for episode in range(TASKS * DIRECT_EPISODES):
        obs, info = env.reset(seed=episode, options={"task_id": 1 + episode % TASKS})
        goal, has_won, is_late = info["goal"][:2], False, False
        while not (has_won or is_late):
            obs, _, has_won, is_late, _ = env.step(np.asarray(act(obs, goal)))
        wins.append(has_won)
    return float(np.mean(wins))


def fit_and_score(name: str, seed: int, runs: Path, settings: dict, episodes: int) -> dict:
    data, folder = log_file(name, runs / "logs"), runs / name / str(seed)
    preset = "hiro-explore-ant" if name.startswith("ant") else "hiro-explore"
    settings = {"fit.position": [0, 1], "eval.episodes": 1} | settings
    env, began = f"{name.rpartition('-')[0]}-v0", time.process_time()
    jaxrl_hier.fit(preset, folder, data=data, env=env, seed=seed, settings=settings, progress=False)
    result = {"seed": seed, "cpu_seconds": round(time.process_time() - began)}
    result["rows"] = len(np.load(data)["timeouts"])
    result["without_search"] = without_search(folder, env)
    return result | jaxrl_hier.evaluate(folder, episodes=episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("log", choices=LOGS)
    parser.add_argument("--seeds", type=int, nargs="*", default=[91, 92])
    parser.add_argument("--runs", type=Path, default=Path("runs/mazes"), help="for logs and runs")
    parser.add_argument("--results", type=Path, default=HERE / "results", help="for the scores")
    options = parser.parse_args()
    log_file(options.log, options.runs / "logs")
    file = options.results / f"fit-{options.log}.jsonl"
    run_new_seeds(
        file,
        options.seeds,
        lambda seed: fit_and_score(options.log, seed, options.runs, {}, EPISODES),
    )


if __name__ == "__main__":
    main()
