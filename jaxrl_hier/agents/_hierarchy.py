"""What two-level agents share: a goal space, the replay, and a low level to follow subgoals."""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier.actor_critic import TD3Batch, TD3State
from jaxrl_hier.agents._checks import require_size
from jaxrl_hier.agents._goals import Goals, fixed_goal_space
from jaxrl_hier.agents._hiro_config import HierarchyConfig
from jaxrl_hier.agents._level import Inputs, Level
from jaxrl_hier.agents._representation import Representation, RepresentationState
from jaxrl_hier.agents._subgoal_box import Motion, subgoal_box
from jaxrl_hier.agents._task import Seen, Task
from jaxrl_hier.core import Agent, Bounds, Decision, EnvSpec, Metrics, PyTree, RunningStats, Step
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._trees import batched_zeros, index, merge_time, prefixed, select
from jaxrl_hier.hierarchy import (
    candidate_goals,
    fun_goals,
    goal_scores,
    off_policy_correction,
    swapped_goals,
)
from jaxrl_hier.replay import Ring, Segment, SegmentRing


class Policy(NamedTuple):
    low: PyTree
    high: PyTree
    seen: Seen
    box: Bounds
    embedding: PyTree
    """Parameters of a learned goal space, or None."""


class Memory(NamedTuple):
    """The last step's observation and subgoal, and the next step's place in its segment."""

    obs: PyTree
    subgoal: jax.Array
    slot: jax.Array
    high: PyTree = ()


class Move(NamedTuple):
    """A step as the segments keep it."""

    obs: PyTree
    subgoal: jax.Array
    action: jax.Array
    reward: jax.Array


class Ending(NamedTuple):
    next_obs: PyTree
    terminated: jax.Array


class Transition(NamedTuple):
    """A step as the low level's replay keeps it."""

    move: Move
    ending: Ending
    switched: jax.Array
    """The episode went on under a new subgoal."""
    next_subgoal: jax.Array


class Learner(NamedTuple):
    low: TD3State
    high: PyTree
    seen: Seen
    motion: Motion
    ongoing_reward: RunningStats
    """Task rewards of the steps that did not end the task."""
    transitions: Ring
    pending: tuple[Move, Ending]
    """Each copy's latest step, which waits for the subgoal that follows it."""
    segments: SegmentRing
    representation: RepresentationState | None


class Hierarchy(Agent):
    """Every `period` steps a subclass chooses a subgoal, the context of a TD3 learner."""

    def __init__(self, spec: EnvSpec, config: HierarchyConfig) -> None:
        self.config, self._copies = config, spec.copies
        self._task = task = Task(spec, config, min_warmup=spec.copies * max(config.period, 2))
        self._representation, size = None, config.representation.size
        if config.goal_space == "learned":
            self._representation = Representation(config.representation, task, config.period)
        else:
            self._fixed_position, size = fixed_goal_space(task, config)
        self._goals = goals = Goals(task, config, size)
        require_size("subgoal_range", config.subgoal_range, goals.size)
        require_size("subgoal_center", config.subgoal_center, goals.size)
        goals.check_reward((jnp.zeros(goals.size),))
        self._low = Level(
            config.low, task, context_sizes=[goals.size], action_size=task.action_size
        )
        self.schedule = task.schedule

    @abc.abstractmethod
    def _init_high(self, key: jax.Array) -> PyTree:
        """Return a new `Learner.high`."""

    @abc.abstractmethod
    def _high_policy(self, high: PyTree) -> PyTree:
        """Return the part of it that `_choose` needs."""

    @abc.abstractmethod
    def _choose(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        """Return a subgoal, which counts only in slot 0, the next `Memory.high`, and extras."""

    @abc.abstractmethod
    def _fit_high(self, learner: Learner, key: jax.Array) -> tuple[Learner, Metrics]:
        """Take one rollout's share of the high level's updates."""

    def init(self, key: jax.Array) -> Learner:
        config, (low_key, high_key, space_key) = self.config, jax.random.split(key, 3)
        obs, subgoal, no = self._task.example_obs, jnp.zeros(self._goals.size), jnp.array(False)
        move, ending = Move(obs, subgoal, self._task.bounds.center, jnp.zeros(())), Ending(obs, no)
        return Learner(
            low=self._low.init(low_key),
            high=self._init_high(high_key),
            seen=self._task.init_seen(),
            motion=Motion.init(self._goals.size),
            ongoing_reward=RunningStats.init(),
            transitions=Ring.init(
                Transition(move, ending, no, subgoal), capacity=config.low.capacity
            ),
            pending=batched_zeros((move, ending), self._copies),
            segments=SegmentRing.init(
                move,
                ending,
                length=config.period,
                copies=self._copies,
                capacity=config.high.capacity,
            ),
            representation=self._representation.init(space_key) if self._representation else None,
        )

    def policy(self, learner: Learner) -> Policy:
        box = subgoal_box(learner.motion, self.config)
        embedding = learner.representation.params.state if learner.representation else None
        high = self._high_policy(learner.high)
        return Policy(learner.low.actor, high, learner.seen, box, embedding)

    def init_memory(self) -> Memory:
        return Memory(self._task.example_obs, jnp.zeros(self._goals.size), jnp.zeros((), jnp.int32))

    def act(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        high_key, low_key = jax.random.split(key)
        before, position = self._position(policy, memory.obs), self._position(policy, obs)
        new, high, extras = self._choose(policy, memory, obs, high_key, greedy=greedy)
        carried = self._goals.transition(before, memory.subgoal, position)
        subgoal = jnp.where(memory.slot == 0, new, carried)

        inputs, seen = self._low_inputs(policy, obs, subgoal), policy.seen
        action = self._low.act(policy.low, inputs, self._task.bounds, seen, low_key, greedy=greedy)
        waypoint = self._goals.place(position, subgoal)
        return Decision(
            self._task.env_action(action),
            Memory(obs, subgoal, (memory.slot + 1) % self.config.period, high),
            {"position": position, "subgoal": subgoal, "waypoint": waypoint, "slot": memory.slot}
            | extras,
        )

    def record(self, learner: Learner, steps: Step) -> tuple[Learner, Metrics]:
        subgoal, slot = steps.extras["subgoal"], steps.extras["slot"]
        moves = Move(steps.obs, subgoal, self._task.flat_action(steps), steps.reward)
        endings = Ending(steps.next_obs, steps.terminated)

        closes = steps.done | (slot == self.config.period - 1)
        segments, _ = jax.lax.scan(
            lambda segments, row: (segments.add(*row), None),
            learner.segments,
            (moves, endings, slot, closes),
        )

        # Pair each step with the one before it, which can now be told its next subgoal.
        move, ending = jax.tree.map(
            lambda held, new: jnp.concatenate([held[None], new[:-1]]),
            learner.pending,
            (moves, endings),
        )
        rows = merge_time(Transition(move, ending, (slot == 0) & ~steps.first, subgoal))
        real = learner.seen.steps + jnp.arange(slot.size) >= self._copies

        position = steps.extras["position"]
        next_position = jax.vmap(self._positions(self.policy(learner)))(steps.next_obs)
        warming_up = learner.seen.steps < self.schedule.warmup_steps
        distance = jnp.linalg.norm(steps.extras["waypoint"] - next_position, axis=-1)
        return learner._replace(
            seen=self._task.see(learner.seen, steps),
            motion=select(
                warming_up, learner.motion.update(position, next_position), learner.motion
            ),
            ongoing_reward=learner.ongoing_reward.update(steps.reward, ~steps.terminated),
            transitions=learner.transitions.add(rows, real),
            pending=index((moves, endings), -1),
            segments=segments,
        ), {"low/subgoal_distance": distance.mean()}

    def update(self, learner: Learner, steps: Step, key: jax.Array) -> tuple[Learner, Metrics]:
        low_key, high_key, space_key = jax.random.split(key, 3)
        metrics: Metrics = {}
        if self._representation and learner.representation:
            representation, metrics = self._representation.fit(
                learner.representation, learner.segments.sample, learner.seen, space_key
            )
            learner = learner._replace(representation=representation)
            metrics = prefixed("representation", metrics)

        sample = functools.partial(self._sample_low, learner)
        low, low_metrics = self._low.fit(learner.low, sample, self._task.bounds, low_key)
        learner, high_metrics = self._fit_high(learner._replace(low=low), high_key)
        return learner, metrics | prefixed("low", low_metrics) | high_metrics

    def _sample_low(self, learner: Learner, key: jax.Array, count: int) -> tuple[TD3Batch, Metrics]:
        """Draw transitions, and give them their intrinsic reward and next subgoal."""
        config, policy, goals = self.config, self.policy(learner), self._goals
        rows_key, swap_key, share_key = jax.random.split(key, 3)
        rows = learner.transitions.sample(rows_key, count)
        if config.hindsight:
            draw_key, choice_key = jax.random.split(key_for(key, "hindsight"))
            chosen = jax.random.bernoulli(choice_key, config.hindsight, (count,))
            rows = select(chosen, self._hindsight(policy, learner.segments, draw_key, count), rows)
        move, ending, switched, new_subgoal = rows
        position, next_position = map(self._positions(policy), (move.obs, ending.next_obs))

        subgoal = move.subgoal
        if config.low_relabel:
            swap = jax.random.bernoulli(share_key, config.low_relabel, (count,))
            swapped = swapped_goals(swap_key, position, policy.box, relative=config.relative_goals)
            subgoal = select(swap, swapped, subgoal)
            switched &= ~swap
        next_subgoal = jax.vmap(goals.transition)(position, subgoal, next_position)
        if config.bootstrap_goal == "new":
            next_subgoal = select(switched, new_subgoal, next_subgoal)

        task_reward = self._task.scaled_reward(learner.seen, move.reward)
        reward, discount = goals.reward(
            position, move.action, task_reward, next_position, (subgoal,), policy.box.scale
        )
        # An ending is a failure unless its task reward beats what going on is worth on average.
        per_step = (1 - config.high.discount) / config.period
        failed = ending.terminated & (move.reward * per_step < learner.ongoing_reward.mean)
        return TD3Batch(
            obs=self._low_inputs(policy, move.obs, subgoal),
            action=move.action,
            reward=reward - config.failure_penalty * failed,
            next_obs=self._low_inputs(policy, ending.next_obs, next_subgoal),
            continues=discount * ~ending.terminated,
        ), {"reward": reward.mean()}

    def _hindsight(
        self, policy: Policy, segments: SegmentRing, key: jax.Array, count: int
    ) -> Transition:
        """Draw steps, each with the subgoal that leads to where its segment really ended."""
        rows_key, time_key = jax.random.split(key)
        segment = segments.sample(rows_key, count)
        length, last = segment.mask.sum(0), segment.ending
        time = jax.random.randint(time_key, (count,), 0, length)
        move, following = (index(segment.steps, (t, jnp.arange(count))) for t in (time, time + 1))
        ending = select(time == length - 1, last, Ending(following.obs, jnp.zeros(count, bool)))
        subgoal = self._goals.aim(*map(self._positions(policy), (move.obs, last.next_obs)))
        move = move._replace(subgoal=policy.box.clip(subgoal))
        return Transition(move, ending, jnp.zeros(count, bool), move.subgoal)

    def _relabel(self, policy: Policy, segments: Segment, key: jax.Array) -> jax.Array:
        """Return the subgoals `[B, D]` that the high level is to learn from."""
        moves, position = segments.steps, self._positions(policy)
        positions, stored = jax.vmap(position)(moves.obs), moves.subgoal[0]
        achieved = self._goals.aim(positions[0], position(segments.ending.next_obs))
        if self.config.relabel == "none":
            return stored
        if self.config.relabel == "fun":
            return fun_goals(key, achieved, policy.box)

        bounds = self._task.bounds
        actor = self._low.model(bounds).actor
        candidates = candidate_goals(
            key, stored, achieved, policy.box, count=self.config.candidates
        )
        scores = goal_scores(
            lambda obs, goal: actor(policy.low, self._low_inputs(policy, obs, goal)),
            candidates,
            moves.obs,
            positions,
            moves.action,
            segments.mask,
            action_scale=bounds.scale,
            transition=self._goals.transition,
        )
        return off_policy_correction(candidates, scores)

    def _position(self, policy: Policy, obs: PyTree) -> jax.Array:
        if self._representation:
            return self._representation.position(policy.embedding, policy.seen, obs)
        return self._fixed_position(obs)

    def _positions(self, policy: Policy) -> Callable[[PyTree], jax.Array]:
        return jax.vmap(functools.partial(self._position, policy))

    def _low_inputs(self, policy: Policy, obs: PyTree, subgoal: jax.Array) -> Inputs:
        subgoal = policy.box.to_unit(subgoal) if self.config.normalize else subgoal
        return Inputs(self._task.scaled_state(policy.seen, obs), (subgoal,))
