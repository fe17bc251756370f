"""The agents that plan obey `planner.max_change` and `planner.constraint`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from tiny import AGENTS

import jaxrl_hier
from jaxrl_hier.envs import JaxEnv, Outcome


class Heater(JaxEnv):
    """The temperature is 20 plus the last action, and warmer earns more."""

    observation_space, action_space = spaces.Box(10, 50, (1,)), spaces.Box(2, 12, (1,))
    max_episode_steps = 10

    def reset(self, key):
        return (jnp.full(1, 22.0),) * 2

    def step(self, state, action, key):
        return 20 + action, Outcome(20 + action, action[0])


def at_most_28(state, action):
    return state[0] - 28


def training(preset, agent):
    agent = AGENTS.get(preset, {}) | agent
    settings = {"agent": agent, "env.num_envs": 1}
    return jaxrl_hier.Training(preset, env=Heater, settings=settings)


def greedy_actions(run):
    agent, key = run.agent, jax.random.key(0)
    act = jax.jit(lambda *x: agent.act(*x, greedy=True))
    memory, actions = agent.init_memory(), [np.float32([2])]
    for _ in range(9):
        obs = {"observation": 20 + actions[-1], "state": (20 + actions[-1],)}
        obs = obs if agent.spec.roll_out else obs["observation"]
        action, memory, _ = act(agent.policy(run.state), memory, obs, key)
        actions.append(np.array(action))
    return np.float64(actions)[:, 0]


LIMITS = {"planner.max_change": 1.1, "planner.constraint": at_most_28, "planner.horizon": 2}
CRITICS = {"hidden": [16], "critic_hidden": [32], "batch_size": 32, "discount": 0.5}


def test_the_simulator_s_planner_ramps_up_to_the_constraint():
    with training("cem-simulator", LIMITS) as run:
        actions = greedy_actions(run)
    np.testing.assert_allclose(actions, np.minimum(2 + 1.1 * np.arange(10), 8), atol=0.2)
    assert actions.max() <= 8 and abs(np.diff(actions)).max() <= 1.1


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("preset", "agent"),
    [
        ("planet", {"warmup_steps": 200}),
        (
            "value-plan",
            {"warmup_steps": 200, "model": {"hidden": [32]}, "curiosity": None} | CRITICS,
        ),
    ],
)
def test_a_learned_planner_never_jumps_and_stays_near_the_constraint(preset, agent):
    with training(preset, LIMITS | agent) as run:
        run.advance(800)
        stored = run.agent.replay_steps(run.state)
        actions = greedy_actions(run)
    explored = np.float64(stored.action)[:, 0]
    before = np.where(stored.first, 2, np.roll(explored, 1))
    assert 1 < abs(explored - before)[1:].max() <= 1.1 and abs(np.diff(actions)).max() <= 1.1
    assert actions[-3:] == pytest.approx(8, abs=1)
