"""One tiny configuration of each agent, and the cheapest ways to fill its replay.

Tests spend their time in tracing and compiling. So loops are shared, networks have one layer, and
no update is compiled for a test that only looks at what was stored or drawn.
"""

import functools

import jax
from harness import build

from jaxrl_hier.core import Decision
from jaxrl_hier.run._engine.collector import Collector, for_agent

KEY = jax.random.PRNGKey(0)
LEVEL = {"hidden": [4], "batch_size": 4, "capacity": 200}
SAC = LEVEL | {"critic_hidden": [4], "critic_blocks": 0, "layer_norm": False}
HIRO = {"low": LEVEL, "high": LEVEL}
VALUE_PLAN = SAC | {"model": {"hidden": [4], "batch_size": 4}}
PLANET = {
    "model": {"stochastic": 4, "belief": 16, "hidden": [24], "embedding": 12},
    "planner": {"horizon": 5, "candidates": 32, "elites": 6},
    "chunk_length": 8,
    "capacity": 2000,
}
AGENTS = {
    "td3": LEVEL,
    "uvf": LEVEL,
    "sac": SAC,
    "sac-her": SAC,
    "hiro": HIRO,
    "hiro-plan": HIRO | {"model.hidden": [4]},
    "hiro-explore": {"low": LEVEL, "high.capacity": 200, "nodes": 16},
    "value-plan": VALUE_PLAN,
    "value-plan-pixels": VALUE_PLAN | {"keypoints": {"count": 3, "channels": 4, "batch_size": 2}},
    "planet": PLANET,
    "planet-search": PLANET,
    "ppo": {"hidden": [4], "rollout_steps": 8},
    "ppo-recurrent": {"hidden": [8], "rollout_steps": 8, "memory": 8, "sequence_length": 4},
}
_LOOPS = {}


def tiny(preset, env, agent=None, **env_settings):
    """Return the loop of a tiny agent, with any changes. Tests share it, and must not alter it."""
    settings = {"agent": AGENTS[preset]}, {"agent": agent or {}, "env": env_settings}
    if (name := repr((preset, env, settings))) not in _LOOPS:
        _LOOPS[name] = build(preset, env, *settings)[1]
    return _LOOPS[name]


def jitted(function, *arguments):
    """Call a function as one program, and return NumPy arrays."""
    return jax.device_get(jax.jit(function)(*arguments))


@functools.cache
def collected(loop, cycles):
    """Return the learner after some rollouts in a JAX environment, and what each one logged."""
    agent, collector = loop.agent, loop._collector

    def cycle(state, key):
        learner, envs = state
        envs, steps = collector.roll(agent.policy(learner), envs, key)
        learner, metrics = agent.record(learner, for_agent(steps, loop.spec))
        return (learner, envs), metrics

    @jax.jit
    def run(keys):
        start = agent.init(keys[0]), collector.start(keys[1], {})
        (learner, _), metrics = jax.lax.scan(cycle, start, keys[2:])
        return learner, metrics

    return run(jax.random.split(KEY, 2 + cycles))


class Wanderer:
    def __init__(self, space):
        self.space = space

    def act(self, policy, memory, obs, key, *, greedy):
        low, high = self.space.low, self.space.high
        return Decision(jax.random.uniform(key, low.shape, minval=low, maxval=high))


def after_wandering(loop, cycles, read):
    """Return `read(learner)` for a flat agent that has recorded some rollouts of random actions.

    The environment may run on the host. Only what `read` needs is compiled.
    """
    agent, length = loop.agent, loop.agent.schedule.rollout_steps
    wanderer = Wanderer(loop.spec.action_space)
    collector = Collector(wanderer, loop._envs, cycles * length, greedy=False)
    _, steps = collector.roll((), collector.start(KEY, {}), KEY)

    def run(steps, key):
        rollouts = jax.tree.map(lambda x: x.reshape(cycles, length, *x.shape[1:]), steps)
        return read(jax.lax.scan(agent.record, agent.init(key), rollouts)[0])

    return jitted(run, for_agent(steps, loop.spec), KEY)


def drawn(sample, learner, count):
    """Return the batch that `sample(learner, key, count)` draws, without its metrics."""
    return jitted(lambda learner, key: sample(learner, key, count)[0], learner, KEY)


def drawn_after_wandering(loop, cycles, count):
    return after_wandering(loop, cycles, lambda x: loop.agent.sample(x, KEY, count)[0])
