"""The manual's pages on using a run, as written. An exported policy runs without the package."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Climber, Dial, HostDial, Reach, Recorder
from released.record import RUNS

import jaxrl_hier
from jaxrl_hier import Training, UsageError, load_run, train
from jaxrl_hier.core import Decision

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(page, marker):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    (block,) = (block for block in blocks if marker in block)
    return block


class Listener(Recorder):
    """Acts on all that `observe` gets, and keeps a typed key and a flag in its memory."""

    def init_memory(self):
        return jnp.ones(1), jax.random.key(3), jnp.array(True)

    def observe(self, memory, step):
        heard = step.reward + step.first + step.action + step.extras + step.obs - 2 * step.next_obs
        return (memory[0] / 2 + heard, jax.random.split(memory[1])[0], ~memory[2]), False

    def act(self, policy, memory, obs, key, *, greedy):
        noise = jax.random.normal(key) + jax.random.normal(memory[1])
        return Decision(jnp.sin(memory[0] + noise + memory[2]), memory, noise)


def is_rewarded(step):
    return step.reward > 0


REPLAY = """
import pickle

class Recording:
    def __init__(self, steps):
        self.steps, self.actions = iter(steps), []

    def reset(self):
        return next(self.steps)[0], {}

    def step(self, action):
        self.actions.append(action)
        return *next(self.steps), False, {}

envs = list(map(Recording, pickle.loads(Path("episodes").read_bytes())))
for env in envs:
    state = play(env, state)
Path("actions").write_bytes(pickle.dumps([env.actions for env in envs]))
"""
BLOCKED = "import sys\nsys.modules.update(dict.fromkeys(['jaxrl_hier', 'flax', 'probes']))\n"
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        pytest.param(Listener, {"env": Dial, "env.action_repeat": 3}, id="observe"),
        pytest.param("hiro-repr", RUNS["hiro-repr"], marks=SLOW),
        pytest.param("planet-cpc", RUNS["planet-cpc"] | {"env.action_repeat": 2}, marks=SLOW),
        pytest.param(
            "uvf", RUNS["uvf"] | {"env": Reach, "agent.redraw_when": is_rewarded}, marks=SLOW
        ),
        pytest.param("hiro-plan", RUNS["hiro-plan"], marks=SLOW),
        pytest.param("ppo", {"env": "Blackjack-v1"}, marks=SLOW),
        pytest.param("td3", {"env": HostDial}, marks=SLOW),
    ],
)
def test_an_exported_policy_acts_the_same_without_the_package(preset, settings, monkeypatch):
    training, rng = Training(preset, settings=settings), np.random.default_rng(0)
    policy, space = (
        training.policy(greedy=preset == "hiro-repr", seed=5),
        training.spec.observation_space,
    )
    monkeypatch.setattr(jaxrl_hier, "load_policy", lambda run: policy)
    exec(example("using-runs.md", "serialize())"), {})

    space.seed(0)
    episodes = [[(space.sample(), rng.normal(), i == n) for i in range(n + 1)] for n in (8, 7)]
    Path("episodes").write_bytes(pickle.dumps(episodes))
    program = BLOCKED + example("using-runs.md", "deserialize") + REPLAY
    subprocess.run([sys.executable, "-c", program], check=True)
    for episode, actions in zip(episodes, pickle.loads(Path("actions").read_bytes()), strict=True):
        policy.reset()
        expected = [policy(obs, reward) for obs, reward, _ in episode[:-1]]
        np.testing.assert_allclose(actions, expected, atol=1e-4)
        assert np.std(expected, axis=0).any()


def test_a_policy_that_calls_python_is_refused():
    with pytest.raises(UsageError, match="calls Python"):
        Training(
            "cem-simulator", env="Pendulum-v1", settings=RUNS["cem-simulator"]
        ).policy().export()


def test_the_example_of_load_run():
    train(Climber, "runs/a", env=Dial, steps=40, settings={"eval.episodes": 0})
    names = {}
    exec(example("using-runs.md", "load_run("), names)
    assert names["before"]([0.0]) != names["after"]([0.0]) == names["state"].action


@pytest.mark.thorough
def test_the_example_of_training_in_memory():
    code, names = example("interactive.md", "Training("), {}
    small = 'settings={"agent": {"hidden": [4], "batch_size": 4, "updates_per_step": 0.02}}'
    exec(code.replace("seed=0", small), names)
    assert names["training"].step == names["training"].state.replay.size == 3000
    assert names["early"].replay.size == 2000 and names["policy"].agent.config.noise == 0.3


class Solved(Dial):
    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(info={"success": True})


def test_the_example_of_a_callback():
    names = {}
    exec(example("interactive.md", "stop_when_solved"), names)
    settings = {"eval.every": 10, "eval.episodes": 1}
    train(Climber, "run", env=Solved, settings=settings, callback=names["stop_when_solved"])
    assert load_run("run").step == 10
