"""jaxrl_hier's workloads: the loop and the agents that `train` runs."""

import contextlib
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from ruamel.yaml import YAML
from timing import ANT, GYMNAX_ROLLOUTS, main, report

from jaxrl_hier import Training, train

KEY = jax.random.PRNGKey(0)
LEVEL = {"hidden": [300, 300], "batch_size": 100, "capacity": 200_000, "huber_delta": None}
ON_ANT = {"env": {"id": "Ant-v5", "kwargs": ANT, "num_envs": 10}, "agent.warmup_steps": 1_000}
PLAIN_PPO = {"agent.epochs": 4, "agent.kl_weight": 0}
BURST = 10
"""PlaNet's updates in one call, which maps its working memory anew. `planet-paper` takes 100."""


def rollout_size(training: Training) -> int:
    """Return the steps of one rollout, over all environments."""
    return training.agent.schedule.rollout_steps * training.spec.num_envs


def warmed_up(preset: str, settings: dict) -> Training:
    """Return a training whose next rollout ends with its first update."""
    training = Training(preset, settings=settings)
    schedule, size = training.agent.schedule, rollout_size(training)
    training.advance((schedule.warmup_steps // size + schedule.overlap) * size)
    return training


def time_training(training: Training, rollouts: int) -> None:
    steps = rollouts * rollout_size(training)
    report(lambda: training.advance(steps), steps)


def time_updates(agent: object, learner: object, units: int) -> None:
    update = jax.jit(agent.update, donate_argnums=0)

    def work() -> None:
        nonlocal learner
        learner, _ = jax.block_until_ready(update(learner, None, KEY))

    report(work, units)


def td3(*, updates_only: bool = False, overlap: bool = False) -> None:
    training = warmed_up("td3", ON_ANT | {"agent": LEVEL, "agent.overlap": overlap})
    if updates_only:
        time_updates(training.agent, training.state, rollout_size(training))
    else:
        time_training(training, 3)


def hiro_updates() -> None:
    levels = {"low": LEVEL | {"updates_per_step": 1.0}, "high": LEVEL | {"updates_per_step": 0.1}}
    training = warmed_up("hiro", ON_ANT | {"agent": levels, "agent.goal_space": [0, 1]})
    time_updates(training.agent, training.state, rollout_size(training))


def ppo() -> None:
    time_training(warmed_up("ppo", PLAIN_PPO), 4)


def wide(preset: str) -> None:
    """Time the sizes that the manual gives for thousands of environments, on the point maze."""
    page = (Path(__file__).parents[2] / "docs/accelerators.md").read_text("utf-8")
    sizes = YAML(typ="safe").load(page.partition(f"# wide-{preset}.yaml")[2].partition("```")[0])
    time_training(warmed_up(preset, sizes | {"env.id": "jaxrl_hier/PointMaze-v0"}), 1)


def gymnax_ppo(seeds: int) -> None:
    """Time `train` from one row of metrics to the next. Between turns it waits in its callback."""
    steps, meeting = GYMNAX_ROLLOUTS * 16 * 128, threading.Barrier(2)
    settings = PLAIN_PPO | {"log_every": steps, "eval": {"every": 0, "episodes": 0}}

    def meet_twice() -> None:
        meeting.wait()
        meeting.wait()

    def time_turns() -> None:
        report(meet_twice, seeds * steps)
        meeting.abort()

    def pause(folder: Path, row: dict) -> None:
        if folder.name == f"seed-{seeds - 1}":
            meet_twice()

    threading.Thread(target=time_turns, daemon=True).start()
    meeting.wait()
    options = {"env": "gymnax:CartPole-v1", "seeds": range(seeds), "steps": 10**9}
    with TemporaryDirectory() as out, contextlib.suppress(threading.BrokenBarrierError):
        train("ppo", out, settings=settings, callback=pause, progress=False, **options)


class Blank(gymnasium.Env):
    """Has 6 actions, and observes 17 numbers or an image. It is never stepped."""

    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def __init__(self, image: bool = False) -> None:
        pixels = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.observation_space = pixels if image else gymnasium.spaces.Box(-1, 1, (17,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.observation_space.sample(), {}


def paper_planet(settings: dict, *, image: bool = False) -> tuple[object, object]:
    """Return PlaNet at the paper's sizes, and a learner."""
    env = {"id": Blank, "kwargs.image": image, "pixels": None, "action_repeat": 1, "num_envs": 1}
    agent = {"capacity": 2_000, "update_every": 10 * BURST} | settings
    training = Training("planet-paper", settings={"env": env, "agent": agent})
    return training.agent, training.state


def cem(**settings: object) -> None:
    obs = np.zeros(17, np.float32)
    agent, learner = paper_planet(settings)
    policy, act = agent.policy(learner), jax.jit(agent.act, static_argnames="greedy")
    report(lambda: jax.block_until_ready(act(policy, agent.init_memory(), obs, KEY, greedy=True)))


def pixels(**settings: object) -> None:
    agent, learner = paper_planet(settings, image=True)
    blank = agent.preprocessor.example_row
    rows = jax.tree.map(lambda x: jnp.zeros((500, 1, *x.shape), x.dtype), blank)
    rows = rows._replace(obs=jax.random.bits(KEY, rows.obs.shape, jnp.uint8))
    replay = learner.replay.add(rows, rows, jnp.arange(500)[:, None] == 0)
    time_updates(agent, learner._replace(replay=replay), BURST)


def product() -> None:
    x, multiply = jax.random.normal(KEY, (2000, 2000)), jax.jit(jnp.dot)
    report(lambda: multiply(x, x).block_until_ready())


if __name__ == "__main__":
    main(globals())
