"""SAC and TD3: one off-policy agent on the task's own reward, with either algorithm.

`FlatAgent.sample` makes a batch, with any hindsight, curiosity and n-step returns. The algorithm's
pure update learns from it: `sac_update` is algorithm 1 of SAC's paper, and `td3_update` of TD3's.

The settings are flat, and each is described beside the part that reads it: the losses' in
`actor_critic`, and the rest in the bases of `FlatConfig`. The classes here give the defaults.
"""

import dataclasses
import functools
from typing import Any, ClassVar, Literal, NamedTuple

import jax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Depth,
    Few,
    Fraction,
    Interval,
    NonNegative,
    Positive,
    Rate,
    StepsOrZero,
    Widths,
)
from jaxrl_hier.actor_critic import SACUpdateConfig, TD3UpdateConfig, n_step_transition, stays_near
from jaxrl_hier.actor_critic._off_policy import Reduction, Tau
from jaxrl_hier.actor_critic._sac import Entropy
from jaxrl_hier.agents._parts.actor_critic import (
    ActorAndCritics,
    ActorCriticState,
    make_encoder,
    network_part,
)
from jaxrl_hier.agents._parts.bonus import BonusState, curiosity_part
from jaxrl_hier.agents._parts.checks import Unused
from jaxrl_hier.agents._parts.encoders import shifted
from jaxrl_hier.agents._parts.flat import FlatConfig, fitted_settings, make_parts, unused_by_parts
from jaxrl_hier.agents._parts.inspection import map_items
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NormStats
from jaxrl_hier.agents._parts.replay import ReplayState
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Fitting,
    Metrics,
    Part,
    PyTree,
    Reference,
    Step,
    Transition,
    key_for,
    prefixed,
)
from jaxrl_hier.core._spaces import is_continuous, leaf_spaces

_AUTO: dict[str, Any] = {"n_step": 1, "updates_per_step": 1.0}
_AUTO_DISCRETE: dict[str, Any] = {"n_step": 5, "updates_per_step": 0.5, "critic_reduction": "mean"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(FlatConfig, TD3UpdateConfig):
    """Settings of TD3. The defaults are those of preset `td3`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(FlatConfig, SACUpdateConfig):
    """Settings of SAC. The defaults are those of preset `sac`."""

    algorithm: Reference = "sac"
    discount: Fraction = 0.985
    actor_lr: Positive = 5e-4
    tau: Tau = 0.05
    huber_delta: Positive | None = None
    # A policy of lower entropy settles into the first gait that it finds.
    target_entropy: Entropy = -0.25
    critic_hidden: Widths | None = (128,)
    critic_blocks: Depth = 1
    layer_norm: bool = True
    batch_size: BatchSize = 128
    noise: NonNegative | tuple[NonNegative, ...] = 0.0
    store_frames_once: bool = True
    warmup_steps: StepsOrZero = 2_500
    update_every: Interval = 50
    critic_reduction: Reduction = "auto"
    """Targets and the actor take the critics' `min` or their `mean`. `auto` takes the mean with
    discrete actions, and otherwise until a batch has held a termination."""
    n_step: Few | Literal["auto"] = "auto"  # type: ignore[assignment]
    """A target sums this many rewards. `auto` is 1 for continuous actions. For others it is up to
    5, while the state stays near to where it began."""
    updates_per_step: Rate | Literal["auto"] = "auto"  # type: ignore[assignment]
    """The critics take this many gradient steps for each decision. `auto` is 1 for continuous
    actions, and 0.5 for others."""
    softmax_policy: bool = False
    """The policy is a softmax of the target critics' values, and no actor is trained. That needs a
    single Discrete action. It costs a third less, and learns sooner from grids."""


class FlatPolicy(NamedTuple):
    actor: PyTree
    stats: NormStats


class FlatState(NamedTuple):
    actor_critic: ActorCriticState
    stats: NormStats
    replay: ReplayState
    bonus: BonusState | None


class FlatAgent(Agent):
    """One actor and its critics. On a goal environment, they also read `desired_goal`."""

    obeys_masks = True
    parts: ClassVar = {
        "actor": network_part("actor_critic", ["actor"]).plus("stats.goal"),
        "critic": network_part("actor_critic", ["critics"]).plus("stats.goal", "stats.reward"),
        "statistics": Part(("stats.state", "stats.goal", "stats.reward")),
        "curiosity": curiosity_part("bonus"),
        "replay": Part(("replay",)),
    }

    def __init__(self, spec: EnvSpec, config: FlatConfig) -> None:
        is_discrete = not all(map(is_continuous, leaf_spaces(spec.action_space)))
        values, given = _AUTO_DISCRETE if is_discrete else _AUTO, vars(config)
        self._cuts_windows = is_discrete and given["n_step"] == "auto"
        config = dataclasses.replace(config, **{x: values[x] for x in values if given[x] == "auto"})
        self.config, self.spec, pace = config, spec, Pace.of(config, spec)
        self.schedule, self.relabels_rewards = pace.schedule, bool(config.hindsight)
        self.preprocessor, self.bonus, self.replay = make_parts(config, spec, pace)
        has_actor = not getattr(config, "softmax_policy", False)
        require(
            has_actor or "critic" in spec.loaded or "actor" not in spec.loaded,
            "With softmax_policy the critics are the policy, so init_from.parts needs critic too.",
        )
        self.actor_critic = ActorAndCritics(
            config,
            make_encoder(config, self.preprocessor.shapes),
            pace,
            context_sizes=self.preprocessor.context_sizes,
            action_size=self.preprocessor.actions.size,
            choices=self.preprocessor.actions.choices,
            has_actor=has_actor,
            normalize=config.normalize,
            loaded="actor" in spec.loaded,
            frozen=spec.frozen,
        )

    def init(self, key: jax.Array) -> FlatState:
        return FlatState(
            actor_critic=self.actor_critic.init(key),
            stats=self.preprocessor.init_stats(),
            replay=self.replay.init(),
            bonus=self.bonus.init(key_for(key, "curiosity")),
        )

    def policy(self, learner: FlatState) -> FlatPolicy:
        return FlatPolicy(learner.actor_critic.actor, learner.stats)

    def act(
        self, policy: FlatPolicy, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        inputs, bounds = self.preprocessor.inputs(policy.stats, obs), self.preprocessor.bounds
        action = self.actor_critic.act(
            policy.actor, inputs, bounds, policy.stats.steps, key, greedy=greedy
        )
        clip = greedy or self.actor_critic.clips
        return Decision(self.preprocessor.actions.shaped(action, clip=clip))

    def record(self, learner: FlatState, steps: Step) -> tuple[FlatState, Metrics]:
        stats = self.preprocessor.update_stats(learner.stats, steps)
        bonus, factors = self.bonus.record(learner.bonus, steps)
        replay, metrics = self.replay.record(learner.replay, steps, stats.steps, factors=factors)
        return learner._replace(stats=stats, replay=replay, bonus=bonus), metrics

    def update(
        self, learner: FlatState, steps: Step, key: jax.Array, data: ReplayState | None = None
    ) -> tuple[FlatState, Metrics]:
        bonus, metrics = self.bonus.update_from(learner.bonus, learner.replay.buffer.sample, key)
        learner = learner._replace(bonus=bonus)
        sample = functools.partial(self.sample, learner, data=data)
        actor_critic, losses = self.actor_critic.update(
            learner.actor_critic, sample, self.preprocessor.bounds, key
        )
        metrics |= prefixed(self.actor_critic.algorithm.name, losses)
        return learner._replace(actor_critic=actor_critic), metrics

    def sample(
        self, learner: FlatState, key: jax.Array, count: int, data: ReplayState | None = None
    ) -> tuple[Transition, Metrics]:
        """Draw windows of `n_step` transitions, and join each into one transition."""
        config, stats = self.config, learner.stats
        window = self.replay.sample(learner.replay, key, count, config.n_step, data)
        reward = self.preprocessor.normalize_reward(stats, window.steps.reward)
        reward += self.bonus.reward(learner.bonus, window.steps, window.factors, stats.steps)
        action = self.preprocessor.actions.from_replay(window.steps.action)
        steps = window.steps._replace(action=action, reward=reward)
        mask = window.mask
        if self._cuts_windows:
            mask &= stays_near(self.preprocessor.inputs(stats, steps.obs).state)
        batch = n_step_transition(steps, mask, discount=config.discount)
        batch = batch.map_obs(functools.partial(self.preprocessor.inputs, stats))
        return shifted(batch, key, config.random_shift), {}

    @classmethod
    def fitting(cls, config: FlatConfig) -> Fitting:
        """Clone the data's actions as TD3+BC does, with slow targets and the lower value."""
        losses = {"cloning_weight": 0.4, "critic_reduction": "min", "tau": 0.01, "n_step": 1}
        actor = {"softmax_policy": False} if getattr(config, "softmax_policy", False) else {}
        return Fitting(fitted_settings(config) | losses | actor | {"updates_per_step": 1.0})

    def prepare_data(self, steps: Step) -> ReplayState:
        """Return a dataset in the form of the replay."""
        return self.replay.holding(steps)

    def measure_data(self, learner: FlatState, steps: Step) -> FlatState:
        """Merge a dataset into the statistics."""
        stats = self.preprocessor.measure(learner.stats, steps)
        return learner._replace(stats=stats, replay=self.replay.measure(learner.replay, steps))

    def unused_settings(self) -> Unused:
        parts = self.preprocessor, self.bonus, self.replay
        return unused_by_parts(self.config, *parts) | self.actor_critic.unused()

    def q_values(self, learner: FlatState, obs: PyTree, action: PyTree = None) -> jax.Array:
        """Return each critic's value `[..., critics]` of an action, or of the actor's own."""

        def one(obs: PyTree, action: PyTree = None) -> jax.Array:
            action = None if action is None else self.preprocessor.actions.flat(action)
            inputs, bounds = self.preprocessor.inputs(learner.stats, obs), self.preprocessor.bounds
            return self.actor_critic.q_values(learner.actor_critic, inputs, action, bounds)

        spec = self.spec
        return map_items(one, obs=(spec.observation_space, obs), action=(spec.action_space, action))

    def curiosity_bonus(
        self, learner: FlatState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of transitions."""
        return self.bonus.inspect(learner.bonus, obs, action, next_obs)

    def replay_arrays(self, learner: FlatState) -> dict[str, PyTree]:
        """Return the stored transitions as NumPy arrays `[N, ...]`, oldest first."""
        return self.replay.arrays(learner.replay)

    def replay_steps(self, learner: FlatState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.replay.episodes(learner.replay)


class TD3(FlatAgent):
    """TD3 (Fujimoto et al. 2018, arXiv:1802.09477) on the task's reward."""

    Config = TD3Config


class SAC(FlatAgent):
    """Soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905) in any action space."""

    Config = SACConfig
