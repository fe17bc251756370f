"""The flat off-policy agent, on the task's own reward. TD3 and SAC differ in their algorithm.

`FlatAgent.sample` makes a batch, with any hindsight, curiosity and n-step returns. The algorithm's
update, `td3_update` or `sac_update`, learns from it.
"""

import functools
from typing import ClassVar, NamedTuple

import jax

from jaxrl_hier.actor_critic import n_step_transition
from jaxrl_hier.agents._common.bonus import BonusState, curiosity_part, inspect_bonus
from jaxrl_hier.agents._common.inspection import map_items
from jaxrl_hier.agents._flat.config import SACConfig, TD3Config
from jaxrl_hier.agents._flat.experience import Experience
from jaxrl_hier.agents._flat.hindsight import HindsightState
from jaxrl_hier.agents._flat.replay import Stored
from jaxrl_hier.agents._off_policy.bonus import update_bonus
from jaxrl_hier.agents._off_policy.learner import (
    OffPolicyLearner,
    network_part,
)
from jaxrl_hier.agents._off_policy.preprocessing import NormStats
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    Part,
    PyTree,
    Step,
    Transition,
    prefixed,
)
from jaxrl_hier.replay import EpisodeIndex, FrameBuffer, ReplayBuffer


class TD3PolicyParams(NamedTuple):
    actor: PyTree
    stats: NormStats


class TD3AgentState(NamedTuple):
    actor_critic: PyTree
    stats: NormStats
    replay: ReplayBuffer | FrameBuffer
    bonus: BonusState | None
    episodes: EpisodeIndex | None = None
    signals: ReplayBuffer | None = None
    hindsight: HindsightState | None = None


class FlatAgent(Agent):
    """One actor-critic. On a goal environment, its networks also read `desired_goal`."""

    parts: ClassVar = {
        "actor": network_part("actor_critic", ["actor"]).plus("stats.goal"),
        "critic": network_part("actor_critic", ["critics"]).plus("stats.goal", "stats.reward"),
        "statistics": Part(("stats.state", "stats.goal", "stats.reward")),
        "curiosity": curiosity_part("bonus"),
        "replay": Part(("replay", "episodes", "signals", "hindsight")),
    }

    def __init__(self, spec: EnvSpec, config: TD3Config) -> None:
        self.config, self.spec = config, spec
        self.experience = experience = Experience(spec, config)
        self.preprocessor, self.bonus = experience.preprocessor, experience.bonus
        self.schedule, self.relabels_rewards = experience.updates.loop, bool(config.hindsight)
        self.actor_critic = OffPolicyLearner(
            config,
            self.preprocessor.shapes,
            experience.updates,
            context_sizes=experience.context_sizes,
            action_size=self.preprocessor.actions.size,
            normalize=config.normalize,
            loaded="actor" in spec.loaded,
            frozen={"actor", "critic"}.intersection(spec.frozen),
        )

    def init(self, key: jax.Array) -> TD3AgentState:
        return TD3AgentState(self.actor_critic.init(key), **self.experience.init(key))

    def policy(self, learner: TD3AgentState) -> TD3PolicyParams:
        return TD3PolicyParams(learner.actor_critic.actor, learner.stats)

    def act(
        self, policy: TD3PolicyParams, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        inputs, bounds = self.experience.inputs(policy.stats, obs), self.preprocessor.bounds
        action = self.actor_critic.act(
            policy.actor, inputs, bounds, policy.stats.steps, key, greedy=greedy
        )
        clip = greedy or self.config.clip_noisy_actions
        return Decision(self.preprocessor.actions.shaped(action, clip=clip))

    def record(self, learner: TD3AgentState, steps: Step) -> tuple[TD3AgentState, Metrics]:
        return self.experience.record(learner, steps)

    def update(
        self, learner: TD3AgentState, steps: Step, key: jax.Array, data: Stored | None = None
    ) -> tuple[TD3AgentState, Metrics]:
        bonus, metrics = update_bonus(self.bonus, learner.bonus, learner.replay.sample, key)
        learner = learner._replace(bonus=bonus)
        sample = functools.partial(self.sample, learner, data=data)
        actor_critic, losses = self.actor_critic.update(
            learner.actor_critic, sample, self.preprocessor.bounds, key
        )
        metrics |= prefixed(self.actor_critic.algorithm.name, losses)
        return learner._replace(actor_critic=actor_critic), metrics

    def sample(
        self, learner: TD3AgentState, key: jax.Array, count: int, data: Stored | None = None
    ) -> tuple[Transition, Metrics]:
        """Draw windows of `n_step` transitions, relabel some, and join each into one transition."""
        window, mask = self.experience.sample_windows(learner, key, count, self.config.n_step, data)
        batch = n_step_transition(window, mask, discount=self.config.discount)
        batch = batch.map_obs(functools.partial(self.experience.inputs, learner.stats))
        return self.experience.shifted(batch, key), {}

    def q_values(self, learner: TD3AgentState, obs: PyTree, action: PyTree = None) -> jax.Array:
        """Return each critic's value `[..., critics]` of an action, or of the actor's own."""

        def one(obs: PyTree, action: jax.Array | None = None) -> jax.Array:
            inputs, bounds = self.experience.inputs(learner.stats, obs), self.preprocessor.bounds
            return self.actor_critic.q_values(learner.actor_critic, inputs, action, bounds)

        spec = self.spec
        return map_items(one, obs=(spec.observation_space, obs), action=(spec.action_space, action))

    def prepare_data(self, steps: Step) -> Stored:
        """Return a dataset in the form of the replay."""
        return self.experience.prepare_data(steps)

    def measure_data(self, learner: TD3AgentState, steps: Step) -> TD3AgentState:
        """Merge a dataset into the statistics. Its steps do not count toward the warm-up."""
        return self.experience.measure_data(learner, steps)

    def curiosity_bonus(
        self, learner: TD3AgentState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of transitions."""
        return inspect_bonus(self.bonus, learner.bonus, self.spec, obs, action, next_obs)

    def replay_arrays(self, learner: TD3AgentState) -> dict[str, PyTree]:
        """Return the stored transitions as NumPy arrays `[N, ...]`, oldest first."""
        return learner.replay.contents()._asdict()

    def replay_steps(self, learner: TD3AgentState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.experience.replay_steps(learner)


class TD3(FlatAgent):
    """TD3 (Fujimoto et al. 2018, arXiv:1802.09477) on the task's reward."""

    Config = TD3Config


class SAC(FlatAgent):
    """Soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905) on the task's reward."""

    Config = SACConfig
