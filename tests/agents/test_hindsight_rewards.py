"""A relabelled step pays, and ends, as the task would have under the new goal."""

import functools

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import collect
from probes import box
from tiny import SAC, drawn, drawn_after_wandering, tiny

import jaxrl_hier
from jaxrl_hier.envs import JaxEnv, Outcome

PLAIN = SAC | {"normalize": False, "normalize_rewards": False, "hindsight": 1.0, "n_step": 1}
PLAIN |= {"motion_boost": 0, "motion_rebate": 0, "update_every": 24}
GOALS = spaces.Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), box(1)))


class Road(gymnasium.Env):
    """Drives from 0 to 11, one a step, and crashes there. It pays -1 away from the goal."""

    observation_space, action_space = GOALS, box(2, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = 0, self.draw()
        return self.observe(), {}

    def draw(self):
        return 50

    def observe(self):
        parts = {"observation": 0, "achieved_goal": self.x, "desired_goal": self.goal}
        return {name: np.float32([x]) for name, x in parts.items()}

    def step(self, action):
        self.x += 1
        obs, info = self.observe(), self.tell(action)
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward + self.extra(action), self.ends(), False, info

    def tell(self, action):
        return {"action": np.array(action), "name": "road"} | (
            {"crashed": True, "damage": 100} if self.x == 11 else {}
        )

    def extra(self, action):
        return 0

    def ends(self):
        return self.x == 11

    def compute_reward(self, achieved, desired, info):
        return -float(abs(achieved - desired).max() > 0.5)


class Fined(Road):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - 100 * info.get("crashed", 0)


class Wrecked(Road):
    def compute_reward(self, achieved, desired, info):
        return (
            -info["damage"] if "crashed" in info else super().compute_reward(achieved, desired, {})
        )


class Thirsty(Road):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) * np.square(info["action"]).sum(-1)


class ChargedInStep(Road):
    def extra(self, action):
        return -np.square(action).sum()


class Timed(Road):
    def extra(self, action):
        return -0.01


class Touching(Road):
    """Takes batches, but would charge one step's contact to all of them."""

    def tell(self, action):
        return {"contacts": np.array([False, self.x == 11]), "hits": [3, 4] * (self.x == 11)}

    def compute_reward(self, achieved, desired, info):
        cost = 99 * np.any(info["contacts"]) + bool(info["hits"])
        return -1.0 * (abs(achieved - desired).max(-1) > 0.5) - cost


def shifted():
    return gymnasium.wrappers.TransformReward(Fined(), lambda reward: reward / 10 + 1)


class JaxRoad(JaxEnv):
    observation_space, action_space = GOALS, box(2, 1)

    def observe(self, x):
        return {"observation": 0 * x, "achieved_goal": x, "desired_goal": 0 * x + 50}

    def reset(self, key):
        return jnp.zeros(1), self.observe(jnp.zeros(1))

    def step(self, x, action, key):
        info = {"crashed": x[0] == 10}
        reward = self.compute_reward(x + 1, 50, info)
        return x + 1, Outcome(self.observe(x + 1), reward, info["crashed"], info=info)

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (abs(achieved - desired).max() > 0.5) - 100 * info["crashed"]


def sample(env, agent=(), **settings):
    """Return a batch, and the start, the end and the goal of each of its steps."""
    loop = tiny("sac-her", env, PLAIN | dict(agent), num_envs=2, **settings)
    batch = drawn_after_wandering(loop, 6, 1000)
    return batch, batch.obs.state[:, 1], batch.next_obs.state[:, 1], batch.obs.context[0][:, 0]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (Fined, lambda miss, crash, effort: -miss - 100 * crash),
        (JaxRoad, lambda miss, crash, effort: -miss - 100 * crash),
        (Touching, lambda miss, crash, effort: -miss - 100 * crash),
        (Timed, lambda miss, crash, effort: -miss - 0.01),
        (Wrecked, lambda miss, crash, effort: np.where(crash, -100, -miss)),
        (Thirsty, lambda miss, crash, effort: -miss * effort),
        (ChargedInStep, lambda miss, crash, effort: -miss - effort),
        (shifted, lambda miss, crash, effort: (-miss - 100 * crash) / 10 + 1),
    ],
)
def test_what_does_not_depend_on_the_goal_is_kept(env, expected):
    batch, _, x, goal = sample(env, {"hindsight_goals": "random", "motion_rebate": 0.5})
    assert (goal <= 11).all() and ((x == 11) & (goal == 11)).any()
    rewards = expected(1.0 * (x != goal), 1.0 * (x == 11), np.square(batch.action).sum(-1))
    np.testing.assert_allclose(batch.reward, rewards, atol=1e-5)
    np.testing.assert_array_equal(batch.continues, x != 11)


@pytest.mark.parametrize("env", [Fined, JaxRoad])
def test_a_held_action_pays_for_each_step_that_it_took_and_for_a_crash_once(env):
    batch, start, end, goal = sample(env, action_repeat=3)
    assert set(end - start) == {2, 3}
    rewards = [
        sum(-(x != g) - 100 * (x == 11) for x in range(int(a) + 1, int(b) + 1))
        for a, b, g in zip(start.tolist(), end.tolist(), goal.tolist(), strict=True)
    ]
    np.testing.assert_allclose(batch.reward, rewards)


@pytest.mark.thorough
def test_a_dataset_s_infos_reach_the_task_too(tmp_path, monkeypatch, no_pictures):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    settings = {"agent": PLAIN, "env.num_envs": 2, "eval.episodes": 0}
    with pytest.warns(UserWarning, match="warm-up"):
        run = jaxrl_hier.train("sac-her", tmp_path / "a", env=Thirsty, steps=48, settings=settings)
    jaxrl_hier.export(run, "road-v0")
    settings["agent.data_fraction"] = 1.0
    with jaxrl_hier.Training("sac-her", env=Thirsty, data="road-v0", settings=settings) as training:
        from_data = functools.partial(training.agent.sample, data=training._loop.data[0])
        batch = drawn(from_data, training.state, 200)
    miss = batch.next_obs.state[:, 1] != batch.obs.context[0][:, 0]
    assert miss.any() and not miss.all()
    np.testing.assert_allclose(batch.reward, -np.square(batch.action).sum(-1) * miss, atol=1e-5)


class Near(Road):
    """Ends at its goal, which is 3 to 6, and has no `compute_terminated`."""

    def draw(self):
        return self.np_random.integers(3, 7)

    def ends(self):
        return self.x == self.goal


class NearAndDense(Near):
    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).max(-1)


class NearWithStub(Near):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


class NearByInfo(Near):
    def tell(self, action):
        return {"is_success": self.ends()}

    def compute_terminated(self, achieved, desired, info):
        return info["is_success"]


class Prized(Road):
    """Its goal would pay 1, but is never reached."""

    def draw(self):
        return 500

    def ends(self):
        return False

    def compute_reward(self, achieved, desired, info):
        return 1 + super().compute_reward(achieved, desired, info)


@pytest.mark.parametrize("env", [Near, NearAndDense, NearWithStub, NearByInfo, Prized])
def test_a_new_goal_ends_an_episode_if_the_task_s_own_goals_do(env):
    batch, _, x, goal = sample(env, {"hindsight_goals": "random"})
    np.testing.assert_array_equal(batch.continues, x != goal)


class Passing(Near):
    """Drives on through its goal, for which it pays a bonus that `compute_reward` does not know."""

    def ends(self):
        return self.x == 11

    def extra(self, action):
        return 10 * (self.x == self.goal)


def test_a_bonus_for_arriving_is_never_paid_under_another_goal():
    batch, _, x, goal = sample(Passing)
    assert (batch.reward == 10).any()
    np.testing.assert_array_equal(batch.reward[x != goal], -1)
    np.testing.assert_array_equal(batch.continues, x != 11)


class Stricter(Road):
    """From its third episode on, it must be at the goal itself."""

    episodes = 0

    def reset(self, **keywords):
        self.episodes += 1
        self.radius = 5 if self.episodes < 3 else 0.5
        return super().reset(**keywords)

    def compute_reward(self, achieved, desired, info):
        return -float(abs(achieved - desired).max() > self.radius)


def test_new_goals_are_judged_as_a_curriculum_has_it_now():
    loop = tiny("sac-her", Stricter, PLAIN, num_envs=2)
    batch = drawn(loop.agent.sample, collect(loop, 6), 1000)  # Each rollout is recorded at once.
    x, goal = batch.next_obs.state[:, 1], batch.obs.context[0][:, 0]
    np.testing.assert_array_equal(batch.reward, -1.0 * (x != goal))


class Shaped(Near):
    def extra(self, action):
        return -0.1 * abs(self.x - self.goal)


class FarByInfo(Near):
    def tell(self, action):
        return {"distance": abs(self.x - self.goal)}

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info["distance"]


@pytest.mark.parametrize(
    ("env", "cause"), [(Shaped, "depend on the goal"), (FarByInfo, "from info")]
)
def test_a_reward_that_knows_the_goal_from_elsewhere_is_refused(env, cause):
    with pytest.raises(jaxrl_hier.UsageError, match=cause):
        sample(env)


class Onward(Road):
    """Draws a new goal when it is told that one is reached."""

    most_open, count = 99, 0

    def __init__(self):
        assert Onward.count < self.most_open
        Onward.count += 1

    def close(self):
        Onward.count -= 1

    def draw(self):
        return self.np_random.integers(50, 90)

    def compute_terminated(self, achieved, desired, info):
        if (achieved == desired).all():
            self.goal = self.draw()
        return False


class Alone(Onward):
    most_open = 1


class Connected(Onward):
    """Takes the one connection at its first reset."""

    holder = None

    def reset(self, **keywords):
        assert Connected.holder in (None, self)
        Connected.holder = self
        return super().reset(**keywords)

    def close(self):
        super().close()
        Connected.holder = None if Connected.holder is self else Connected.holder


@pytest.mark.parametrize("env", [Onward, Alone, Connected])
def test_relabelling_leaves_the_environments_in_play_alone(env):
    settings = {"agent": PLAIN, "env.num_envs": 1}
    with jaxrl_hier.Training("sac-her", env=env, settings=settings) as training:
        training.advance(24)
        assert (drawn(training.agent.sample, training.state, 50).reward == 0).any()
        training.advance(24)
        goals = training.agent.replay_arrays(training.state)["next_obs"]["desired_goal"]
    assert [len(set(episode)) for episode in goals[:44].reshape(4, 11)] == [1] * 4
    assert Onward.count == 0
