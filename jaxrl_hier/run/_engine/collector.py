"""An agent acting in a vector environment, for training and for evaluation alike."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import Agent, Decision, EnvSpec, PyTree, Step, zeros
from jaxrl_hier.core._packing import host_reader, to_bytes
from jaxrl_hier.core._protocol import HELD_STEPS
from jaxrl_hier.core._trees import batched_zeros, select, stack
from jaxrl_hier.envs._vector import Options, VectorEnv
from jaxrl_hier.run._compilation import jit_unoptimised


class CollectorState(NamedTuple):
    """Where each environment stands between two steps."""

    env: PyTree
    obs: PyTree
    memory: PyTree
    first: PyTree


def initial_memory(agent: Agent) -> PyTree:
    return agent.init_memory() if hasattr(agent, "init_memory") else ()


def simulator_steps(steps: Step) -> PyTree:
    """Count the simulator steps that make up each of a collector's transitions."""
    if HELD_STEPS in steps.info:
        return steps.info[HELD_STEPS].astype(np.int32)
    return np.ones(steps.reward.shape, np.int32)


def for_agent(steps: Step, spec: EnvSpec) -> Step:
    """Return a collector's transitions with only the info that the agent knows of."""
    known = {"success", *spec.signals, *spec.goal_info}
    return steps._replace(info={name: x for name, x in steps.info.items() if name in known})


class Collector:
    """Collects rollouts. JAX environments run in one compiled scan, and others on the host.

    On the host path a step makes one transfer from the device. The memories stay there.
    An agent may end its episodes early in training, but not if they are `scored`. It gets the same
    key for `hold` steps in a row.
    """

    def __init__(
        self,
        agent: Agent,
        envs: VectorEnv,
        length: int,
        *,
        greedy: bool,
        scored: bool = False,
        hold: int = 1,
    ) -> None:
        self._agent, self._envs, self._length = agent, envs, length
        self._greedy, self._scored, self._hold = greedy, scored, hold
        self._decide = self._decide_all if envs.pure else on_host(self._decide_all)
        self._split = self._bridge(self._rollout_keys)
        observe = getattr(agent, "observe", None)
        self._observe = observe and (jax.vmap(observe) if envs.pure else on_host(jax.vmap(observe)))
        self.start = jax.jit(self._start) if envs.pure else self._start
        """`(key, reset options) -> CollectorState`."""
        self.roll = jax.jit(self._roll) if envs.pure else self._roll
        """`(policy, actors, key) -> (actors, Step of [length, num_envs, ...])`."""

    def example(self, policy: PyTree, key: jax.Array) -> Step:
        """Return a rollout of zeros, for its shapes, without touching the environments."""
        num_envs = self._envs.spec.num_envs
        obs, flag, number, memory = batched_zeros(
            (zeros(self._envs.spec.observation_space), False, 0.0, initial_memory(self._agent)),
            num_envs,
        )
        keys = jax.random.split(key, num_envs)
        _, (action, extras, _) = self._decide_all(policy, obs, memory, flag, keys)
        info = dict.fromkeys(self._envs.spec.info_names, number)
        step = Step(obs, action, number, obs, flag, flag, flag, info, extras)
        return batched_zeros(for_agent(step, self._envs.spec), self._length)

    def _bridge(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        if self._envs.pure:
            return function
        compiled = jit_unoptimised(function)
        return lambda *args: jax.tree.map(np.asarray, compiled(*args))

    def _rollout_keys(self, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return each step's keys: one for each action, one to step, and one to restart."""
        acting, stepping, restarting = jax.random.split(key, (self._length, 3)).swapaxes(0, 1)
        acting = acting[np.arange(self._length) // self._hold * self._hold]
        acting = jax.vmap(lambda key: jax.random.split(key, self._envs.spec.num_envs))(acting)
        return acting, stepping, restarting

    def _start(self, key: jax.Array, options: Options) -> CollectorState:
        env, obs = self._envs.reset(key, options)
        num_envs = self._envs.spec.num_envs
        memory = batched_zeros(initial_memory(self._agent), num_envs)
        return CollectorState(env, obs, memory, np.ones(num_envs, bool))

    def _roll(
        self, policy: PyTree, collector: CollectorState, key: jax.Array
    ) -> tuple[CollectorState, Step]:
        step = functools.partial(self._step, policy)
        if self._envs.pure:
            return jax.lax.scan(step, collector, self._split(key))
        steps = []
        for keys in zip(*self._split(key), strict=True):
            collector, transition = step(collector, keys)
            steps.append(transition)
        return collector, stack(steps)

    def _step(
        self, policy: PyTree, collector: CollectorState, keys: Sequence[jax.Array]
    ) -> tuple[CollectorState, Step]:
        memory, (action, extras, safe_action) = self._decide(policy, *collector[1:], keys[0])
        env, outcome = self._envs.step(collector.env, safe_action, keys[1])
        next_obs, reward, terminated, truncated, info = outcome
        signals, first = dict(info or {}), collector.first
        step = Step(
            collector.obs, action, reward, next_obs, terminated, truncated, first, signals, extras
        )
        if self._observe:
            memory, reset = self._observe(memory, for_agent(step, self._envs.spec))
            if not self._scored:
                step = step._replace(truncated=truncated | reset)
        env, obs = self._envs.restart(env, next_obs, step.done, keys[2])
        return CollectorState(env, obs, memory, step.done), step

    def _decide_all(
        self, policy: PyTree, obs: PyTree, memory: PyTree, first: jax.Array, keys: jax.Array
    ) -> tuple[PyTree, PyTree]:
        """Return the memories, and the actions with their extras and their finite copies."""
        act = functools.partial(self._agent.act, policy, greedy=self._greedy)
        memory = select(first, initial_memory(self._agent), memory)
        decision = Decision(*jax.vmap(act)(memory, obs, keys))
        # A NaN is reported after the rollout. Until then the simulator must not choke on it.
        safe_action = jax.tree.map(jnp.nan_to_num, decision.action)
        return decision.memory, (decision.action, decision.extras, safe_action)


def on_host(
    function: Callable[..., tuple[PyTree, PyTree]],
) -> Callable[..., tuple[PyTree, PyTree]]:
    """Compile a function whose first result stays on the device. The second comes in one piece."""

    @jax.jit
    def packed(*arguments: PyTree) -> tuple[PyTree, jax.Array, PyTree]:
        kept, fetched = function(*arguments)
        fetched = jax.tree.map(jnp.asarray, fetched)
        return kept, to_bytes(fetched), _Reader(host_reader(fetched))

    def call(*arguments: PyTree) -> tuple[PyTree, PyTree]:
        kept, data, reader = packed(*arguments)
        return kept, reader.read(data)

    return call


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Reader:
    """Carries out of a compiled function the way to read its bytes."""

    read: Callable[[jax.Array], PyTree]
