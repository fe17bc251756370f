"""Hindsight on a goal task's own reward."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import (
    EnvSpec,
    GoalFunctions,
    Metrics,
    PyTree,
    RunningStats,
    Step,
    Transition,
    encode,
    encoded_size,
    merge_time,
    select,
    zeros,
)
from jaxrl_hier.core._protocol import HELD_STEPS
from jaxrl_hier.hierarchy import judge_goal, motion_rebate, relabel_goal

REST = "rest of reward"
"""A replay keeps each step's reward beyond its `compute_reward` under this name."""
_REMEDY = "Use a goal task as Gymnasium-Robotics defines it, or set agent.hindsight to 0."


class HindsightState(NamedTuple):
    """What hindsight has learned of the task.

    A step's *shortfall* is how much lower its reward is than it would be right at the goal. If
    episodes have terminated at a smaller shortfall than any that went on, then reaching a goal ends
    an episode. A positive reward is taken to end it too, until some episode has gone on after one.
    """

    least_going_on: jax.Array
    """This is the least shortfall of a step that did not terminate."""
    least_ending: jax.Array
    """This is the least shortfall of a termination that the task neither explains nor calls a
    failure."""
    motion: jax.Array
    """The achieved goal has moved for the length of this many episodes."""
    episodes: jax.Array
    achieved: RunningStats
    """These are the statistics of the achieved goals, whose spread is the unit of motion."""


class Hindsight:
    """Relabels windows through the task's `compute_reward` and `compute_terminated`.

    A `rebate` on steps that move the achieved goal fades over `fade_episodes` of motion, of which
    none counts for more than `horizon` steps.

    Attributes:
        names: the names of the `signals` that a replay must keep of each step.
    """

    def __init__(self, spec: EnvSpec, *, rebate: float, fade_episodes: float, horizon: int) -> None:
        require(
            spec.goal_functions,
            "Hindsight needs the environment's compute_reward(achieved_goal, desired_goal, info), "
            f"and this one has none. {_REMEDY}",
        )
        space = spec.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        require(
            {"achieved_goal", "desired_goal"} <= set(parts),
            "Hindsight needs a Dict observation with an achieved_goal and a desired_goal for "
            f"compute_reward, but the environment has {space}. {_REMEDY}",
        )
        achieved, desired = zeros(parts["achieved_goal"]), zeros(parts["desired_goal"])
        shapes = [jax.tree.map(np.shape, goal) for goal in (achieved, desired)]
        require(
            shapes[0] == shapes[1],
            "Hindsight takes an achieved_goal as the desired_goal, but their shapes are "
            f"{shapes[0]} and {shapes[1]}. {_REMEDY}",
        )
        assert spec.goal_functions
        self._spec, self._rebate = spec, rebate
        self._fade_episodes, self._horizon = fade_episodes, horizon
        self._task, self._goal_space = spec.goal_functions, parts["desired_goal"]
        self._entries = [name for name in spec.goal_info if name != HELD_STEPS]
        self.names = (*spec.signals, *spec.goal_info, REST)

    def init(self) -> HindsightState:
        achieved = RunningStats.init((encoded_size(self._goal_space),))
        return HindsightState(*map(jnp.float32, (np.inf, np.inf, 0, 0)), achieved)  # type: ignore[call-arg]

    def guidance(self, state: HindsightState) -> jax.Array:
        """Return the strength of the boost and the rebate, which falls from 1 to 0."""
        return jnp.maximum(1 - state.motion / self._fade_episodes, 0)

    def relabel(
        self,
        state: HindsightState,
        steps: Transition,
        signals: dict[str, jax.Array],
        reached: PyTree,
        is_chosen: jax.Array,
    ) -> Transition:
        """Give the chosen windows `[n, B]` the goals achieved in the observations `reached [B]`."""
        goal = self._as_goal(reached["achieved_goal"])

        def relabelled(task: GoalFunctions) -> Transition:
            def one(transition: Transition, goal: PyTree, signals: PyTree) -> Transition:
                keywords = self._circumstances(signals)
                return relabel_goal(transition, goal, task, rest=signals[REST], **keywords)

            return jax.vmap(jax.vmap(one), (0, None, 0))(steps, goal, signals)

        is_unknown = (state.least_going_on > 0) & (self._task.compute_terminated is None)
        new = jax.lax.cond(
            (state.least_ending < state.least_going_on) | is_unknown,
            lambda: relabelled(self._with_inferred_endings(state)),
            lambda: relabelled(self._task),
        )
        is_relabelled = is_chosen & ~jnp.isnan(signals[REST]).any(0)
        steps = select(jnp.broadcast_to(is_relabelled, steps.reward.shape), new, steps)
        # A rebate would upset the trade between the goal and any other cost.
        if not self._rebate or self._spec.signals or self._entries:
            return steps
        moves = merge_time(steps).map_obs(self.position)
        fraction = self._rebate * self.guidance(state)
        fraction *= (signals[REST] == 0).all()
        reward = motion_rebate(moves.reward, moves.obs, moves.next_obs, fraction=fraction)
        return steps._replace(reward=reward.reshape(steps.reward.shape))

    def signals(self, steps: Step) -> dict[str, jax.Array]:
        """Return the info of `steps [T, B]` to keep, and each one's reward beyond `compute_reward`.

        At the goal, such a rest may be a bonus for arriving, which another goal would not earn.
        It is then NaN, and the step keeps its own goal.
        """

        def one(step: Step) -> jax.Array:
            transition = Transition(step.obs, step.action, step.reward, step.next_obs, jnp.ones(()))
            keywords = self._circumstances(step.info)
            # A task that draws a new goal may have judged the step by either of the two.
            goals = step.obs["desired_goal"], step.next_obs["desired_goal"]
            old, new = (judge_goal(transition, x, self._task, **keywords)[0] for x in goals)
            judged = jnp.where(abs(step.reward - new) < abs(step.reward - old), new, old)
            rest = jnp.where(jnp.isclose(judged, step.reward, 1e-4, 1e-5), 0, step.reward - judged)
            shortfall = self._shortfall(step.next_obs["achieved_goal"], goals[0])
            has_arrived = (shortfall <= 0) | (step.info.get("success", np.nan) > 0)
            has_arrived |= rest > jnp.where(step.terminated, 0, shortfall)
            return jnp.where(has_arrived & (rest != 0), jnp.nan, rest)

        rest = jax.vmap(one)(merge_time(steps._replace(extras=())))
        info = steps.info | {REST: jnp.reshape(rest, steps.reward.shape)}
        return {name: info[name] for name in self.names}

    def record(
        self, state: HindsightState, steps: Step, signals: dict[str, jax.Array], seen: jax.Array
    ) -> tuple[HindsightState, Metrics]:
        """Learn from a rollout `[T, B]`, with which so many steps have been `seen`."""
        state = self._note_motion(self.note_endings(state, steps), steps, seen)
        return state, {
            "hindsight/reward_mismatch": (signals[REST] != 0).mean(),
            "hindsight/guidance": self.guidance(state),
        }

    def note_endings(self, state: HindsightState, steps: Step) -> HindsightState:
        """Take in how near to their goals the `steps [T, B]` terminated, or went on."""
        steps = merge_time(steps._replace(extras=()))
        goals = steps.next_obs["achieved_goal"], steps.obs["desired_goal"]
        shortfall = jax.vmap(self._shortfall)(*goals)
        may_have_won = steps.terminated & (steps.info.get("success", np.nan) != 0)
        if own := self._task.compute_terminated:
            # It explains an ending only if some other goal would not have ended the episode.
            achieved, info = goals[0], self._circumstances(steps.info)["info"]
            others = self._as_goal(achieved), jax.tree.map(jnp.zeros_like, goals[1])
            ends = [jax.vmap(own)(achieved, goal, info) for goal in (goals[1], *others)]
            may_have_won &= ~ends[0] | (ends[1] & ends[2])
        return state._replace(
            least_going_on=shortfall.min(where=~steps.terminated, initial=state.least_going_on),
            least_ending=shortfall.min(where=may_have_won, initial=state.least_ending),
        )

    def on_arrival(self, steps: Step) -> tuple[jax.Array, jax.Array]:
        """Return the goals `[T B, D]` that `steps [T, B]` achieve, and their rewards for those."""
        steps = merge_time(steps._replace(extras=()))
        goal = self._as_goal(steps.next_obs["achieved_goal"])
        info = self._circumstances(steps.info)["info"]
        reward = jax.vmap(self._task.compute_reward)(steps.next_obs["achieved_goal"], goal, info)
        return encode(self._goal_space, goal), self._spec.action_repeat * reward

    def position(self, obs: PyTree) -> jax.Array:
        """Return the achieved goal as a vector, like the desired one."""
        return encode(self._goal_space, self._as_goal(obs["achieved_goal"]))

    def _note_motion(self, state: HindsightState, steps: Step, seen: jax.Array) -> HindsightState:
        """Add up the motion in `steps [T, B]`, measured as `motion_rebate` measures it."""
        before, after = self.position(steps.obs), self.position(steps.next_obs)
        achieved = state.achieved.update(after)
        spread = jnp.sqrt(achieved.variance.sum()) + 1e-12
        moves = jnp.minimum(1, 30 * jnp.linalg.norm(after - before, axis=-1) / spread).sum()
        episodes = state.episodes + steps.first.sum()
        length = jnp.minimum(seen / jnp.maximum(episodes, 1), self._horizon)
        return state._replace(
            motion=state.motion + moves / length, episodes=episodes, achieved=achieved
        )

    def _circumstances(self, signals: dict[str, jax.Array]) -> dict[str, PyTree]:
        """Return the keywords of `judge_goal`. Signals are sums, and the task reads one step's."""
        spec = self._spec
        held = signals.get(HELD_STEPS, spec.action_repeat)
        info = {name: signals[name] / held for name in spec.signals}
        info |= {name: signals[name] for name in self._entries}
        return {"info": info, "action_repeat": spec.action_repeat, "held_steps": held}

    def _shortfall(self, achieved: PyTree, goal: PyTree) -> jax.Array:
        reward = self._task.compute_reward
        return reward(achieved, self._as_goal(achieved), {}) - reward(achieved, goal, {})

    def _with_inferred_endings(self, state: HindsightState) -> GoalFunctions:
        """Return the task's functions, with the rule for endings that its steps have shown."""
        reward, least = self._task.compute_reward, state.least_going_on

        def compute_terminated(achieved: PyTree, goal: PyTree, info: PyTree) -> jax.Array:
            best, earned = reward(achieved, self._as_goal(achieved), {}), reward(achieved, goal, {})
            is_rewarded = (earned > 0) & (least >= best)
            return jnp.where(state.least_ending < least, best - earned < least, is_rewarded)

        return self._task._replace(compute_terminated=compute_terminated)

    def _as_goal(self, achieved: PyTree) -> PyTree:
        return jax.tree.map(lambda x, y: x.astype(y.dtype), achieved, zeros(self._goal_space))
