"""PPO that also counts where it has been and when it first ended a task. It learns the same."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier.agents import PPO
from jaxrl_hier.core import Agent, Decision, EnvSpec, Metrics, PyTree, Step

CELLS = 144


class Watch(NamedTuple):
    """A learner or a policy, with the counts."""

    inner: PyTree
    visits: jax.Array
    steps: jax.Array
    first_ending: jax.Array
    """0 until an episode has terminated."""


class WatchedPPO(Agent):
    """A cell is the signal "cell", or else a Discrete observation. Other tasks have only cell 0."""

    Config = PPO.Config

    def __init__(self, spec: EnvSpec, config: PPO.Config) -> None:
        self._ppo = ppo = PPO(spec, config)
        self.schedule = ppo.schedule
        if hasattr(ppo, "pictures"):
            self.pictures = lambda policy, episode: ppo.pictures(policy.inner, episode)

    def init(self, key: jax.Array) -> Watch:
        return Watch(self._ppo.init(key), jnp.zeros(CELLS, int), jnp.int32(0), jnp.int32(0))

    def policy(self, learner: Watch) -> Watch:
        return learner._replace(inner=self._ppo.policy(learner.inner))

    def act(
        self, policy: Watch, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        return self._ppo.act(policy.inner, memory, obs, key, greedy=greedy)

    def record(self, learner: Watch, steps: Step) -> tuple[Watch, Metrics]:
        inner, metrics = self._ppo.record(learner.inner, steps)
        cells = steps.info.get("cell", steps.next_obs if steps.next_obs.ndim == 2 else 0)
        ended = steps.terminated.ravel()
        is_first = ended.any() & (learner.first_ending == 0)
        return Watch(
            inner,
            learner.visits.at[jnp.int32(cells)].add(1),
            learner.steps + ended.size,
            jnp.where(is_first, learner.steps + ended.argmax() + 1, learner.first_ending),
        ), metrics

    def update(self, learner: Watch, steps: Step, key: jax.Array) -> tuple[Watch, Metrics]:
        inner, metrics = self._ppo.update(learner.inner, steps, key)
        return learner._replace(inner=inner), metrics
