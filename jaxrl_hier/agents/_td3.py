"""The flat TD3 agent."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier.actor_critic import TD3Batch, TD3State
from jaxrl_hier.agents._bonus import BonusConfig, BonusState, ReplayBonus, Transitions
from jaxrl_hier.agents._level import Inputs, Level, LevelConfig
from jaxrl_hier.agents._task import Seen, Task, TaskConfig
from jaxrl_hier.core import Agent, Decision, EnvSpec, Metrics, PyTree, Step
from jaxrl_hier.core._trees import merge_time, prefixed
from jaxrl_hier.replay import Ring


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlatConfig(LevelConfig, TaskConfig):
    """Settings that the one-level agents share."""

    hidden: tuple[int, ...] = (128, 128)
    """Widths of the hidden layers of the actor and the critics."""
    actor_lr: float = 1e-3
    """Adam's step size for the actor."""
    capacity: int = 1_000_000
    """Entries in the replay buffer."""

    def __post_init__(self) -> None:
        LevelConfig.__post_init__(self)
        TaskConfig.__post_init__(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(FlatConfig):
    """Settings of the flat TD3 agent."""

    curiosity: BonusConfig | None = None
    """A bonus on top of the task's reward. Giving any of its settings, such as curiosity.weight,
    turns it on. `train ppo-curiosity --help` lists them."""


class Policy(NamedTuple):
    actor: PyTree
    seen: Seen


class Learner(NamedTuple):
    td3: TD3State
    seen: Seen
    replay: Ring
    bonus: BonusState | None


class TD3(Agent):
    """TD3 on the task's reward. On a goal environment, `desired_goal` is its context."""

    Config = TD3Config

    def __init__(self, spec: EnvSpec, config: TD3Config) -> None:
        self.config = config
        self._task = task = Task(spec, config)
        self._level = Level(
            config, task, context_sizes=task.target_sizes, action_size=task.action_size
        )
        self._bonus = ReplayBonus(config.curiosity, task)
        self.schedule = task.schedule

    def init(self, key: jax.Array) -> Learner:
        obs = self._task.example_obs
        row = TD3Batch(obs, self._task.bounds.center, jnp.zeros(()), obs, jnp.zeros(()))
        replay = Ring.init(row, capacity=self.config.capacity)
        return Learner(self._level.init(key), self._task.init_seen(), replay, self._bonus.init(key))

    def policy(self, learner: Learner) -> Policy:
        return Policy(learner.td3.actor, learner.seen)

    def act(
        self, policy: Policy, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        inputs, bounds = self._inputs(policy.seen, obs), self._task.bounds
        action = self._level.act(policy.actor, inputs, bounds, policy.seen, key, greedy=greedy)
        return Decision(self._task.env_action(action))

    def record(self, learner: Learner, steps: Step) -> tuple[Learner, Metrics]:
        action, continues = self._task.flat_action(steps), 1.0 - steps.terminated
        rows = merge_time(TD3Batch(steps.obs, action, steps.reward, steps.next_obs, continues))
        seen = self._task.see(learner.seen, steps)
        return learner._replace(seen=seen, replay=learner.replay.add(rows)), {}

    def update(self, learner: Learner, steps: Step, key: jax.Array) -> tuple[Learner, Metrics]:
        def transitions(key: jax.Array, count: int) -> Transitions:
            rows = learner.replay.sample(key, count)
            return rows.obs, rows.action, rows.next_obs

        bonus, bonus_metrics = self._bonus.fit(learner.bonus, transitions, key)

        def sample(key: jax.Array, count: int) -> tuple[TD3Batch, Metrics]:
            rows = learner.replay.sample(key, count)
            extra = self._bonus.reward(bonus, rows.obs, rows.action, rows.next_obs)
            return rows._replace(
                obs=self._inputs(learner.seen, rows.obs),
                reward=self._task.scaled_reward(learner.seen, rows.reward) + extra,
                next_obs=self._inputs(learner.seen, rows.next_obs),
            ), {}

        td3, metrics = self._level.fit(learner.td3, sample, self._task.bounds, key)
        return learner._replace(td3=td3, bonus=bonus), prefixed("td3", metrics) | bonus_metrics

    def _inputs(self, seen: Seen, obs: PyTree) -> Inputs:
        return Inputs(self._task.scaled_state(seen, obs), self._task.scaled_target(seen, obs))
