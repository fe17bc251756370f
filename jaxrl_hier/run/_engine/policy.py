"""A trained agent, as a function from observations to actions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import Agent, Decision, EnvSpec, PyTree, Step, zeros
from jaxrl_hier.core._axes import any_over_batch
from jaxrl_hier.core._packing import from_bytes, to_bytes
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.core._trees import select
from jaxrl_hier.envs._checks import (
    REWARD,
    InfoReader,
    ObservationReader,
    WrongValueError,
    as_number,
)
from jaxrl_hier.envs._masks import MaskField, with_mask
from jaxrl_hier.run._engine.collector import initial_memory, on_host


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
    `reset` when an episode begins. Observations with one more leading axis are a batch, whose rows
    each have their own memory, as from a vector environment. For use under `jit` or `vmap`, the
    pure form is `policy.agent.act(policy.params, memory, obs, key, greedy=True)`.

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
        self._no_info: dict[str, Any] = dict.fromkeys(self._read_info.fields, np.float32(np.nan))
        self._act = jax.jit(lambda *x: Decision(*agent.act(*x, greedy=greedy)))
        self._step_compiled, self._state = on_host(self._step_rows), None
        self.reset()

    def reset(self, done: Any = None) -> None:
        """Forget the last episode, or those of a batch's rows that the flags `done [N]` mark.

        A greedy planner also starts its search's random draws again.
        """
        if done is None:
            self._first: Any = True
            self._info = self._no_info
            self.extras: PyTree = ()
        elif self._state is not None:
            self._first = self._first | _flags(done, self._state.shape[:-1])

    def __call__(self, obs: PyTree, reward: Any = 0.0, *, action_mask: Any = None) -> PyTree:
        """Return the action. The `reward` that came with `obs` matters only to `Agent.observe`.

        A policy that was trained with masks needs the `action_mask`, in any form that the
        environment may give, unless `obs` holds it. A batch has a reward and a mask for each row.
        """
        try:
            inputs = self._inputs(obs, reward, action_mask)
        except WrongValueError as error:
            message = "{} must be {}, but the policy was given {}.".format(*error.args)
            raise UsageError(message) from None
        self._state, (action, self.extras) = self._step_compiled(self.params, *inputs)
        self._first, self._info = False, self._no_info
        return jax.tree.map(lambda x: x.copy()[()], action)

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
            inputs = obs, reward, first, self._no_info, self._first_key
            state, (action, _) = self._step(self.params, state, *inputs)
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
    def _remembers(self) -> bool:
        """Otherwise the state is the key alone, which halves the time of a call."""
        memory = jax.eval_shape(lambda: initial_memory(self.agent))
        return self._spec.action_repeat > 1 or bool(jax.tree.leaves(memory))

    @functools.cached_property
    def _shapes(self) -> PyTree:
        obs, key, zero = zeros(self._spec.observation_space), self._first_key, np.float32(0)
        if not self._remembers:
            return jax.eval_shape(lambda: key)
        decision = jax.eval_shape(self._act, self.params, initial_memory(self.agent), obs, key)
        info = dict.fromkeys(self._no_info, zero)
        return jax.eval_shape(_Carry, key, np.int32(0), zero, info, obs, decision)

    @functools.cached_property
    def _start(self) -> np.ndarray:
        return np.zeros(jax.eval_shape(to_bytes, self._shapes).shape, np.uint8)

    def _inputs(self, obs: PyTree, reward: Any, action_mask: Any) -> tuple[PyTree, ...]:
        """Check a call's arguments, and return the state, observation and numbers of its step."""
        if self._read_mask:
            if action_mask is None and isinstance(obs, Mapping):
                action_mask = obs.get(ACTION_MASK)
            require(
                action_mask is not None,
                "This policy needs the action mask. Call policy(obs, action_mask=...), with "
                'info["action_mask"] or env.action_masks().',
            )
            obs = with_mask(obs, 0)
        else:
            require(action_mask is None, "This policy was trained without masks, and obeys none.")
        rows = self._read_obs.batch_shape(obs)
        if self._read_mask:
            obs = with_mask(obs, self._read_mask.rows(action_mask, rows))
        state, obs = self._state_of(rows), self._read_obs.rows(obs, rows)
        # Each array that is sent costs about as much as a small network.
        numbers = np.empty((*rows, 2 + len(self._info)), np.float32)
        numbers[...] = 0, 0, *self._info.values()
        numbers[..., 0] = self._first
        is_one = not (rows and np.ndim(reward))
        numbers[..., 1] = as_number(REWARD, reward) if is_one else REWARD.rows(reward, rows)
        return state, obs, numbers

    def _state_of(self, rows: tuple[int, ...]) -> PyTree:
        """Return the state for a batch of this shape, which is new if the last one had another."""
        if self._state is not None and (last := self._state.shape[:-1]) == rows:
            return self._state
        require(all(rows), "The batch has no observations.")
        if self._remembers and not np.all(self._first):
            raise UsageError(
                f"The last call had a batch of shape {last}, and this one has {rows}. The policy "
                "remembers each row's episode, so call policy.reset() first."
            )
        # The first row's key goes on, or each new shape would draw the same numbers.
        self._first, state = True, self._start if self._state is None else self._state
        return np.broadcast_to(np.atleast_2d(state)[0], (*rows, *self._start.shape))

    def _step_rows(
        self, params: PyTree, state: jax.Array, obs: PyTree, numbers: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Do `_step` for any batch. The `numbers` are the first flag, the reward and the info."""

        def step(state: jax.Array, obs: PyTree, numbers: jax.Array, row: ArrayLike) -> PyTree:
            first, reward, *info = numbers
            named, key = dict(zip(self._no_info, info, strict=True)), self._first_key.at[0].add(row)
            return self._step(params, state, obs, reward, first > 0, named, key)

        if state.ndim == 1:
            return step(state, obs, numbers, 0)
        return jax.vmap(step)(state, obs, numbers, jnp.arange(len(state), dtype=jnp.uint32))

    def _step(
        self,
        params: PyTree,
        state: jax.Array,
        obs: PyTree,
        reward: jax.Array,
        first: jax.Array,
        info: Mapping[str, Any],
        first_key: jax.Array,
    ) -> tuple[jax.Array, PyTree]:
        """Decide, or hold the last action. Return the next state, and the action and its extras."""
        carry, repeat = from_bytes(state, self._shapes), self._spec.action_repeat

        def act(key: jax.Array, memory: PyTree) -> tuple[jax.Array, Decision]:
            key, act_key = jax.random.split(jnp.where(self._greedy & first, 0, key) ^ first_key)
            return key ^ first_key, self._act(params, memory, obs, act_key)

        if not self._remembers:
            key, (action, _, extras) = act(carry, initial_memory(self.agent))
            return to_bytes(key), (action, extras)
        steps, reward = jnp.where(first, 0, carry.steps), carry.reward + reward
        sums = {name: carry.info[name] + x for name, x in info.items()}
        info = sums | {"success": info["success"]}

        def decide() -> _Carry:
            action, memory, extras = carry.decision
            if hasattr(self.agent, "observe"):
                no = jnp.array(False)
                step = Step(carry.obs, action, reward, obs, no, no, steps == repeat, info, extras)
                memory = self.agent.observe(memory, step)[0]
            key, decision = act(carry.key, select(first, initial_memory(self.agent), memory))
            no_reward, no_info = jax.tree.map(jnp.zeros_like, (reward, info))
            return _Carry(key, steps + 1, no_reward, no_info, obs, decision)

        def hold() -> _Carry:
            return carry._replace(steps=steps + 1, reward=reward, info=info)

        def either() -> _Carry:
            return select(steps % repeat == 0, decide(), hold())

        is_due = any_over_batch(steps % repeat == 0)
        carry = jax.lax.cond(is_due, either, hold) if repeat > 1 else decide()
        return to_bytes(carry), (carry.decision.action, carry.decision.extras)


def _flags(done: Any, rows: tuple[int, ...]) -> np.ndarray:
    """Refuse the numbers of rows, which could be taken for flags."""
    flags = np.asarray(done)
    require(
        flags.dtype == bool and flags.shape == rows,
        f"reset takes one True or False for each row of the last batch, whose shape was {rows}.",
    )
    return flags
