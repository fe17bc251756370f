"""Fit PlaNet's model to random episodes, and print how much of the true state its latent has.

    python experiments/state_probe.py planet-pixels jaxrl_hier/PixelPendulum-v0 '{agent.lr: 0.001}'

Each further argument is one variant's settings, in YAML. The task is the pixel pendulum, or one
from DeepMind Control. A ridge regression on random features of the latent predicts each entry of
the state, and is scored by R² on episodes that neither the model nor the regression has seen.
"""

import argparse
import functools
import time
from pathlib import Path

import gymnasium
import jax
import numpy as np
from ruamel.yaml import YAML

import jaxrl_hier
from jaxrl_hier.core import Step, index
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.make_env import make_env

DECISIONS, HELD_OUT, HOLD = 5_000, 0.2, 0.5


def true_state(env: gymnasium.Env) -> dict[str, np.ndarray]:
    inner = env.unwrapped
    if hasattr(inner, "physics"):
        return inner._env.task.get_observation(inner.physics)
    angle, speed, _ = inner.state
    return {"position": np.array([np.cos(angle), np.sin(angle)]), "velocity": speed}


@functools.cache
def _loaded(file: Path) -> dict[str, np.ndarray]:
    return dict(np.load(file))


def episodes(config: EnvConfig, folder: Path) -> dict[str, np.ndarray]:
    """Return random episodes `[T + 1, episodes, ...]`: the action and reward that led to each
    observation, and the true state. Rendering is slow, so they are kept in a file."""
    name = [config.id.split("/")[-1], *config.kwargs, config.action_repeat, config.frame_stack]
    file = folder / f"{'-'.join(map(str, name))}.npz"
    if file.exists():
        return _loaded(file)
    env, random, played = make_env(config), np.random.default_rng(0), []
    env.action_space.seed(0)
    while sum(map(len, played)) < DECISIONS:
        obs, _ = env.reset(seed=len(played))
        action, done = 0 * env.action_space.sample(), False
        rows = [{"obs": obs, "action": action, "reward": 0.0, **true_state(env)}]
        while not done:
            action = action if random.random() < HOLD else env.action_space.sample()
            obs, reward, _, done, _ = env.step(action)
            rows.append({"obs": obs, "action": action, "reward": reward, **true_state(env)})
        played.append(rows)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(file, **{k: np.stack([[x[k] for x in rows] for rows in played], 1) for k in rows[0]})
    return _loaded(file)


def as_steps(data: dict[str, np.ndarray], count: int) -> Step:
    """Return the first `count` episodes end to end, as the steps `[N, 1]` of one environment."""
    times = np.arange(len(data["obs"]) - 1)[:, None].repeat(count, 1)
    obs, action, reward = (data[name][:, :count] for name in ("obs", "action", "reward"))
    flags = times < 0, times == times.max(), times == 0
    steps = Step(obs[:-1], np.float32(action[1:]), np.float32(reward[1:]), obs[1:], *flags, {})
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, 1, *x.shape[2:]), steps)


def r_squared(latents: np.ndarray, target: np.ndarray, count: int) -> float:
    """Fit on the first `count` episodes, and return the other ones' mean R² over the entries."""
    x = (latents - latents.mean((0, 1))) / (latents.std((0, 1)) + 1e-6)
    mixing = np.random.default_rng(0).normal(size=(x.shape[-1], 300)) / np.sqrt(x.shape[-1])
    x = np.concatenate([x, np.maximum(x @ mixing, 0), np.ones_like(x[..., :1])], -1)
    y = target.reshape(*x.shape[:2], -1)
    (x, new_x), (y, new_y) = (
        [part.reshape(-1, z.shape[-1]) for part in np.split(z, [count], 1)] for z in (x, y)
    )
    weights = np.linalg.solve(x.T @ x + 10 * np.eye(x.shape[1]), x.T @ y)
    varies = y.std(0) > 1e-6
    return 1 - np.mean(((new_x @ weights - new_y) ** 2).mean(0)[varies] / y.var(0)[varies])


def probe(training: jaxrl_hier.Training, data: dict[str, np.ndarray], updates: list[int]) -> None:
    agent, learner = training.agent, training.state
    count = round((1 - HELD_OUT) * data["obs"].shape[1])
    steps, record = as_steps(data, count), jax.jit(agent.record, donate_argnums=0)
    length = len(data["obs"]) - 1
    for start in range(0, len(steps.reward), length):
        learner, _ = record(learner, index(steps, slice(start, start + length)))

    update, done = jax.jit(agent.update_model, donate_argnums=0), 0
    began = time.process_time()
    for total in updates:
        while done < total:
            learner, _ = update(learner, jax.random.key(done))
            done += agent.num_updates
        each = zip(data["obs"].swapaxes(0, 1), data["action"].swapaxes(0, 1), strict=True)
        latents = np.stack([agent.filter(learner, x, u[1:]).features for x, u in each], 1)[3:]
        names = data.keys() - {"obs", "action"}
        scores = [f"{x} {r_squared(latents, data[x][3:], count):.3f}" for x in sorted(names)]
        seconds = time.process_time() - began
        print(f"  {done} updates, {seconds:.0f} CPU seconds: {', '.join(scores)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("preset")
    parser.add_argument("env")
    parser.add_argument("variants", nargs="*", default=["{}"])
    parser.add_argument("--updates", type=int, nargs="+", default=[500, 2_000])
    parser.add_argument("--episodes", type=Path, default=Path("runs/probe"), help="kept here")
    options = parser.parse_args()
    for variant in options.variants:
        print(variant, flush=True)
        settings = YAML(typ="safe", pure=True).load(variant)
        settings |= {"env.num_envs": 1, "agent.capacity": 2 * DECISIONS}
        with jaxrl_hier.Training(options.preset, env=options.env, settings=settings) as training:
            probe(training, episodes(training.config.env, options.episodes), options.updates)


if __name__ == "__main__":
    main()
