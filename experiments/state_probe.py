"""Fit PlaNet's model to random episodes, and print how much of the true state its latent holds.

    MUJOCO_GL=osmesa python experiments/state_probe.py '{}' '{agent.lr: 0.001}'

The task is cartpole swingup from frames, and each argument is one variant of `planet-pixels`, in
YAML. A ridge regression predicts each entry of the state from the latent. It is scored by R² on
episodes that neither it nor the model has seen: on filtered states, and on imagined ones.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
from dm_control import suite
from ruamel.yaml import YAML

import jaxrl_hier
from jaxrl_hier.core import Step

FITTED, HELD_OUT = 40, 10
"""These many episodes train the model and the regression, and these many score them."""
SEEN, HORIZON = 4, 6
"""A state counts once it has seen so many frames. Imagined states lie so many decisions ahead."""

Episodes = dict[str, np.ndarray]


def random_episodes(action_repeat: int) -> Episodes:
    """Return `[T + 1, episodes, ...]`: frames, the actions and rewards that led to them, states."""
    env, random = suite.load("cartpole", "swingup", {"random": 0}), np.random.default_rng(0)
    model, data, episodes = env.physics.model, env.physics.data, []
    model.light_castshadow[:], model.mat_reflectance[:], model.vis.quality.shadowsize = 0, 0, 0
    for _ in range(FITTED + HELD_OUT):
        now, action, reward, rows = env.reset(), np.zeros(1), 0.0, []
        while True:
            frame = env.physics.render(64, 64, camera_id=0)
            rows.append({"frame": frame, "action": action, "reward": reward, **now.observation})
            if now.last():
                break
            # A pull toward the middle keeps the cart in the picture.
            action = np.clip(
                random.uniform(-1, 1, 1) - 0.4 * data.qpos[0] - 0.1 * data.qvel[0], -1, 1
            )
            *_, now = held = [env.step(action) for _ in range(action_repeat)]
            reward = sum(step.reward for step in held)
        episodes.append(rows)
    return {name: np.stack([[x[name] for x in rows] for rows in episodes], 1) for name in rows[0]}


def as_steps(episodes: Episodes, number: int) -> Step:
    """Return one episode as the steps `[T, 1]` of an environment."""
    frame, action, reward = (episodes[x][:, number, None] for x in ("frame", "action", "reward"))
    times = np.arange(len(frame) - 1)[:, None]
    flags = times < 0, times == times.max(), times == 0
    return Step(frame[:-1], np.float32(action[1:]), np.float32(reward[1:]), frame[1:], *flags, {})


def r_squared(latents: np.ndarray, target: np.ndarray) -> float:
    """Regress on the latents and random features of them, and return the mean held-out R²."""
    x = (latents - latents.mean((0, 1))) / (latents.std((0, 1)) + 1e-6)
    mixing = np.random.default_rng(0).normal(size=(x.shape[-1], 300)) / np.sqrt(x.shape[-1])
    x = np.concatenate([x, np.maximum(x @ mixing, 0), np.ones_like(x[..., :1])], -1)
    y = target.reshape(*x.shape[:2], -1)
    (x, new_x), (y, new_y) = (
        [part.reshape(-1, z.shape[-1]) for part in np.split(z, [FITTED], 1)] for z in (x, y)
    )
    weights = np.linalg.solve(x.T @ x + 10 * np.eye(x.shape[1]), x.T @ y)
    varies = y.std(0) > 1e-6
    return 1 - np.mean(((new_x @ weights - new_y) ** 2).mean(0)[varies] / y.var(0)[varies])


def probe(training: jaxrl_hier.Training, episodes: Episodes, updates: list[int]) -> None:
    agent, learner = training.agent, training.state
    record, update = (jax.jit(x, donate_argnums=0) for x in (agent.record, agent.update_model))
    for number in range(FITTED):
        learner, _ = record(learner, as_steps(episodes, number))

    @jax.jit
    def latents(learner: object, frames: jax.Array, actions: jax.Array) -> tuple[jax.Array, ...]:
        states = agent.filter(learner, frames, actions[1:])
        starts = jax.tree.map(lambda x: x[SEEN:-HORIZON], states)
        plans = [actions[SEEN + k :][: len(starts.mean)] for k in range(1, HORIZON + 1)]
        imagined = agent.imagine(learner, starts, jax.numpy.stack(plans))
        return states.features[SEEN + HORIZON :], imagined.features[-1]

    names, done, seconds = sorted(episodes.keys() - {"frame", "action"}), 0, 0.0
    for total in updates:
        began = time.process_time()
        while done < total:
            learner, _ = jax.block_until_ready(update(learner, jax.random.key(done)))
            done += agent.num_updates
        seconds += time.process_time() - began
        each = zip(episodes["frame"].swapaxes(0, 1), episodes["action"].swapaxes(0, 1), strict=True)
        both = np.stack([latents(learner, *episode) for episode in each], 2)
        scores = {x: [r_squared(z, episodes[x][SEEN + HORIZON :]) for z in both] for x in names}
        text = ", ".join(f"{name} {now:.3f} / {later:.3f}" for name, (now, later) in scores.items())
        print(f"  {done} updates, {seconds:.0f} CPU seconds: {text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("variants", nargs="*", default=["{}"])
    parser.add_argument("--updates", type=int, nargs="+", default=[2_500])
    parser.add_argument("--episodes", type=Path, default=Path("runs/probe"), help="kept here")
    options = parser.parse_args()
    options.episodes.mkdir(parents=True, exist_ok=True)
    for variant in options.variants:
        print(variant, flush=True)
        settings = YAML(typ="safe", pure=True).load(variant)
        env = "dm_control/cartpole-swingup-v0"
        with jaxrl_hier.Training("planet-pixels", env=env, settings=settings) as training:
            repeat = int(training.config.env.action_repeat)
            file = options.episodes / f"repeat-{repeat}.npz"
            if not file.exists():  # Rendering is slow.
                np.savez(file, **random_episodes(repeat))
            probe(training, dict(np.load(file)), options.updates)


if __name__ == "__main__":
    main()
