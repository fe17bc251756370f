"""A trained agent, as a function from observations to actions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import Agent, Decision, EnvSpec, PyTree, Step, zeros
from jaxrl_hier.core._packing import from_bytes, to_bytes
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.core._trees import select
from jaxrl_hier.envs._checks import REWARD, InfoReader, ObservationReader, as_number
from jaxrl_hier.envs._masks import MaskField, with_mask
from jaxrl_hier.run._engine.collector import initial_memory


class _Carry(NamedTuple):
    """What a policy remembers from one simulator step to the next."""

    key: jax.Array
    """The key is XORed with the first one, so that a state of zeros is the start."""
    steps: jax.Array
    reward: jax.Array
    """This is the sum of the rewards since the last decision."""
    info: dict[str, jax.Array]
    """These are the sums of the signals since then, and the latest success."""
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
        self.agent, self.params = agent, jax.device_put(params)
        self._spec, self._first_key, self._greedy = spec, jax.random.PRNGKey(seed), greedy
        self._read_obs = ObservationReader(spec.observation_space)
        self._read_info = InfoReader(spec.signals)
        self._read_mask = MaskField(spec.action_space, "The action mask") if spec.masked else None
        self._no_info: dict[str, Any] = dict.fromkeys(self._read_info.fields, jnp.float32(np.nan))
        self._act = jax.jit(lambda *x: Decision(*agent.act(*x, greedy=greedy)))
        self._step_compiled, self._state = jax.jit(self._step), None
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. A greedy planner also starts its search's random draws again."""
        self._is_first, self._info = True, self._no_info
        self.extras: PyTree = ()

    def __call__(self, obs: PyTree, reward: float = 0.0, *, action_mask: Any = None) -> PyTree:
        """Return the action. The `reward` that came with `obs` matters only to `Agent.observe`.

        A policy that was trained with masks needs the `action_mask`, in any form that the
        environment may give, unless `obs` holds it.
        """
        if self._read_mask:
            if action_mask is None and isinstance(obs, Mapping):
                action_mask = obs.get(ACTION_MASK)
            require(
                action_mask is not None,
                "This policy needs the action mask. Call policy(obs, action_mask=...), with "
                'info["action_mask"] or env.action_masks().',
            )
            obs = with_mask(obs, self._read_mask(action_mask))
        else:
            require(action_mask is None, "This policy was trained without masks, and obeys none.")
        state = self._start if self._state is None else self._state
        inputs = self._read_obs(obs), np.float32(as_number(REWARD, reward)), self._is_first
        *decided, self._state = self._step_compiled(self.params, state, *inputs, self._info)
        action, self.extras = jax.tree.map(np.array, decided)
        self._is_first, self._info = False, self._no_info
        return jax.tree.map(lambda x: x[()], action)

    def export(self, *, platforms: Sequence[str] | None = None) -> jax.export.Exported:
        """Return this policy as a function that needs only JAX, with its parameters built in.

        It is `(state, obs, reward, first) -> (action, state)`, for every simulator step. The state
        is one array of bytes, which starts as zeros. It holds the agent's memory, the random key
        and the repeated action. `first` is true for an episode's first observation. The
        `platforms`, such as `["cpu", "cuda"]`, are those where it can run. The default is this one.

        With masks, `obs` is a dict whose "action_mask" is a flat int8 array. An observation that is
        no dict goes under "observation".
        """

        def step(state: jax.Array, obs: PyTree, reward: jax.Array, first: jax.Array) -> PyTree:
            action, _, state = self._step(self.params, state, obs, reward, first, self._no_info)
            return action, state

        exporter = jax.export.export(jax.jit(step), platforms=platforms)
        obs = zeros(self._spec.observation_space)
        try:
            return exporter(self._start, obs, np.float32(0), np.False_)
        except NotImplementedError as error:
            raise UsageError(
                f"This policy cannot be exported, as it calls Python while it acts: {error}. "
                "A planner in a Gymnasium simulator does that. Use load_policy."
            ) from error

    def _add_info(self, info: Mapping[str, Any]) -> None:
        """Pass the last step's info to `Agent.observe`, which otherwise gets NaN for each entry."""
        self._info = {name: np.float32(x) for name, x in self._read_info(info).items()}

    @functools.cached_property
    def _shapes(self) -> _Carry:
        obs, key, zero = zeros(self._spec.observation_space), self._first_key, np.float32(0)
        decision = jax.eval_shape(self._act, self.params, initial_memory(self.agent), obs, key)
        info = dict.fromkeys(self._no_info, zero)
        return jax.eval_shape(_Carry, key, np.int32(0), zero, info, obs, decision)

    @functools.cached_property
    def _start(self) -> np.ndarray:
        return np.zeros(jax.eval_shape(to_bytes, self._shapes).shape, np.uint8)

    def _step(
        self,
        params: PyTree,
        state: jax.Array,
        obs: PyTree,
        reward: jax.Array,
        first: jax.Array,
        info: Mapping[str, Any],
    ) -> tuple[PyTree, PyTree, jax.Array]:
        """Decide, or hold the last action. Return the action, its extras and the next state."""
        carry, repeat = from_bytes(state, self._shapes), self._spec.action_repeat
        steps, reward = jnp.where(first, 0, carry.steps), carry.reward + reward
        sums = {name: carry.info[name] + x for name, x in info.items()}
        info = sums | {"success": info["success"]}

        def decide() -> _Carry:
            action, memory, extras = carry.decision
            if hasattr(self.agent, "observe"):
                no = jnp.array(False)
                step = Step(carry.obs, action, reward, obs, no, no, steps == repeat, info, extras)
                memory = self.agent.observe(memory, step)[0]
            memory = select(first, initial_memory(self.agent), memory)
            key = jnp.where(self._greedy & first, 0, carry.key) ^ self._first_key
            key, act_key = jax.random.split(key)
            no_reward, no_info = jax.tree.map(jnp.zeros_like, (reward, info))
            decision = self._act(params, memory, obs, act_key)
            return _Carry(key ^ self._first_key, steps + 1, no_reward, no_info, obs, decision)

        def hold() -> _Carry:
            return carry._replace(steps=steps + 1, reward=reward, info=info)

        carry = jax.lax.cond(steps % repeat == 0, decide, hold)
        return carry.decision.action, carry.decision.extras, to_bytes(carry)
