"""Other libraries' environments, each against its own stepping. Absent libraries are skipped."""

import dataclasses
import sys
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl_hier import UsageError
from jaxrl_hier.core import encode
from jaxrl_hier.envs import Brax, Gymnax
from jaxrl_hier.envs._vector import JaxVectorEnv
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.build import make_vector_env

KEY = jax.random.PRNGKey(0)


def opened(name, **settings):
    return make_vector_env(EnvConfig(id=name, **settings), 1)


def outcomes(envs, actions):
    """Return the first state of the one copy, and its outcomes. Nothing is reset."""
    start, _ = jax.jit(envs.reset)(KEY, {})
    _, steps = jax.lax.scan(lambda state, x: envs.step(state, x[None], KEY), start, actions)
    return jax.tree.map(lambda x: x[0], start.env), jax.tree.map(lambda x: x[:, 0], steps)


def test_gymnax_ends_at_its_limit_with_the_true_last_observation():
    gymnax = pytest.importorskip("gymnax")
    if not hasattr(gymnax.make("CartPole-v1")[0], "is_truncated"):
        pytest.skip("earlier versions give no last observation")
    envs = opened("gymnax:CartPole-v1", kwargs={"max_steps_in_episode": 3})
    state, steps = outcomes(envs, jnp.ones(12, int))
    env, params = gymnax.make("CartPole-v1")
    for t in range(3):
        _, state, reward, *_, info = env.step(KEY, state, 1, params.replace(max_steps_in_episode=3))
        np.testing.assert_allclose(steps.obs[t], info["final_observation"], atol=1e-6)
        assert (steps.reward[t], steps.terminated[t], steps.truncated[t]) == (reward, 0, t == 2)
    assert steps.terminated[-1] and envs.spec.action_space == spaces.Discrete(2)


@dataclasses.dataclass(frozen=True)
class Params:
    max_steps_in_episode: int = 3
    falls_at: int = 99
    replace = dataclasses.replace


class OldPole:
    """Stands in for gymnax 0.0.9, whose `done` includes the limit, and which pays until then."""

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=9, shape=(1,))

    action_space = observation_space

    def reset_env(self, key, params):
        return jnp.zeros(1), 0

    def step_env(self, key, time, action, params):
        end = min(params.max_steps_in_episode, params.falls_at)
        return jnp.zeros(1), time + 1, jnp.float32(time < end), time + 1 >= end, {}


def old_pole(**params):
    return Gymnax(OldPole(), Params(**params))


@pytest.mark.parametrize(
    ("kwargs", "limit", "length", "terminates"),
    [({}, None, 3, 0), ({}, 2, 2, 0), ({}, 5, 5, 0), ({"falls_at": 3}, None, 3, 1)],
)
def test_old_gymnax_s_limit_is_no_termination(kwargs, limit, length, terminates):
    envs = opened(f"{__file__}:old_pole", kwargs=kwargs, time_limit=limit)
    _, steps = outcomes(envs, jnp.ones((length, 1)))
    assert steps.reward.tolist() == [1] * length
    assert steps.terminated.tolist() == [0] * (length - 1) + [terminates]
    assert steps.truncated.tolist() == [0] * (length - 1) + [1]


@pytest.mark.parametrize(("limit", "length"), [(None, 3), (2, 2), (5, 5)])
def test_any_gymnax_pays_until_our_limit(limit, length):
    pytest.importorskip("gymnax")
    envs = opened("gymnax:CartPole-v1", kwargs={"max_steps_in_episode": 3}, time_limit=limit)
    _, steps = outcomes(envs, jnp.arange(length) % 2)
    assert steps.reward.tolist() == [1] * length and not steps.terminated.any()
    assert steps.truncated.tolist() == [0] * (length - 1) + [1]


@pytest.mark.parametrize(("limit", "length"), [(400, 10), (6, 6)])
def test_xland_s_rewards_and_its_own_limit_hold_under_ours(limit, length):
    pytest.importorskip("xminigrid")
    envs = opened("xminigrid:MiniGrid-Empty-5x5", kwargs={"max_steps": 10}, time_limit=limit)
    assert outcomes(envs, jnp.ones(11, int))[1].truncated.argmax() + 1 == length
    assert outcomes(envs, jnp.array([0, 0, 1, 0, 0]))[1].reward[-1] == pytest.approx(0.55)


def test_the_wrong_end_of_xland_s_memory_task_is_no_success():
    pytest.importorskip("xminigrid")
    envs, ends = opened("xminigrid:MiniGrid-MemoryS8"), []
    for turn in (1, 2):
        _, steps = outcomes(envs, jnp.array([0] * 8 + [turn, 0]))
        ends.append((steps.terminated[-1], steps.reward[-1] > 0, steps.info["success"][-1]))
    assert sorted(ends) == [(1, 0, 0), (1, 1, 1)]


def test_xland_is_seen_as_codes_and_only_a_win_terminates():
    xminigrid = pytest.importorskip("xminigrid")
    name, actions = "MiniGrid-Empty-5x5", jnp.array([0, 0, 1, 0, 0])
    envs = opened(f"xminigrid:{name}", kwargs={"max_steps": 5})
    timestep, steps = outcomes(envs, actions)
    env, params = xminigrid.make(name, max_steps=5)
    for t, action in enumerate(actions):
        timestep = jax.jit(env.step)(params, timestep, action)
        np.testing.assert_array_equal(steps.obs[t], timestep.observation)
    assert steps.terminated.tolist() == [0, 0, 0, 0, 1] == steps.info["success"].tolist()
    assert steps.truncated.tolist() == [0, 0, 0, 0, 1]
    assert envs.spec.observation_space.nvec[0, 0].tolist() == [13, 12]


class State(NamedTuple):
    obs: dict
    reward: float
    done: float
    metrics: dict


class Slide:
    """Stands in for Brax, with its habits: a float for `done`, and dicts changed in place."""

    action_size = 1

    def reset(self, key):
        return State({"state": jnp.zeros(1)}, 0.0, 0.0, {"height": 0.0})

    def step(self, state, action):
        place = state.obs["state"] + action
        state.metrics.update(height=2 * place[0])
        return State({"state": place}, place[0], jnp.float32(place[0] > 2.5), state.metrics)


def test_brax_s_done_is_a_termination_and_the_limit_is_ours():
    env = Brax(Slide(), episode_length=2)
    envs = JaxVectorEnv(env, 1, env.max_episode_steps, signals=("height",))
    _, steps = outcomes(envs, jnp.ones((3, 1)))
    assert steps.obs["state"][:, 0].tolist() == steps.reward.tolist() == [1, 2, 3]
    assert steps.terminated.tolist() == [0, 0, 1] and steps.truncated[:2].tolist() == [0, 1]
    assert steps.info["height"].tolist() == [2, 4, 6]
    state, _ = env.reset(KEY)
    env.step(state, jnp.ones(1), KEY)
    assert state.metrics["height"] == 0


def slide(**config):
    """Playground keeps a task's length and repeat in a config, for its training wrapper."""
    env = Slide()
    env._config = SimpleNamespace(**config)
    return Brax(env)


def test_playground_s_repeat_holds_an_action_until_the_episode_ends():
    envs = opened(f"{__file__}:slide", kwargs={"episode_length": 5, "action_repeat": 2})
    _, steps = outcomes(envs, jnp.ones((2, 1)))
    assert steps.obs["state"][:, 0].tolist() == [2, 3] and steps.reward.tolist() == [1 + 2, 3]
    assert steps.terminated.tolist() == [0, 1]
    assert outcomes(envs, jnp.zeros((3, 1)))[1].truncated.tolist() == [0, 0, 1]


def test_playground_s_config_hears_of_a_longer_limit():
    kwargs = {"episode_length": 4, "action_repeat": 2}
    assert (
        opened(f"{__file__}:slide", kwargs=kwargs, time_limit=7).env.env._config.episode_length
        == 14
    )


@pytest.mark.parametrize("name", ["AutoResetWrapper", "EpisodeWrapper", "VmapWrapper"])
def test_a_training_wrapper_is_refused(name):
    wrapper = type(name, (SimpleNamespace,), {})(env=Slide())
    with pytest.raises(UsageError, match=f"{name} would give it false steps"):
        Brax(SimpleNamespace(env=wrapper))
    with pytest.raises(UsageError, match=f"{name} would be ignored"):
        Gymnax(wrapper)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["brax:inverted_pendulum", "mujoco_playground:CartpoleBalance"])
def test_a_real_simulator_steps_as_it_does_by_itself(name):
    pytest.importorskip(name.partition(":")[0])
    envs = opened(name, kwargs={"episode_length": 4, "action_repeat": 2})
    state, steps = outcomes(envs, jnp.full((2, 1), 0.1))
    step = jax.jit(envs.env.env.step)
    for t in range(2):
        between = step(state, jnp.full(1, 0.1))
        state = step(between, jnp.full(1, 0.1))
        np.testing.assert_allclose(steps.obs[t], state.obs, atol=1e-4)
        np.testing.assert_allclose(steps.reward[t], between.reward + state.reward, atol=1e-4)
    assert steps.truncated.tolist() == [0, 1] and not steps.terminated.any()


def test_a_missing_library_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_playground", None)
    with pytest.raises(UsageError, match="pip install playground"):
        opened("mujoco_playground:CartpoleBalance")


@pytest.mark.parametrize("name", ["minigrid:MiniGrid-Empty-5x5-v0", "MiniGrid-Empty-5x5-v0"])
def test_minigrid_needs_no_wrapper(name):
    pytest.importorskip("minigrid")
    envs = opened(name)
    space, (state, obs) = envs.spec.observation_space, envs.reset(KEY, {})
    assert list(space) == ["direction", "image"]
    assert encode(space, obs).sum() == 1 + 7 * 7 * 3
    steps = [envs.step(state, np.array([action]), KEY)[1] for action in (2, 2, 1, 2, 2)]
    assert [x.info["success"][0] for x in steps] == [0, 0, 0, 0, 1]


def bare_grid(wrapper):
    from minigrid import wrappers

    return getattr(wrappers, wrapper)(gymnasium.make("MiniGrid-Empty-5x5-v0"))


def test_a_wrapped_minigrid_is_read_as_codes_on_request_and_its_pixels_never():
    pytest.importorskip("minigrid")

    def space(wrapper, **settings):
        envs = opened(f"{__file__}:bare_grid", kwargs={"wrapper": wrapper}, **settings)
        return envs.spec.observation_space

    assert isinstance(space("ImgObsWrapper"), spaces.Box)
    assert space("ImgObsWrapper", categorical=True).nvec[3, 3].tolist() == [11, 6, 4]
    assert isinstance(
        space("DictObservationSpaceWrapper")["image"], spaces.Box
    )  # Runs store it so.
    assert isinstance(space("RGBImgPartialObsWrapper")["image"], spaces.Box)


class Tiles(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (3, 4), np.int8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.int8(np.arange(12).reshape(3, 4) % 3 - 1), {}


def test_a_box_of_codes_becomes_one_hot():
    envs = opened(f"{__file__}:Tiles", categorical=True)
    codes = encode(envs.spec.observation_space, envs.reset(KEY, {})[1])
    np.testing.assert_array_equal(codes.reshape(12, 3), np.eye(3)[np.arange(12) % 3])
    with pytest.raises(UsageError, match="needs a Box of whole numbers"):
        opened("Pendulum-v1", categorical=True)
