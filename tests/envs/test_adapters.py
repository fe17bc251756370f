"""Atari, DeepMind Control, and MuJoCo's OpenGL contexts."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from jaxrl_hier.envs import FrameStack
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.make_env import make_env, time_limit


def episode_length(env):
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
    return next(t for t in range(1, 5000) if any(env.step(action)[2:4]))


@pytest.mark.parametrize(("limit", "length"), [(1200, 1200), (None, 1000), (30, 30)])
def test_a_time_limit_replaces_that_of_deepmind_control(limit, length):
    pytest.importorskip("dm_control")
    env = make_env(EnvConfig(id="dm_control/pendulum-swingup-v0", time_limit=limit))
    assert episode_length(env) == length


@pytest.mark.parametrize("env_id", ["BreakoutNoFrameskip-v4", "ALE/Breakout-v5"])
def test_atari_from_memory_skips_frames_and_has_a_limit(env_id):
    env = make_env(EnvConfig(id=env_id, kwargs={"obs_type": "ram"}))
    env.reset(seed=0)
    ale = env.unwrapped.ale
    before = ale.getEpisodeFrameNumber()
    obs, *_ = env.step(1)
    assert (ale.getEpisodeFrameNumber() - before, time_limit(env)) == (4, 4500)
    np.testing.assert_array_equal(obs, ale.getRAM(), strict=True)


def test_a_time_limit_replaces_that_of_the_atari_emulator():
    kwargs = {"max_num_frames_per_episode": 60}
    assert episode_length(make_env(EnvConfig(id="ALE/Pong-v5", kwargs=kwargs, time_limit=40))) == 40


DEEPMIND_CONTROL = """
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.make_env import make_env

for task, camera, seconds in [("cartpole-swingup", 0, 0.08), ("quadruped-walk", 2, 0.04)]:
    env = make_env(EnvConfig(id=f"dm_control/{task}-v0", pixels="auto", action_repeat="auto"))
    env.reset(seed=0)
    frame, *_ = env.step(env.action_space.sample())
    physics = env.unwrapped.physics
    assert frame.std() > 10 and (frame == physics.render(64, 64, camera_id=camera)).all(), task
    assert round(physics.time(), 2) == seconds, task
"""

OTHER_CONTEXTS = """
import gc
import gymnasium
from jaxrl_hier.envs import Pixels

def reacher():
    env = gymnasium.make("Reacher-v5", render_mode="rgb_array", width=32, height=32)
    env.unwrapped.model.vis.quality.shadowsize = 16
    return env

env = Pixels(reacher(), 32)
expected, _ = env.reset(seed=0)
assert expected.std() > 10
for other in [lambda: Pixels(reacher(), 32), reacher]:
    other = other()
    other.reset(seed=1)
    other.render()
    assert (env.reset(seed=0)[0] == expected).all(), "beside another"
    other.close()
    assert (env.reset(seed=0)[0] == expected).all(), "after another is closed"
    del other
    gc.collect()
    assert (env.reset(seed=0)[0] == expected).all(), "after another is collected"
"""


FAST_RENDERING = """
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.make_env import make_env

for name, kwargs in [("dm_control/walker-walk-v0", {}), ("Hopper-v5", {"width": 64, "height": 64})]:
    frames = []
    for fast in (False, True, "multisampled"):
        with make_env(EnvConfig(id=name, kwargs=kwargs, pixels=64, fast_rendering=fast)) as env:
            frames.append(env.reset(seed=0)[0].astype(float))
    assert 0.1 < abs(frames[0] - frames[1]).mean() < frames[1].std(), name
    assert abs(frames[1] - frames[2]).mean() > 0.1 and abs(frames[0] - frames[2]).mean() > 0.1, name
"""


@pytest.mark.thorough
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs the system's libosmesa6")
def test_frames_come_from_the_right_camera_context_and_quality(tmp_path):
    """MuJoCo chooses its renderer on import, so the three checks share a new process."""
    code = OTHER_CONTEXTS + "env.close()\n"
    if importlib.util.find_spec("dm_control"):
        code += DEEPMIND_CONTROL + "env.close()\n" + FAST_RENDERING
    env = os.environ | {"MUJOCO_GL": "osmesa"}
    subprocess.run([sys.executable, "-c", code], env=env, cwd=tmp_path, check=True)


class Counter(gymnasium.Env):
    """Its grey view is one array, which it overwrites with the count of steps."""

    action_space = gymnasium.spaces.Discrete(1)
    observation_space = gymnasium.spaces.Dict(
        view=gymnasium.spaces.Box(0, 255, (16, 18), np.uint8),
        stack=gymnasium.spaces.Box(0, 255, (2, 16, 16), np.uint8),
        speed=gymnasium.spaces.Box(0, 1, (2,)),
    )

    def reset(self, *, seed=None, options=None):
        self.obs = {k: np.ones(x.shape, x.dtype) for k, x in self.observation_space.items()}
        return self.obs, {}

    def step(self, action):
        self.obs["view"] += 1
        return self.obs, 0.0, False, False, {}


def test_a_stack_holds_the_latest_frames_of_one_episode():
    env = FrameStack(Counter(), 3)
    seen = [env.reset()[0], *(env.step(0)[0] for _ in range(3)), env.reset()[0]]
    assert all(obs in env.observation_space for obs in seen)
    counts = [obs["view"][:, 5, 5, 0].tolist() for obs in seen]
    assert counts == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [2, 3, 4], [1, 1, 1]]
    assert (seen[2]["stack"].shape, seen[2]["speed"].shape) == ((2, 16, 16), (2,))
