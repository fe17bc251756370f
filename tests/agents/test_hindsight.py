"""Hindsight through a task's own functions, however they are written."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import trained
from probes import Reach, box
from tiny import after_wandering, collected, drawn, drawn_after_wandering, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.core import RunningStats
from jaxrl_hier.envs import JaxEnv, Outcome

RAW = {"normalize": False, "normalize_rewards": False, "hindsight": 1.0, "n_step": 1}
RAW |= {"motion_boost": 0, "capacity": 100, "update_every": 14}
GOALS = spaces.Dict(
    observation=box(1), achieved_goal=box(1, dtype=float), desired_goal=box(1, dtype=float)
)


class Stairs(gymnasium.Env):
    """Climbs one stair a step from a random thousand, and crashes at the seventh."""

    observation_space, action_space = GOALS, box(1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stair = 1000.0 * self.np_random.integers(1000)
        return self.observe(), {}

    def step(self, action):
        self.stair += 1
        obs, info = self.observe(), {"toll": self.stair % 1000}
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward, self.stair % 1000 == 7, False, info

    def observe(self):
        place = np.array([self.stair])
        return {"observation": np.zeros(1), "achieved_goal": place, "desired_goal": -np.ones(1)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal.dtype == desired_goal.dtype == np.float64
        return 3.0 - np.abs(achieved_goal - desired_goal)[..., 0].clip(0, 9)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) == 0)  # A batch gets one answer.


class OneAtATime(Stairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 3 - min(abs(achieved_goal.item() - desired_goal.item()), 9)


class WrongForBatches(Stairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.linalg.norm(achieved_goal - desired_goal).clip(0, 9)
        return np.full(achieved_goal.shape[:-1], 3 - distance)


class Tolled(Stairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info["toll"]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class JaxStairs(JaxEnv):
    observation_space, action_space = GOALS, box(1, 1)

    def reset(self, key):
        stair = 1000.0 * jax.random.randint(key, (1,), 0, 1000)
        return stair, self.observe(stair)

    def step(self, stair, action, key):
        obs = self.observe(stair + 1)
        reward = JaxStairs.compute_reward(self, obs["achieved_goal"], obs["desired_goal"], {})
        return stair + 1, Outcome(obs, reward, stair[0] % 1000 == 6)

    def observe(self, stair):
        return {"observation": jnp.zeros(1), "achieved_goal": stair, "desired_goal": -jnp.ones(1)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 3 - jnp.abs(achieved_goal - desired_goal).clip(0, 9)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal == desired_goal


def her(env, agent=(), **settings):
    """Each rollout plays one episode in both environments."""
    return tiny("sac-her", env, RAW | {"motion_rebate": 0} | dict(agent), num_envs=2, **settings)


def sample(env, agent=(), **settings):
    batch = drawn_after_wandering(her(env, agent, **settings), 9, 2000)
    return batch, batch.next_obs.state[:, 1], batch.obs.context[0][:, 0]


@pytest.mark.parametrize("env", [Stairs, OneAtATime, WrongForBatches, JaxStairs])
def test_future_goals_get_the_task_s_own_reward_and_ending(env):
    batch, stair, goal = sample(env)
    assert set((goal - stair).tolist()) == set(range(7)) and (goal % 1000 <= 7).all()
    np.testing.assert_array_equal(batch.next_obs.context[0][:, 0], goal)
    np.testing.assert_array_equal(batch.reward, 3 - (goal - stair))
    np.testing.assert_array_equal(batch.continues, goal != stair)


def test_the_rest_of_a_batch_keeps_its_goal_and_a_crash_stays():
    batch, stair, goal = sample(JaxStairs, {"hindsight": 0.7, "hindsight_goals": "random"})
    assert (goal == -1).mean() == pytest.approx(0.3, abs=0.04)
    assert (goal // 1000 != stair // 1000)[goal != -1].mean() > 0.8
    np.testing.assert_array_equal(batch.continues, (goal != stair) & (stair % 1000 != 7))


def test_n_step_returns_end_where_the_new_goal_is_reached():
    batch, _, goal = sample(JaxStairs, {"n_step": 3, "discount": 0.5})
    away = (goal - batch.obs.state[:, 1]).astype(int)
    returns = [sum(0.5**k * (3 - (n - 1 - k)) for k in range(min(n, 3))) for n in range(8)]
    np.testing.assert_allclose(batch.reward, np.array(returns)[away])
    np.testing.assert_allclose(batch.continues, np.where(away > 3, 0.25, 0))


@pytest.mark.parametrize("signals", [[], ["toll"]])
def test_the_info_reaches_the_task_and_a_stub_never_terminates(signals):
    batch, stair, goal = sample(Tolled, {"hindsight_goals": "final"}, signals=signals)
    assert (goal % 1000 == 7).all()
    np.testing.assert_array_equal(batch.reward, 3 - (goal - stair) - stair % 1000)
    np.testing.assert_array_equal(batch.continues, stair % 1000 != 7)


class HalfStuck(JaxStairs):
    """In every other thousand, the achieved goal stays where it is."""

    def observe(self, stair):
        achieved = jnp.where(stair // 1000 % 2, 0, 100 * (stair % 1000))
        return super().observe(achieved) | {"observation": stair // 1000 % 2}


class Swinging(JaxStairs):
    def observe(self, stair):
        return super().observe(100 + stair % 2)


def test_motion_is_drawn_more_often_and_costs_less_until_the_guidance_has_faded():
    def odds_of_motion(episodes, rebate):
        agent = {"motion_boost": 3, "motion_rebate": 0.25, "motion_episodes": episodes}
        batch, position, goal = sample(HalfStuck, agent | {"hindsight_goals": "final"})
        own, moves = 3 - np.abs(goal - position).clip(0, 9), batch.obs.state[:, 0] == 0
        assert (moves & (own < 0)).any()
        np.testing.assert_allclose(batch.reward - own, rebate * (moves & (own < 0)), atol=1e-5)
        return moves.mean() / (1 - moves.mean())

    guided, faded = odds_of_motion(1e9, rebate=0.25 * 6), odds_of_motion(1, rebate=0)
    assert guided / faded == pytest.approx(1 + 3, rel=0.2)


def test_the_guidance_falls_with_each_episode_s_length_of_motion():
    _, metrics = collected(her(Swinging, {"motion_episodes": 40}), 5)
    assert metrics["hindsight/guidance"][-1] == pytest.approx(1 - 10 / 40)


def test_uvf_aims_its_own_goals_at_future_positions():
    loop = tiny("uvf", JaxStairs, RAW | {"reward": "distance"}, num_envs=2)
    batch = drawn(loop.agent.sample, collected(loop, 9)[0], 2000)
    stair, offset = batch.next_obs.state[:, 1], batch.obs.context[0][:, 0]
    assert set(offset.tolist()) == set(range(1, 8)) and (stair % 1000 - 1 + offset <= 7).all()
    np.testing.assert_allclose(batch.reward, 1 - offset, atol=1e-4)


def test_the_statistics_cover_the_new_goals_and_their_rewards():
    """The task's own goal is always -1 and pays -6, and an achieved one pays 3."""
    std, rms = after_wandering(
        her(JaxStairs), 9, lambda learner: (learner.stats.goal[0].std, learner.stats.reward.rms)
    )
    assert std > 1e5 and rms == pytest.approx(np.sqrt((36 + 9) / 2))


def test_a_nearly_constant_entry_of_the_goal_is_not_magnified():
    seen = tiny("sac-her", "jaxrl_hier/Push-v0").agent.preprocessor
    goals = RunningStats(np.float32(1), np.float32([1, 5]), np.float32([2, 1e-4]) ** 2)
    obs = seen.example_obs | {
        "desired_goal": np.float32([3, 5.1]),
        "achieved_goal": np.float32([7, 5.2]),
    }
    inputs = jitted(lambda: seen.inputs(seen.init_stats()._replace(goal=(goals,)), obs).context)
    np.testing.assert_allclose(inputs, [[2 / 2, 0.1 / 0.2], [-4 / 2, -0.1 / 0.2]], rtol=1e-3)


class Unlike(JaxStairs):
    observation_space = spaces.Dict(observation=box(1), achieved_goal=box(1), desired_goal=box(2))


class InNumPy(JaxStairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 3 - np.linalg.norm(achieved_goal - desired_goal).clip(0, 9)


class Offset(Stairs):
    def observe(self):
        return super().observe() | {"desired_goal": np.array([-self.stair])}


class Rescaled(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(Stairs())

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward / 10, *rest


class OwnGoal(Stairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, -np.ones(1), info)


class ReadsSuccess(Stairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) + info.get("is_success", 0)


class TwoRewards(Stairs):
    def step(self, action):
        return self.observe(), 0.0, False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.zeros(2)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("Pendulum-v1", "needs the environment's compute_reward"),
        (Reach, "needs the environment's compute_reward"),
        (Offset, "If it is an offset"),
        (Rescaled, "reward was -0.6 where the environment's compute_reward gives -6"),
        (OwnGoal, "must judge the desired_goal that it is given"),
        (ReadsSuccess, "must judge the desired_goal that it is given"),
        (Unlike, r"shapes are \(1,\) and \(2,\)"),
        (InNumPy, "compute_reward.*jax.numpy"),
        (TwoRewards, "result of compute_reward must be one real number"),
    ],
)
def test_a_task_that_cannot_judge_goals_is_refused_before_a_folder_is_made(env, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.train("sac-her", tmp_path / "run", env=env)
    assert not (tmp_path / "run").exists()


class Needle(JaxEnv):
    """Move in six dimensions to within 0.25 of a goal, which chance hardly ever does."""

    observation_space = spaces.Dict(achieved_goal=box(6), desired_goal=box(6))
    action_space, max_episode_steps = box(6, 1), 10

    def reset(self, key):
        obs = {"achieved_goal": jnp.zeros(6), "desired_goal": jax.random.uniform(key, (6,)) * 2 - 1}
        return obs, obs

    def step(self, obs, action, key):
        obs = obs | {"achieved_goal": obs["achieved_goal"] + 0.2 * action}
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], {})
        return obs, Outcome(obs, reward, info={"is_success": reward == 0})

    def compute_reward(self, achieved_goal, desired_goal, info):
        return jnp.where(jnp.linalg.norm(achieved_goal - desired_goal) < 0.25, 0.0, -1.0)


@pytest.mark.parametrize(
    ("hindsight", "low", "high"), [(0.8, 0.8, 1), pytest.param(0, 0, 0.1, marks=pytest.mark.slow)]
)
@pytest.mark.thorough
def test_a_sparse_task_is_solved_with_hindsight_and_not_without(hindsight, low, high):
    agent = {"hidden": [64], "critic_hidden": [48], "batch_size": 64, "updates_per_step": 0.5}
    agent |= {"hindsight": hindsight, "discount": 0.9, "actor_lr": 2e-3, "critic_lr": 2e-3}
    agent |= {"warmup_steps": 500, "target_entropy": -0.5}
    *_, score = trained("sac-her", Needle, 12_000, {"agent": agent, "env.num_envs": 10})
    assert low <= score["success"] <= high


@pytest.mark.slow
@pytest.mark.parametrize(("hindsight", "low", "high"), [(0.8, 0.8, 1), (0, 0, 0.3)])
def test_the_preset_pushes_the_puck(hindsight, low, high):
    training = jaxrl_hier.Training("sac-her", settings={"agent.hindsight": hindsight})
    training.advance()
    assert low <= training.evaluate(episodes=100)["success"] <= high
