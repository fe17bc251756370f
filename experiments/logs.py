"""Make logs of tasks in simulators, fit presets to them, and score what was fitted.

    python experiments/logs.py cartpole-random value-plan --seeds 98 99 100

A log is made once, as an NPZ file. Each finished seed is a line of RESULTS/fit-LOG-PRESET.jsonl,
and is not run again. The preset `mpc` fits `value-plan` to the cartpole's log without its rewards,
and controls the cart with `MPC`.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from learning import HERE, run_new_seeds

import jaxrl_hier
from jaxrl_hier.planning import MPC, Controller

REPEAT, EPISODES = 2, 10
"""A row of a log is an action that was held for so many steps, as the presets hold it."""
LOGS = {
    "cartpole-random": ("dm_control/cartpole-swingup-v0", 20_000, None),
    "reacher-random": ("dm_control/reacher-easy-v0", 20_000, None),
    "walker-medium": ("dm_control/walker-walk-v0", 100_000, 500),
    "hopper-medium": ("Hopper-v5", 100_000, 1_600),
}
"""Each has its task, its rows, and the return at which `sac` is half trained, or is random."""
LINEAR = "linear"
CART_LIMIT = 1.0


def make_env(env_id: str) -> gymnasium.Env:
    env = gymnasium.make(f"shimmy:{env_id}" if env_id.startswith("dm_control") else env_id)
    return gymnasium.wrappers.FlattenObservation(env)


def hold(env: gymnasium.Env, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
    total = 0.0
    for _ in range(REPEAT):
        obs, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return obs, total, terminated, truncated


def half_trained(env_id: str, level: float) -> jaxrl_hier.Policy:
    """Return the first policy of `sac` whose own episodes, with their noise, reach a return."""
    settings = {"env.action_repeat": REPEAT, "eval.sample": True}
    with jaxrl_hier.Training("sac", env=env_id, seed=0, settings=settings) as training:
        training.advance(5_000)
        while training.evaluate()["return_mean"] < level:
            training.advance(1_000)
        return training.policy(greedy=False)


def simulated_log(env_id: str, rows: int, level: float | None) -> dict[str, np.ndarray]:
    env, steps = make_env(env_id), []
    policy, space = level and half_trained(env_id, level), env.env.observation_space
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(rows):
        seen = gymnasium.spaces.unflatten(space, obs)
        # The policy is asked at every step of the simulator, and holds its own action.
        action = [policy(seen) for _ in range(REPEAT)][-1] if policy else env.action_space.sample()
        following, reward, terminated, truncated = hold(env, action)
        steps.append((obs, action, reward, terminated, truncated, following))
        obs = env.reset()[0] if terminated or truncated else following
    names = "observations", "actions", "rewards", "terminals", "timeouts", "next_observations"
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


def linear_log(rows: int = 20_000) -> dict[str, np.ndarray]:
    """Return one long log of a stable linear system with noise, in units from 0.001 to 10,000."""
    random, units = np.random.default_rng(0), np.logspace(-3, 4, 6)
    rotation, _ = np.linalg.qr(np.eye(6) + 0.15 * random.normal(size=(6, 6)))
    transition, gains = 0.97 * rotation * np.sign(np.diag(rotation)), random.normal(size=(2, 6))
    actions, states = random.uniform(-1, 1, (rows, 2)), [np.zeros(6)]
    for action in actions[:-1]:
        states.append(states[-1] @ transition + 0.2 * action @ gains + random.normal(0, 0.02, 6))
    return {"observations": units * (3 + np.array(states)), "actions": actions * [0.01, 500]}


def log_file(name: str, folder: Path) -> Path:
    if not (file := folder / f"{name}.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(file, **linear_log() if name == LINEAR else simulated_log(*LOGS[name]))
    return file


def logged_return(file: Path) -> float:
    """Return the mean return of the log's whole episodes."""
    log = np.load(file)
    ends = np.flatnonzero(log["terminals"] | log["timeouts"])
    return float(log["rewards"][: ends[-1] + 1].sum() / len(ends))


def control_cart(run: Path, seed: int) -> dict:
    """Score the episodes whose pole stays up in the last quarter, with the cart in its limit."""
    model = jaxrl_hier.load_model(run)

    def step(state: object, action: jax.Array, key: jax.Array) -> tuple:
        state, _, _ = model.step(state, action)
        x, cos, sin, _, turning = model.predict(state)
        upright = cos / jnp.hypot(cos, sin)
        return state, upright - 0.1 * x**2 - 0.005 * (1 + upright) * turning**2, 1.0

    def within_limit(state: object, action: jax.Array) -> jax.Array:
        return jnp.abs(model.predict(state)[0]) - 0.9 * CART_LIMIT

    sizes = {"horizon": 50, "knots": 10, "candidates": 32, "iterations": 1}
    mpc = MPC(step, constraint=within_limit, **model.actions, **sizes)
    controller, env = Controller(mpc, seed=seed), make_env(LOGS["cartpole-random"][0])
    balanced, farthest = [], []
    for episode in range(EPISODES):
        seen, is_over = [env.reset(seed=1_000 * seed + episode)[0]], False
        controller.reset()
        while not is_over:
            obs, _, _, is_over = hold(env, controller(model.encode(seen[-1])))
            seen.append(obs)
        position, cos = np.array(seen).T[:2]
        balanced.append(cos[3 * len(cos) // 4 :].min() > 0.95)
        farthest.append(np.abs(position).max())
    success = np.mean(np.array(balanced) & (np.array(farthest) <= CART_LIMIT))
    return {"success": float(success), "farthest": round(float(max(farthest)), 3)}


def fit_and_score(name: str, preset: str, seed: int, runs: Path, settings: dict) -> dict:
    data = file = log_file(name, runs / "logs")
    folder, given = runs / f"{name}-{preset}" / str(seed), {}
    if preset == "mpc":
        data = {key: x for key, x in np.load(file).items() if key != "rewards"}
    elif name in LOGS:
        given = {"env": LOGS[name][0], "env.action_repeat": REPEAT, "eval.episodes": 1}
    began, own = time.process_time(), "value-plan" if preset == "mpc" else preset
    jaxrl_hier.fit(own, folder, data=data, seed=seed, settings=given | settings, progress=False)
    result = {"seed": seed, "cpu_seconds": round(time.process_time() - began)}
    overall = json.loads((folder / "validation.json").read_text())["overall"]
    result["errors"] = {kind: round(x[-1], 4) for kind, x in overall.items()}
    if preset == "mpc":
        return result | control_cart(folder, seed)
    if name in LOGS:
        result |= jaxrl_hier.evaluate(folder, episodes=EPISODES)
        result["logged_return"] = round(logged_return(file), 1)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("log", choices=[*LOGS, LINEAR])
    parser.add_argument("preset")
    parser.add_argument("--seeds", type=int, nargs="*", default=[98, 99, 100])
    parser.add_argument("--runs", type=Path, default=Path("runs/logs"), help="for logs and runs")
    parser.add_argument("--results", type=Path, default=HERE / "results", help="for the scores")
    options = parser.parse_args()
    log_file(options.log, options.runs / "logs")
    file = options.results / f"fit-{options.log}-{options.preset}.jsonl"
    run_new_seeds(
        file,
        options.seeds,
        lambda seed: fit_and_score(options.log, options.preset, seed, options.runs, {}),
    )


if __name__ == "__main__":
    main()
