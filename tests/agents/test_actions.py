"""Any action space as a vector, and SAC on each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, trained
from probes import box

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import SoftmaxActor
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.envs import JaxEnv, Outcome

MIXED = spaces.Dict(
    bits=spaces.MultiBinary(2),
    force=spaces.Box(np.float32([[0], [-4]]), np.float32([[2], [0]])),
    rest=spaces.Tuple([spaces.Discrete(3, start=-1), box(1, 10), spaces.Box(1, 2, (1,), np.int16)]),
)
SPACES = [spaces.Discrete(3, start=5), spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), MIXED]


def test_a_vector_has_the_continuous_entries_and_then_the_codes():
    action = {"bits": [1, 0], "force": [[2.0], [-3.0]], "rest": (0, [5.0], [2])}
    action = jax.tree.map(np.array, action, is_leaf=lambda x: isinstance(x, list))
    expected = [1, -0.5, 0.5, *(0, 1), *(1, 0), *(0, 1, 0), *(0, 1)]
    np.testing.assert_allclose(Actions(MIXED).to_model(action), expected)


@pytest.mark.parametrize("space", SPACES)
def test_random_vectors_are_legal_members_of_the_space_and_come_back(space):
    actions = Actions(space)
    mask = jnp.ones(sum(actions.choices), bool).at[-1].set(False)

    @jax.jit
    @jax.vmap
    def there_and_back(key):
        vector = actions.random(key, mask)
        return vector, actions.to_env(vector), actions.to_model(actions.to_env(vector))

    vectors, members, again = jax.device_get(
        there_and_back(jax.random.split(jax.random.key(0), 50))
    )
    np.testing.assert_allclose(again, vectors, atol=1e-6)
    assert vectors.any(0).tolist() == [True] * (actions.size - 1) + [False]
    assert all(space.contains(jax.tree.map(lambda x, i=i: x[i], members)) for i in range(50))


class Switches(JaxEnv):
    """Rewards a lever that matches the observation's sign, unequal bits, and a dial near it."""

    observation_space = box(1)
    action_space = spaces.Dict(
        bits=spaces.MultiBinary(2), dial=box(1, 4), lever=spaces.Discrete(2, start=1)
    )

    def reset(self, key):
        return (jax.random.uniform(key, (1,), minval=-2, maxval=2),) * 2

    def step(self, x, action, key):
        reward = 1.0 * (action["lever"] == 1 + (x[0] > 0)) + (action["bits"].sum() == 1)
        return x, Outcome(x, reward - (action["dial"][0] - x[0]) ** 2 / 4, True)


SMALL = {"hidden": [16], "critic_hidden": [32], "critic_blocks": 0, "batch_size": 32}
SMALL |= {"warmup_steps": 200, "capacity": 5000, "actor_lr": 5e-3, "critic_lr": 5e-3}


@pytest.mark.thorough
def test_sac_learns_a_mixed_action_whose_entries_must_agree():
    agent, learner, score = trained("sac", Switches, 3000, {"agent": SMALL, "env.action_repeat": 1})
    assert score["return_mean"] > 1.85
    steps = agent.replay_steps(learner)
    assert set(steps.action["lever"]) == {1, 2} and steps.action["bits"].shape == (3000, 2)
    best = {"bits": [1, 0], "dial": [1.0], "lever": 2}
    values = agent.q_values(learner, [1.0], best | {"lever": [2, 1]})
    unit = np.sqrt(np.mean(steps.reward**2))
    np.testing.assert_allclose(unit * values.mean(-1), [2, 1], atol=0.25)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("sac", {"n_step": 3, "noise": 0.1, "curiosity": {"bonus": "e3b", "times": "error"}}),
        ("uvf", {"algorithm": "sac", "reward": "task"}),
    ],
)
def test_the_other_settings_work_with_a_mixed_action(preset, settings):
    _, loop = build(preset, Switches, {"agent": SMALL | settings})
    assert any(name.endswith("/discrete_temperature") for name in loop.shapes().metrics.totals)


class Lever(Switches):
    action_space = spaces.Discrete(3)

    def step(self, x, action, key):
        return x, Outcome(x, 1.0 * (action == 1 + (x[0] > 0)), True)


@pytest.mark.thorough
def test_the_softmax_of_the_critics_learns_with_no_actor():
    agent = {"softmax_policy": True} | SMALL
    del agent["hidden"], agent["actor_lr"]
    _, learner, score = trained("sac", Lever, 2000, {"agent": agent})
    assert score["return_mean"] > 0.95 and isinstance(learner.actor_critic.actor, SoftmaxActor)


def test_the_softmax_needs_a_single_choice():
    with pytest.raises(UsageError, match="softmax_policy"):
        build("sac", Switches, {"agent.softmax_policy": True})


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        (Lever, {}, (5, 0.5, "mean")),
        (Lever, {"n_step": 2, "critic_reduction": "min"}, (2, 0.5, "min")),
        ("Pendulum-v1", {}, (1, 1, "auto")),
    ],
)
def test_automatic_settings_follow_the_action_space(env, given, expected):
    config = build("sac", env, {"agent": given})[1].agent.config
    assert (config.n_step, config.updates_per_step, config.critic_reduction) == expected


@pytest.mark.parametrize(("preset", "cause"), [("td3", "Use sac"), ("hiro", "one finite Box")])
def test_an_agent_that_cannot_choose_refuses(preset, cause):
    with pytest.raises(UsageError, match=cause):
        build(preset, Switches)
