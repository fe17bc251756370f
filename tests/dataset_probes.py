"""An agent that shows what a dataset gave it, a task of any spaces, and ways to make datasets."""

import json
import warnings

import gymnasium
import jax
import jax.numpy as jnp
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from probes import box

import jaxrl_hier
from jaxrl_hier.core import Agent, Decision, Schedule, zeros


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    return tmp_path / "store"


class Fed(Agent):
    """Always acts 0, and keeps a dataset's steps as it got them."""

    schedule = Schedule(rollout_steps=2)

    def __init__(self, spec):
        self.spec = spec

    def init(self, key):
        return jnp.zeros(())

    def policy(self, learner):
        return learner

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jax.tree.map(jnp.asarray, zeros(self.spec.action_space)))

    def record(self, learner, steps):
        return learner, {}

    def update(self, learner, steps, key, data=None):
        return learner, {}

    def prepare_data(self, steps):
        return steps


class Task(gymnasium.Env):
    """Shows samples of its space for three steps. Tests replace the class's spaces and `info`."""

    observation_space, action_space, info = box(1, 9), box(1, 1), None

    def __init__(self, anything=None):
        self.time = 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.observation_space.seed(0)
        return self.observation_space.sample(), dict.fromkeys(self.info or (), 0)

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 1.0, self.time == 3, False, dict(self.info or {})


def fed(data, env=Task, **settings):
    """Return the steps `[N]` that an agent gets of a dataset, and the run's action repeat."""
    settings = {f"env.{name}": x for name, x in settings.items()}
    with jaxrl_hier.Training(Fed, env=env, data=data, settings=settings) as training:
        steps = jax.tree.map(lambda x: np.asarray(x)[:, 0], training._loop.data[0])
        return steps, training.spec.action_repeat


def trained(folder, env=Task, agent=Fed, **settings):
    settings = {f"env.{name}": x for name, x in settings.items()} | {"eval.episodes": 0}
    return jaxrl_hier.train(agent, folder, env=env, steps=2, settings=settings, progress=False)


def written(name="demo-v0", **changes):
    """Write one episode of two steps, with the spaces of `Task`."""
    episode = {
        "observations": np.zeros((3, 1)),
        "actions": np.zeros((2, 1)),
        "rewards": [1.0, 1.0],
        "terminations": [False, True],
        "truncations": [False, False],
    }
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(**episode | changes)],
            observation_space=Task.observation_space,
            action_space=Task.action_space,
            jpeg_encoding=False,
        )
    return name


def collected(env, actions, name="demo-v0", **options):
    """Record one episode with Minari's own collector, and return it as Minari reads it."""
    with warnings.catch_warnings(action="ignore"):
        env = minari.DataCollector(env, **options)
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        dataset = env.create_dataset(name)
    env.close()
    return dataset[0]


def edit_metadata(store, name, **changes):
    """Change a dataset's metadata. None removes an entry."""
    file = store / name / "data" / "metadata.json"
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: x for key, x in metadata.items() if x is not None}))


def frames(*shape):
    return spaces.Box(0, 255, shape, np.uint8)
