"""A score is the task's own: normalisers and bonuses are refused, and Atari is not clipped."""

import multiprocessing

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from probes import HostCounter

from jaxrl_hier import UsageError
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.build import make_vector_env
from jaxrl_hier.run._engine.make_env import open_env

KEY = jax.random.PRNGKey(0)
ATARI_VECTOR = "ale_py.vector_env:AtariVectorEnv"
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


class Welford:
    def __init__(self):
        self.n, self.mu, self.m2 = 0, 0.0, 0.0

    def push(self, x):
        self.n, change = self.n + 1, x - self.mu
        self.mu += change / self.n
        self.m2 += change * (x - self.mu)


class HoldsMoments(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.parts = {"count": Welford()}


class IsMoments(gymnasium.RewardWrapper):
    def reward(self, reward):
        self.count += 1
        self.var += (reward**2 - self.var) / self.count
        return reward / self.var**0.5


class RangeNormaliser(gymnasium.ObservationWrapper):
    def observation(self, obs):
        self.high = np.maximum(self.high, obs)
        return obs / self.high


class NormalizeObservation(gymnasium.ObservationWrapper):
    """Has the name, but its statistics are fixed."""

    def __init__(self, env):
        super().__init__(env)
        self.mean, self.std, self.count = 0.0, 1.0, 1000

    def observation(self, obs):
        return (obs - self.mean) / self.std


class Holder(HostCounter):
    def __init__(self, env):
        super().__init__()
        self.tasks = [env]


def wrapped(name, place="single", frozen=False, num_envs=2):
    def wrap(env, module=wrappers):
        env = (globals()[name[4:]] if name.startswith("own ") else getattr(module, name))(env)
        if frozen:
            env.update_running_mean = False
        return env

    def one():
        return gymnasium.Wrapper(wrap(HostCounter()))

    if place == "vector":
        vector = SyncVectorEnv([lambda: wrappers.TimeLimit(HostCounter(), 1), HostCounter])
        return gymnasium.vector.VectorWrapper(wrap(vector, wrappers.vector))
    makers = [
        lambda: wrappers.TransformObservation(HostCounter(), abs, one().observation_space),
        one,
    ]
    return {
        "single": one,
        "held": lambda: Holder(one()),
        "sync": lambda: SyncVectorEnv(makers),
        "async": lambda: AsyncVectorEnv(makers, context="fork"),
    }[place]()


def stepped(**kwargs):
    """Return the observations of the last copy after each of two steps."""
    envs, seen = make_vector_env(EnvConfig(id=f"{__file__}:wrapped", kwargs=kwargs), 2), []
    state, _ = envs.reset(KEY, {})
    for _ in range(2):
        state, outcome = envs.step(state, np.zeros((2, 1), np.float32), KEY)
        envs.restart(state, outcome.obs, outcome.truncated, KEY)
        seen.append(outcome.obs[-1, 0])
    envs.close()
    return seen


@pytest.mark.parametrize("place", ["single", "held", "vector", "sync", "async"])
def test_a_normaliser_is_refused_wherever_it_is_unless_it_is_frozen_and_of_observations(place):
    with pytest.raises(UsageError, match="NormalizeObservation keeps running statistics"):
        stepped(name="NormalizeObservation", place=place)
    for frozen in (False, True):
        with pytest.raises(UsageError, match="NormalizeReward scales rewards"):
            stepped(name="NormalizeReward", place=place, frozen=frozen)
    assert stepped(name="NormalizeObservation", place=place, frozen=True) == pytest.approx([1, 2])
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("name", ["HoldsMoments", "IsMoments", "RangeNormaliser"])
def test_a_normaliser_of_one_s_own_is_refused(name):
    with pytest.raises(UsageError, match=f"{name} (keeps running|scales rewards)"):
        stepped(name=f"own {name}")


@pytest.mark.parametrize("name", ["own NormalizeObservation", "RecordEpisodeStatistics"])
def test_fixed_statistics_and_monitors_are_accepted(name):
    assert stepped(name=name) == [1, 2]


def test_the_environment_of_a_stored_run_can_still_be_described():
    config = EnvConfig(id=f"{__file__}:wrapped", kwargs={"name": "NormalizeReward"})
    assert open_env(config, to_step=False).observation_space.shape == (1,)


def grid_with_bonus():
    from minigrid.wrappers import ActionBonus

    return ActionBonus(gymnasium.make("MiniGrid-Empty-5x5-v0"))


def test_a_bonus_from_counts_is_refused():
    pytest.importorskip("minigrid")
    with pytest.raises(UsageError, match="ActionBonus adds a bonus"):
        open_env(EnvConfig(id=f"{__file__}:grid_with_bonus"))


def invaders(num_envs):
    return gymnasium.make_vec("ale_py:ALE/SpaceInvaders-v5", num_envs)


@pytest.mark.parametrize(
    ("name", "kwargs"), [(ATARI_VECTOR, {"game": "space_invaders"}), (f"{__file__}:invaders", {})]
)
def test_an_atari_vector_pays_the_game_s_own_points(name, kwargs):
    """The lowest row of invaders is worth 5 points each."""
    pytest.importorskip("ale_py", "0.12.1")
    envs = make_vector_env(EnvConfig(id=name, kwargs=kwargs), 1)
    state, _ = envs.reset(KEY, {})
    rewards = (envs.step(state, np.int32([1]), KEY)[1].reward[0] for _ in range(200))
    assert next(filter(None, rewards)) == 5
    envs.close()


def test_a_time_limit_replaces_that_of_an_atari_vector():
    pytest.importorskip("ale_py", "0.12.1")
    kwargs = {"game": "breakout", "max_num_frames_per_episode": 4}
    envs = make_vector_env(EnvConfig(id=ATARI_VECTOR, kwargs=kwargs, time_limit=3), 2)
    state, _ = envs.reset(KEY, {})
    steps = [envs.step(state, np.int32([1, 0]), KEY)[1] for _ in range(3)]
    assert [x.truncated[0] for x in steps] == [0, 0, 1]
    assert envs.restart(state, steps[-1].obs, np.array([True, False]), KEY)[1].shape == (
        2,
        4,
        84,
        84,
    )
    envs.close()


@pytest.mark.parametrize("name", ["reward_clipping", "episodic_life", "life_loss_info"])
def test_an_atari_vector_that_is_told_to_change_the_score_is_refused(name):
    pytest.importorskip("ale_py", "0.12.1")
    with pytest.raises(UsageError, match=f"With {name}, no score"):
        open_env(EnvConfig(id=ATARI_VECTOR, kwargs={"game": "pong", name: True}))


def test_an_atari_vector_that_would_hang_is_refused(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ale_py"), "__version__", "0.12.0")
    with pytest.raises(UsageError, match=r"pip install 'ale-py>=0\.12\.1'"):
        open_env(EnvConfig(id=ATARI_VECTOR, kwargs={"game": "pong"}))


def game(clipped):
    env = gymnasium.make("ale_py:PongNoFrameskip-v4")
    env = wrappers.AtariPreprocessing(env, terminal_on_life_loss=not clipped)
    return wrappers.ClipReward(env, -1, 1) if clipped else env


@pytest.mark.parametrize(("clipped", "cause"), [(True, "clips rewards"), (False, "life is lost")])
def test_a_single_game_that_is_clipped_or_cut_at_a_life_is_refused(clipped, cause):
    with pytest.raises(UsageError, match=cause):
        open_env(EnvConfig(id=f"{__file__}:game", kwargs={"clipped": clipped}))
