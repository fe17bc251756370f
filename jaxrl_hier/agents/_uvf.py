"""The universal value function (UVF) agent: TD3 under a context that the user defines."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require, require_fraction, require_positive
from jaxrl_hier.actor_critic import TD3Batch, TD3State
from jaxrl_hier.agents._checks import require_shapes, traced
from jaxrl_hier.agents._goals import GoalConfig, Goals, fixed_goal_space
from jaxrl_hier.agents._level import Inputs, Level
from jaxrl_hier.agents._task import Seen, Task
from jaxrl_hier.agents._td3 import FlatConfig
from jaxrl_hier.core import Agent, Decision, EnvSpec, Metrics, PyTree, RunningStats, Step
from jaxrl_hier.core._references import Reference, resolve
from jaxrl_hier.core._trees import batched_zeros, merge_time, prefixed, select
from jaxrl_hier.hierarchy import Context, mix_context
from jaxrl_hier.replay import Ring


@dataclasses.dataclass(frozen=True, kw_only=True)
class UVFConfig(FlatConfig, GoalConfig):
    """Settings of the UVF agent. A sampler is a function `(key, obs) -> tuple of vectors`."""

    explore_sampler: Reference | None = None
    """Draws the context of training episodes. None: the task's `desired_goal`, if it has one."""
    eval_sampler: Reference | None = None
    """Draws the context of greedy episodes. None: the `desired_goal`, else as `explore_sampler`."""
    train_sampler: Reference | None = None
    """Redraws contexts in sampled batches. None keeps the stored ones."""
    train_share: float = 1.0
    """Share of a batch's rows that `train_sampler` redraws."""
    train_entries: tuple[tuple[int, ...], ...] | None = None
    """For each part of the context, the entries that `train_sampler` redraws. None: all."""
    critic_outputs: int = 1
    """Size of the critics' output."""
    critic_hook: Reference | None = None
    """A function `(critic output, obs, context) -> value`."""
    store_when: Reference | None = None
    """A predicate of a `Step`: it counts, and enters the replay. None: every step does."""
    redraw_when: Reference | None = None
    """A predicate of a `Step`: draw a new context. An episode's end always does."""
    reset_when: Reference | None = None
    """A predicate of a `Step`: truncate the training episode. None: never."""

    def __post_init__(self) -> None:
        FlatConfig.__post_init__(self)
        GoalConfig.__post_init__(self)
        require_fraction(self, "train_share")
        require_positive(self, "critic_outputs")
        require(self.critic_outputs == 1 or self.critic_hook, "critic_outputs needs a critic_hook")
        require(
            not (self.train_sampler and self.reward == "task"),
            "train_sampler needs a reward that can be recomputed for a new context, not task",
        )


class Policy(NamedTuple):
    actor: PyTree
    seen: Seen
    contexts: tuple[RunningStats, ...]


class Learner(NamedTuple):
    td3: TD3State
    seen: Seen
    contexts: tuple[RunningStats, ...]
    replay: Ring


class Memory(NamedTuple):
    context: Context
    redraw: jax.Array


class UVF(Agent):
    """TD3 on the state joined with a context of zero or more vectors.

    If the context's first part has the size of the goal space, it is the goal, and follows the goal
    transition. Other parts stay as drawn. `Step.extras` holds the context under "context".
    """

    Config = UVFConfig

    def __init__(self, spec: EnvSpec, config: UVFConfig) -> None:
        self.config, self._signals = config, spec.signals
        self._task = task = Task(spec, config)
        self._position, size = fixed_goal_space(task, config)
        self._goals = Goals(task, config, size)
        self.schedule = task.schedule

        self._explore = _optional(config.explore_sampler) or self._task_context
        default_eval = self._task_context if task.has_target else self._explore
        self._eval = _optional(config.eval_sampler) or default_eval
        self._train = _optional(config.train_sampler)
        hook = _optional(config.critic_hook)

        example = (jax.random.PRNGKey(0), task.example_obs)
        shapes = traced("explore_sampler", self._explore, *example)
        require(
            isinstance(shapes, tuple) and all(part.ndim == 1 for part in shapes),
            f"explore_sampler must return a tuple of vectors, but gives {shapes}.",
        )
        self._blank = context = tuple(jnp.zeros(part.shape) for part in shapes)
        sizes = [len(part) for part in context]
        self._has_goal = sizes[:1] == [self._goals.size]
        require(
            self._has_goal or not (self._goals.rewards_goal or config.goal_transition),
            f"The context's first part must be a goal of size {self._goals.size}, but its parts "
            f"have sizes {sizes}. Set explore_sampler, goal_space or reward.",
        )
        self._entries = config.train_entries or [range(size) for size in sizes]
        require(
            len(self._entries) == len(sizes)
            and all(set(e) <= set(range(n)) for e, n in zip(self._entries, sizes, strict=True)),
            f"train_entries does not fit a context whose parts have sizes {sizes}.",
        )
        self._goals.check_reward(context)
        require_shapes("eval_sampler", self._eval, *example, expected=context)
        if self._train:
            require_shapes("train_sampler", self._train, *example, expected=context)
        self._store, self._redraw, self._reset = map(
            self._predicate, ("store_when", "redraw_when", "reset_when")
        )
        if hook:
            output = np.zeros(config.critic_outputs, np.float32)
            require_shapes("critic_hook", hook, output, task.example_obs, context, expected=0.0)

        self._level = Level(
            config,
            task,
            context_sizes=sizes,
            action_size=task.action_size,
            critic_outputs=config.critic_outputs,
            critic_hook=hook,
        )

    def init(self, key: jax.Array) -> Learner:
        obs, zero = self._task.example_obs, jnp.zeros(())
        row = TD3Batch(obs, self._task.bounds.center, zero, obs, zero)
        return Learner(
            self._level.init(key),
            self._task.init_seen(),
            tuple(RunningStats.init(part.shape) for part in self._blank),
            Ring.init((row, self._blank), capacity=self.config.capacity),
        )

    def policy(self, learner: Learner) -> Policy:
        return Policy(learner.td3.actor, learner.seen, learner.contexts)

    def init_memory(self) -> Memory:
        return Memory(batched_zeros(self._blank), jnp.array(True))

    def act(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        context_key, action_key = jax.random.split(key)
        drawn = (self._eval if greedy else self._explore)(context_key, obs)
        context = select(memory.redraw, drawn, memory.context)
        inputs, bounds = self._inputs(policy, obs, context), self._task.bounds
        action = self._level.act(
            policy.actor, inputs, bounds, policy.seen, action_key, greedy=greedy
        )
        memory = Memory(context, jnp.array(False))
        return Decision(self._task.env_action(action), memory, {"context": context})

    def observe(self, memory: Memory, step: Step) -> tuple[Memory, jax.Array]:
        redraw, reset = (
            jnp.asarray(when is not None and when(step), bool)
            for when in (self._redraw, self._reset)
        )
        return Memory(self._carry(step.obs, memory.context, step.next_obs), redraw), reset

    def record(self, learner: Learner, steps: Step) -> tuple[Learner, Metrics]:
        steps = merge_time(steps)
        action, context = self._task.flat_action(steps), steps.extras["context"]
        rows = TD3Batch(steps.obs, action, steps.reward, steps.next_obs, 1.0 - steps.terminated)
        keep = jax.vmap(self._store)(steps) if self._store else None
        return learner._replace(
            seen=self._task.see(learner.seen, steps),
            contexts=tuple(map(RunningStats.update, learner.contexts, context)),
            replay=learner.replay.add((rows, context), keep),
        ), {}

    def update(self, learner: Learner, steps: Step, key: jax.Array) -> tuple[Learner, Metrics]:
        policy, position = self.policy(learner), jax.vmap(self._position)

        def sample(key: jax.Array, count: int) -> tuple[TD3Batch, Metrics]:
            rows_key, context_key = jax.random.split(key)
            rows, context = learner.replay.sample(rows_key, count)
            context = self._redrawn(context_key, rows, context)
            task_reward = self._task.scaled_reward(learner.seen, rows.reward)
            reward, discount = self._goals.reward(
                position(rows.obs), rows.action, task_reward, position(rows.next_obs), context
            )
            next_context = jax.vmap(self._carry)(rows.obs, context, rows.next_obs)
            return TD3Batch(
                obs=self._inputs(policy, rows.obs, context),
                action=rows.action,
                reward=reward,
                next_obs=self._inputs(policy, rows.next_obs, next_context),
                continues=rows.continues * discount,
            ), {"reward": reward.mean()}

        td3, metrics = self._level.fit(learner.td3, sample, self._task.bounds, key)
        td3 = select(learner.replay.size > 0, td3, learner.td3)  # `store_when` may have kept none
        return learner._replace(td3=td3), prefixed("uvf", metrics)

    def _predicate(self, setting: str) -> Callable[[Step], jax.Array] | None:
        if when := _optional(getattr(self.config, setting)):
            obs, action = self._task.example_obs, self._task.env_action(self._task.bounds.center)
            zero, no, extras = jnp.zeros(()), jnp.array(False), {"context": self._blank}
            info = dict.fromkeys(("success", *self._signals), zero)
            step = Step(obs, action, zero, obs, no, no, no, info, extras)
            require_shapes(setting, when, step, expected=False)
        return when

    def _task_context(self, key: jax.Array, obs: PyTree) -> Context:
        position, target = self._position(obs), self._task.target(obs)
        return tuple(
            self._goals.aim(position, x) if x.shape == position.shape else x for x in target
        )

    def _carry(self, obs: PyTree, context: Context, next_obs: PyTree) -> Context:
        if not self._has_goal:
            return context
        position, next_position = self._position(obs), self._position(next_obs)
        return (self._goals.transition(position, context[0], next_position), *context[1:])

    def _redrawn(self, key: jax.Array, rows: TD3Batch, context: Context) -> Context:
        if not self._train:
            return context
        share_key, draw_key = jax.random.split(key)
        drawn = jax.vmap(self._train)(jax.random.split(draw_key, len(rows.reward)), rows.obs)
        chosen = jax.random.bernoulli(share_key, self.config.train_share, rows.reward.shape)
        return select(chosen, mix_context(context, drawn, self._entries), context)

    def _inputs(self, policy: Policy, obs: PyTree, context: Context) -> Inputs:
        scaled = tuple(map(self._task.scaled, policy.contexts, context))
        return Inputs(self._task.scaled_state(policy.seen, obs), scaled, raw=(obs, context))


def _optional(reference: Reference | None) -> Callable[..., Any] | None:
    return resolve(reference) if reference else None
