"""Measure what checking an environment's results costs: the figures of docs/environments.md.

python tests/envs/check_cost.py [ENV ...]

PPO has the cheapest steps, so the checks weigh most there.
All times are CPU times in microseconds for one simulator step, and medians of rounds in which
training, checked steps and unchecked steps take turns. Two compiled programs differ too little
to be timed, so for a JAX environment the compiler's own counts are compared.
No user can turn the checks off, so this replaces private parts, as only tests may.
"""

import sys
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._settings.nested import merge
from jaxrl_hier.envs._checks import Field
from jaxrl_hier.envs._vector import HostVectorEnv
from jaxrl_hier.run._config.schema import check, preset_settings
from jaxrl_hier.run._engine.build import make_agent, make_vector_env
from jaxrl_hier.run._engine.collector import Collector
from jaxrl_hier.run._engine.loop import Loop

ENVS = ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Hopper-v5", "jaxrl_hier/PointMaze-v0"]
ROLLOUT, ROUNDS = 128, 40
KEY = jax.random.PRNGKey(0)


def training(loop):
    """Return a function that trains for one cycle. It returns the number of steps."""
    state = loop.init(KEY)

    def cycle():
        nonlocal state
        state = jax.block_until_ready(loop.advance(state, 1, update=True))
        return loop.cycle_steps

    return cycle


class Unchecked(HostVectorEnv):
    """Steps the environments without their `Checked` wrapper, and only casts what they return."""

    def step(self, state, action, key):
        leaves, structure = jax.tree.flatten(action)
        actions = map(structure.unflatten, zip(*map(np.array, leaves), strict=True))
        observations, scalars = [], []
        for env, own_action in zip(self._envs, actions, strict=True):
            obs, reward, terminated, truncated, info = env.env.step(own_action)
            observations.append(obs.copy() if type(obs) is np.ndarray else obs)
            success = info.get("is_success", info.get("success", np.nan))
            scalars += (reward, terminated, truncated, success)
        reward, terminated, truncated, success = np.array(scalars, np.float32).reshape(-1, 4).T
        return np.array(observations, np.float32), reward, terminated != 0, truncated != 0, success


def host_stepping(envs, *, checked):
    """Replay one recorded result, so that the simulator adds no noise."""
    envs.reset(KEY, {})
    actions = np.array([envs.spec.action_space.sample()] * envs.spec.num_envs)
    result = envs._envs[0].env.step(actions[0])
    for env in envs._envs:
        env.env.step = lambda action: result
    envs = envs if checked else Unchecked(envs._envs, envs.spec)

    def steps():
        for _ in range(ROLLOUT):
            envs.step({}, actions, KEY)
        return ROLLOUT * len(actions)

    return steps


def compiled_work(envs, agent, *, checked):
    """Count a rollout's operations and bytes. Without the checks, each value is only cast."""
    collector, policy = Collector(agent, envs, ROLLOUT, greedy=False), agent.policy(agent.init(KEY))
    traced = Field.traced if checked else lambda field, x: (jnp.asarray(x, field._dtype), True)
    with mock.patch.object(Field, "traced", traced):
        state = jax.eval_shape(collector.start, KEY, {})
        cost = collector.roll.lower(policy, state, KEY).compile().cost_analysis()
    return np.array([cost["flops"], cost["bytes accessed"]])


def step_time(work):
    began = time.process_time()
    steps = work()
    return 1e6 * (time.process_time() - began) / steps


def measure(env_id):
    config = check(merge(preset_settings("ppo"), {"env": {"id": env_id}}))
    envs, *others = (make_vector_env(config.env, config.env.num_envs) for _ in range(3))
    agent = make_agent(config, envs.spec)
    if envs.pure:
        checked, cast = (compiled_work(envs, agent, checked=x) for x in (True, False))
        operations, memory = 1 - cast / checked
        print(f"{env_id}: {operations:.2%} of a rollout's operations, {memory:.2%} of its bytes")
        return
    works = [
        training(Loop(agent, envs)),
        host_stepping(others[0], checked=True),
        host_stepping(others[1], checked=False),
    ]
    step, checked, cast = np.array([[step_time(work) for work in works] for _ in range(ROUNDS)]).T
    step, checks = np.median(step), np.median(checked - cast)
    print(f"{env_id}: step {step:.1f}, checks {checks:.2f}, {checks / step:.1%}", flush=True)


if __name__ == "__main__":
    for env_id in sys.argv[1:] or ENVS:
        measure(env_id)
