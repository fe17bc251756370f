"""A trained agent, as a function from observations to actions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core import Agent, Decision, EnvSpec, PyTree, Step, zeros
from jaxrl_hier.core._packing import from_bytes, to_bytes
from jaxrl_hier.envs._checks import REWARD, InfoReader, ObservationReader, as_number
from jaxrl_hier.run._engine.collector import initial_memory


class _Carry(NamedTuple):
    """What an exported policy remembers from one simulator step to the next."""

    key: jax.Array
    """The key is XORed with the first one, so that a state of zeros is the start."""
    steps: jax.Array
    reward: jax.Array
    """This is the sum of the rewards since the last decision."""
    obs: PyTree
    decision: Decision


class Policy:
    """A trained agent for one environment: `action = policy(obs)`, with NumPy in and out.

    Call it at every simulator step: it holds its action for the run's `env.action_repeat`. Call
    `reset` when an episode begins. For use under `jit` or `vmap`, the pure form is
    `policy.agent.act(policy.params, memory, obs, key, greedy=True)`.

    Attributes:
        agent: the agent, rebuilt from the run's settings.
        params: the PyTree that `agent.act` takes.
        extras: what the agent reported with its last action, such as its subgoal.
    """

    def __init__(
        self, agent: Agent, params: PyTree, spec: EnvSpec, *, greedy: bool = True, seed: int = 0
    ) -> None:
        self.agent, self.params, self._repeat = agent, jax.device_put(params), spec.action_repeat
        self._read_obs = ObservationReader(spec.observation_space)
        self._read_info, self._key = InfoReader(spec.signals), jax.random.PRNGKey(seed)
        self._spec, self._first_key, self._greedy = spec, self._key, greedy
        self._decide = jax.jit(functools.partial(self._decide_purely, greedy=greedy))
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. A greedy planner also starts its search's random draws again."""
        self._key = self._first_key if self._greedy else self._key
        self._memory, self._last = initial_memory(self.agent), None
        self._steps, self._reward = 0, 0.0
        self._info: dict[str, Any] = {}
        self.extras: PyTree = ()

    def __call__(self, obs: PyTree, reward: float = 0.0) -> PyTree:
        """Return the action. The `reward` that came with `obs` matters only to `Agent.observe`."""
        self._reward += as_number(REWARD, reward)
        if self._steps % self._repeat == 0:
            self._action = self._choose(obs)
            self._reward, self._info = 0.0, {}
        self._steps += 1
        return jax.tree.map(lambda x: x.copy()[()], self._action)

    def export(self, *, platforms: Sequence[str] | None = None) -> jax.export.Exported:
        """Return this policy as a function that needs only JAX, with its parameters built in.

        It is `(state, obs, reward, first) -> (action, state)`, for every simulator step. The state
        is one array of bytes, which starts as zeros. It holds the agent's memory, the random key
        and the repeated action. `first` is true for an episode's first observation. The
        `platforms`, such as `["cpu", "cuda"]`, are those where it can run. The default is this one.
        """
        obs, reward = zeros(self._spec.observation_space), np.float32(0)
        memory = initial_memory(self.agent)
        decision, key = jax.eval_shape(self._decide, self.params, memory, None, obs, self._key)
        shapes = jax.eval_shape(lambda *x: _Carry(*x), key, np.int32(0), reward, obs, decision)

        def step(state: jax.Array, obs: PyTree, reward: jax.Array, first: jax.Array) -> PyTree:
            carry = self._step_purely(from_bytes(state, shapes), obs, reward, first)
            return carry.decision.action, to_bytes(carry)

        exporter = jax.export.export(jax.jit(step), platforms=platforms)
        try:
            return exporter(jax.eval_shape(to_bytes, shapes), obs, reward, np.False_)
        except NotImplementedError as error:
            raise UsageError(
                f"This policy cannot be exported, as it calls Python while it acts: {error}. "
                "A planner in a Gymnasium simulator does that. Use load_policy."
            ) from error

    def _step_purely(
        self, carry: _Carry, obs: PyTree, reward: jax.Array, first: jax.Array
    ) -> _Carry:
        """Do what `reset` and a call do."""
        steps = jnp.where(first, 0, carry.steps)
        reward = carry.reward + reward
        action, last_memory, extras = carry.decision

        def remembered() -> PyTree:
            if not hasattr(self.agent, "observe"):
                return last_memory
            no, was_first = jnp.array(False), steps == self._repeat
            info = dict.fromkeys(self._read_info.fields, jnp.float32(np.nan))
            step = Step(carry.obs, action, reward, obs, no, no, was_first, info, extras)
            return self.agent.observe(last_memory, step)[0]

        def decide() -> _Carry:
            memory = jax.lax.cond(steps == 0, lambda: initial_memory(self.agent), remembered)
            key = jnp.where(self._greedy & first, 0, carry.key) ^ self._first_key
            decision, key = self._decide(self.params, memory, None, obs, key)
            return _Carry(key ^ self._first_key, steps + 1, jnp.zeros_like(reward), obs, decision)

        def hold() -> _Carry:
            return carry._replace(steps=steps + 1, reward=reward)

        return jax.lax.cond(steps % self._repeat == 0, decide, hold)

    def _add_info(self, info: Mapping[str, Any]) -> None:
        """Keep a step's info for `Agent.observe`, which otherwise gets NaN for each entry."""
        for name, value in self._read_info(info).items():
            self._info[name] = value + (0 if name == "success" else self._info.get(name, 0))

    def _choose(self, obs: PyTree) -> PyTree:
        obs = self._read_obs(obs)
        info = {name: np.float32(self._info.get(name, np.nan)) for name in self._read_info.fields}
        reward = np.float32(self._reward)
        step = self._last and self._last._replace(next_obs=obs, reward=reward, info=info)
        decision, self._key = self._decide(self.params, self._memory, step, obs, self._key)
        action, self.extras = jax.tree.map(
            np.array, jax.device_get((decision.action, decision.extras))
        )
        self._memory = decision.memory
        if hasattr(self.agent, "observe"):
            no: Any = np.False_
            first = np.bool_(step is None)
            self._last = Step(obs, decision.action, no, obs, no, no, first, info, decision.extras)  # type: ignore[assignment,arg-type]
        return action

    def _decide_purely(
        self,
        params: PyTree,
        memory: PyTree,
        step: Step | None,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> tuple[Decision, jax.Array]:
        if step is not None:
            memory, _ = self.agent.observe(memory, step)  # type: ignore[attr-defined]
        key, act_key = jax.random.split(key)
        return Decision(*self.agent.act(params, memory, obs, act_key, greedy=greedy)), key
