import functools

import jax
import numpy as np
import pytest
from probes import Ledge, named

from jaxrl_hier import UsageError
from jaxrl_hier.core import index
from jaxrl_hier.envs import Outcome
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.make_env import make_env


@pytest.mark.parametrize(
    "name",
    [
        named("Ledge"),  # JAX, and ends early
        "CartPole-v1",  # ends early
        "Pendulum-v1",
        "InvertedPendulum-v5",  # ends early
        "Reacher-v5",  # its goal is in the engine's state
        "dm_control/reacher-easy-v0",  # its goal is in the model
        "dm_control/cartpole-swingup-v0",  # has a batched reward
    ],
)
def test_a_plan_earns_what_it_would_in_the_live_environment_which_it_leaves_alone(name):
    if name.startswith("dm_control"):
        pytest.importorskip("dm_control")
    env = make_env(EnvConfig(id=name, action_repeat=3, simulator=True))
    env.action_space.seed(1)
    plans = np.array([[env.action_space.sample() for _ in range(15)] for _ in range(2)])
    roll_out, earned = jax.jit(env.roll_out), np.zeros((2, 15))

    def begin():
        env.reset(seed=7)
        return env.step(plans[0, 0])[0]

    for j, (plan, rewards) in enumerate(zip(plans, earned, strict=True)):
        obs = begin()
        seen, foreseen, continues = roll_out(jax.random.PRNGKey(0), obs["state"], plans)
        for t, action in enumerate(plan):
            following, rewards[t], terminated, *_ = env.step(action)
            assert continues[j, t] == (not terminated)
            if "cartpole-swingup" not in name:
                close = functools.partial(np.testing.assert_allclose, atol=1e-4)
                jax.tree.map(close, index(seen, (j, t)), following["observation"])
            if terminated:
                break
    np.testing.assert_allclose(foreseen, earned, atol=1e-4)
    np.testing.assert_equal(begin(), obs)


def test_a_goal_in_the_model_is_part_of_the_state():
    pytest.importorskip("dm_control")
    env = make_env(EnvConfig(id="dm_control/reacher-easy-v0", simulator=True))
    env.reset(seed=7)
    physics = env.unwrapped.physics
    physics.named.model.geom_pos["target"] = physics.named.data.geom_xpos["finger"]
    obs, reward, *_ = env.step(np.zeros(2))
    assert reward == 1 == env.roll_out(None, obs["state"], np.zeros((1, 1, 2)))[1][0, 0]


class Keyed(Ledge):
    def reset(self, key):
        return (jax.random.key(3), np.zeros(1)), np.zeros(1)

    def step(self, state, action, key):
        return state, Outcome(state[1], jax.random.uniform(state[0]))


def test_a_state_may_hold_a_key():
    env = make_env(EnvConfig(id=f"{__file__}:Keyed", simulator=True))
    foreseen = env.roll_out(jax.random.key(0), env.reset()[0]["state"], np.zeros((2, 1, 1)))[1]
    np.testing.assert_array_equal(foreseen, jax.random.uniform(jax.random.key(3)))


def test_another_kind_of_environment_is_refused():
    with pytest.raises(UsageError, match="Only JAX, MuJoCo and classic"):
        make_env(EnvConfig(id="FrozenLake-v1", simulator=True))
