"""HIRO (Nachum et al. 2018): one TD3 learner sets subgoals, and another reaches for them."""

import functools
from typing import NamedTuple

import jax

from jaxrl_hier.actor_critic import TD3Batch, TD3State
from jaxrl_hier.agents._bonus import BonusState, ReplayBonus, Transitions
from jaxrl_hier.agents._hierarchy import Hierarchy, Learner, Memory, Policy
from jaxrl_hier.agents._hiro_config import HIROConfig
from jaxrl_hier.agents._level import Inputs, Level
from jaxrl_hier.core import Decision, EnvSpec, Metrics, PyTree
from jaxrl_hier.core._trees import index, prefixed


class High(NamedTuple):
    td3: TD3State
    bonus: BonusState | None


class HIRO(Hierarchy):
    """Two levels of TD3. Every `period` steps the high one's action becomes the low one's context.

    `Step.extras` holds the "position" in goal space, the "subgoal", the "waypoint" to which it
    leads, and the "slot" of the step in its segment.
    """

    Config = HIROConfig

    def __init__(self, spec: EnvSpec, config: HIROConfig) -> None:
        super().__init__(spec, config)
        task = self._task
        self._high = Level(
            config.high, task, context_sizes=task.target_sizes, action_size=self._goals.size
        )
        self._bonus = ReplayBonus(config.curiosity, task)

    def _init_high(self, key: jax.Array) -> High:
        return High(self._high.init(key), self._bonus.init(key))

    def _high_policy(self, high: High) -> PyTree:
        return high.td3.actor

    def _choose(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        inputs = self._high_inputs(policy, obs)
        subgoal = self._high.act(policy.high, inputs, policy.box, policy.seen, key, greedy=greedy)
        return Decision(subgoal, extras={})

    def _fit_high(self, learner: Learner, key: jax.Array) -> tuple[Learner, Metrics]:
        def transitions(key: jax.Array, count: int) -> Transitions:
            move, ending, *_ = learner.transitions.sample(key, count)
            return move.obs, move.action, ending.next_obs

        bonus, bonus_metrics = self._bonus.fit(learner.high.bonus, transitions, key)
        learner = learner._replace(high=High(learner.high.td3, bonus))

        # The correction runs the low level a hundred times for a row, so one batch fills the cache.
        sample, box = functools.partial(self._sample_high, learner), self.policy(learner).box
        td3, metrics = self._high.fit(learner.high.td3, sample, box, key, rows_ahead=0)
        return learner._replace(high=High(td3, bonus)), bonus_metrics | prefixed("high", metrics)

    def _sample_high(
        self, learner: Learner, key: jax.Array, count: int
    ) -> tuple[TD3Batch, Metrics]:
        """Draw segments, each as one transition whose action is a relabelled subgoal."""
        policy, (rows_key, relabel_key) = self.policy(learner), jax.random.split(key)
        segments = learner.segments.sample(rows_key, count)
        start, ending = index(segments.steps, 0), segments.ending
        subgoal = self._relabel(policy, segments, relabel_key)
        moves, following = segments.steps, segments.following(segments.steps.obs, ending.next_obs)
        bonus = segments.mask * self._bonus.reward(
            learner.high.bonus, moves.obs, moves.action, following
        )
        return TD3Batch(
            obs=self._high_inputs(policy, start.obs),
            action=subgoal,
            reward=self._task.scaled_reward(learner.seen, moves.reward.sum(0)) + bonus.sum(0),
            next_obs=self._high_inputs(policy, ending.next_obs),
            continues=1.0 - ending.terminated,
        ), {"relabelled": (subgoal != start.subgoal).any(-1).mean()}

    def _high_inputs(self, policy: Policy, obs: PyTree) -> Inputs:
        task = self._task
        return Inputs(task.scaled_state(policy.seen, obs), task.scaled_target(policy.seen, obs))
