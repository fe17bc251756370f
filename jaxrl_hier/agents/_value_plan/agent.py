"""Planning with a value and a policy prior, after TD-MPC2 (Hansen et al. 2024, arXiv:2310.16828).

`ValuePlan.update` fits a model by `latent_model_loss`, and SAC's actor and critics on the model's
features. `ValuePlan.plan` searches with `cem` from the actor's rollouts. A plan of H decisions has
the score Σ_(t<H) γ^t r(z_t, a_t) + γ^H Q(z_H, π(z_H)).
"""

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier.actor_critic import n_step_transition, reduce_critics
from jaxrl_hier.agents._common.bonus import BonusState, curiosity_part, inspect_bonus
from jaxrl_hier.agents._common.inspection import map_items
from jaxrl_hier.agents._flat.experience import Experience
from jaxrl_hier.agents._flat.hindsight import HindsightState
from jaxrl_hier.agents._flat.replay import Stored
from jaxrl_hier.agents._off_policy.bonus import update_bonus
from jaxrl_hier.agents._off_policy.learner import OffPolicyLearner, network_part, prefetched_rows
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs, NormStats
from jaxrl_hier.agents._value_plan.config import ValuePlanConfig
from jaxrl_hier.agents._value_plan.keypoints import KeypointParams, Keypoints, StoredPoints
from jaxrl_hier.agents._value_plan.model import LatentModel, ModelState
from jaxrl_hier.agents._value_plan.pictures import (
    keypoint_picture,
    open_loop_pictures,
    value_picture,
)
from jaxrl_hier.core import (
    Agent,
    Bounds,
    Decision,
    EnvSpec,
    Metrics,
    Part,
    PyTree,
    Step,
    Transition,
    index,
    key_for,
    prefixed,
)
from jaxrl_hier.core._batches import map_chunks
from jaxrl_hier.planning import CEMInfo, ScoreFn, cem, model_score
from jaxrl_hier.replay import EpisodeIndex, FrameBuffer, ReplayBuffer, sample_mixed
from jaxrl_hier.world_model import imagine_policy

_FEATURES = ("model.encoder", "keypoints", "stats.state", "stats.goal")
_INPUTS = ("state_parts", "normalize", "masked_dims")
_OUTPUTS = ("normalize_rewards", "model.activation", "model.limit")
_FRAMES_SHOWN = 6
_IMAGES_AT_ONCE = 8
"""So many images stay in a CPU's cache from their normalisation to their features."""


class ValuePlanPolicyParams(NamedTuple):
    actor: PyTree
    critics: tuple[PyTree, ...]
    model: ModelState
    stats: NormStats
    keypoints: KeypointParams | None = None


class ValuePlanState(NamedTuple):
    actor_critic: PyTree
    model: ModelState
    model_optimizer: optax.OptState
    stats: NormStats
    replay: ReplayBuffer | FrameBuffer
    bonus: BonusState | None
    episodes: EpisodeIndex
    signals: ReplayBuffer | None
    keypoints: KeypointParams | None = None
    keypoint_optimizer: optax.OptState | None = None
    stored_points: StoredPoints | None = None
    hindsight: HindsightState | None = None


class _Seen(NamedTuple):
    obs: PyTree
    points: dict[str, jax.Array] | None = None
    """These are the keypoints of its frames, if they are known already."""


class ValuePlan(Agent):
    """A learned model, an actor and its critics, and a short search that joins them."""

    Config = ValuePlanConfig
    parts: ClassVar = {
        "world_model": Part(("model", *_FEATURES, "stats.reward"), (*_INPUTS, *_OUTPUTS)),
        "encoder": Part(_FEATURES, _INPUTS),
        "actor": network_part("actor_critic", ["actor"]).plus(*_FEATURES),
        "critic": network_part("actor_critic", ["critics"]).plus(
            *_FEATURES, "stats.reward", settings=("reward_scale",)
        ),
        "statistics": Part(("stats.state", "stats.goal", "stats.reward")),
        "curiosity": curiosity_part("bonus"),
        "replay": Part(("replay", "episodes", "signals", "stored_points", "hindsight")),
    }

    def __init__(self, spec: EnvSpec, config: ValuePlanConfig) -> None:
        self.config, self.spec = config, spec
        self.experience = experience = Experience(spec, config, keeps_episodes=True)
        self.preprocessor, self.bonus = experience.preprocessor, experience.bonus
        self.schedule, self.relabels_rewards = experience.updates.loop, bool(config.hindsight)
        self.actions = actions = self.preprocessor.actions
        shapes, context_sizes = self.preprocessor.shapes, experience.context_sizes
        self.keypoints = None
        if config.keypoints:  # The model reads their features as it would a goal.
            self.keypoints = Keypoints(config.keypoints, self.preprocessor, experience.updates)
            shapes = {name: shape for name, shape in shapes.items() if name == "vector"}
            context_sizes = (*context_sizes, self.keypoints.size)
        self.model = LatentModel(
            config,
            shapes,
            experience.updates,
            context_sizes=context_sizes,
            action_size=actions.size,
        )
        self.actor_critic = OffPolicyLearner(
            dataclasses.replace(config, encoder=None, masked_dims=()),
            {"vector": (self.model.size,)},
            experience.updates,
            context_sizes=(),
            action_size=actions.size,
            loaded="actor" in spec.loaded,
            frozen={"actor", "critic"}.intersection(spec.frozen),
        )
        self._trains_encoder = not {"encoder", "world_model", "actor", "critic"} & set(spec.frozen)
        self._steps_without_model = 0 if "world_model" in spec.loaded else config.warmup_steps
        self._unit_box = Bounds(jnp.zeros(actions.size), jnp.ones(actions.size))
        self._networks = self.actor_critic.model(self._unit_box)

    def init(self, key: jax.Array) -> ValuePlanState:
        model = self.model.init(key_for(key, "model"))
        learner = ValuePlanState(self.actor_critic.init(key), *model, **self.experience.init(key))
        return (
            self.keypoints.init(learner, key_for(key, "keypoints")) if self.keypoints else learner
        )

    def policy(self, learner: ValuePlanState) -> ValuePlanPolicyParams:
        actor, critics = learner.actor_critic.actor, learner.actor_critic.critics
        return ValuePlanPolicyParams(
            actor, critics, learner.model, learner.stats, learner.keypoints
        )

    def act(
        self,
        policy: ValuePlanPolicyParams,
        memory: PyTree,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> Decision:
        features, steps, box = self.features(policy, obs), policy.stats.steps, self._unit_box
        inputs = NetworkInputs(features, ())
        proposal_key, plan_key, actor_key = jax.random.split(key, 3)
        own = self._networks.actor(policy.actor, inputs)

        def planned() -> jax.Array:
            proposed = self.propose(policy, features, proposal_key)
            return self.plan(policy, features, proposed, plan_key)[0][0]

        action = own
        if self.config.planner.iterations:
            has_model = steps >= self._steps_without_model
            action = jax.lax.cond(has_model, planned, lambda: own)
        if not greedy:  # The plan is moved as far as exploration would move the actor's own action.
            drawn = self.actor_critic.algorithm.sample(
                policy.actor, inputs, actor_key, self._networks
            )
            action = self.actor_critic.explore(
                action + drawn - own, box, steps, key_for(key, "noise")
            )
        action = self.actions.bounds.from_unit(action)
        return Decision(self.actions.shaped(action, clip=greedy or self.config.clip_noisy_actions))

    def record(self, learner: ValuePlanState, steps: Step) -> tuple[ValuePlanState, Metrics]:
        learner, metrics = self.experience.record(learner, steps)
        if self.keypoints:
            learner = self.keypoints.record(learner, steps.reward.size)
        return learner, metrics

    def update(
        self, learner: ValuePlanState, steps: Step, key: jax.Array, data: Stored | None = None
    ) -> tuple[ValuePlanState, Metrics]:
        bonus, metrics = update_bonus(self.bonus, learner.bonus, learner.replay.sample, key)
        learner = learner._replace(bonus=bonus)
        if self.keypoints and self._trains_encoder:
            learner, losses = self.keypoints.update(learner, key_for(key, "keypoints"))
            metrics |= prefixed("keypoints", losses)
        elif self.keypoints:
            learner = self.keypoints.refresh(learner)

        row_size = sum(map(math.prod, self.preprocessor.shapes.values()))
        prefetch = prefetched_rows(self.model.size if self._looks_up(data) else row_size)

        def windows(key: jax.Array, count: int, length: int) -> tuple[Transition, jax.Array]:
            window, mask = self._sample_windows(learner, key, count, length, data, with_bonus=False)
            window = self._prepared(self.policy(learner), window)
            return self.experience.shifted(window, key, together=True), mask

        if "world_model" not in self.spec.frozen:
            model, opt_state, losses = self.model.update(
                learner.model,
                learner.model_optimizer,
                windows,
                key_for(key, "model"),
                prefetch=prefetch,
                trains_encoder=self._trains_encoder,
            )
            learner = learner._replace(model=model, model_optimizer=opt_state)
            metrics |= prefixed("model", losses)

        sample = functools.partial(self.sample, learner, data=data)
        actor_critic, losses = self.actor_critic.update(
            learner.actor_critic, sample, self._unit_box, key, prefetch=prefetch
        )
        metrics |= prefixed(self.actor_critic.algorithm.name, losses)
        return learner._replace(actor_critic=actor_critic), metrics

    def sample(
        self, learner: ValuePlanState, key: jax.Array, count: int, data: Stored | None = None
    ) -> tuple[Transition, Metrics]:
        """Draw the critics' transitions between features, of which some are imagined."""
        config, policy = self.config, self.policy(learner)

        def encoded(rows: tuple[Transition, jax.Array]) -> Transition:
            batch, keys = rows
            batch = self.experience.shifted(self._prepared(policy, batch), keys[0])
            return batch.map_obs(functools.partial(self.model.encode, learner.model))

        def real(key: jax.Array, count: int) -> Transition:
            window, mask = self._sample_windows(learner, key, count, config.n_step, data)
            batch = n_step_transition(window, mask, discount=config.discount)
            reads_images = self.preprocessor.has_images and not self._looks_up(data)
            at_once = _IMAGES_AT_ONCE if reads_images else count
            return map_chunks(encoded, (batch, jax.random.split(key, count)), at_once)

        def imagined(key: jax.Array, count: int) -> Transition:
            start_key, rollout_key = jax.random.split(key)
            window = self.rollout(policy, real(start_key, count).obs, rollout_key, config.n_step)
            if self.bonus and learner.bonus:  # The model predicts the task's reward alone.
                bonus = self.experience.curiosity_share(learner.stats) * self.bonus.mean(
                    learner.bonus
                )
                window = window._replace(reward=window.reward + bonus)
            mask = jnp.ones(window.reward.shape, bool)
            return n_step_transition(window, mask, discount=config.discount)

        batch = sample_mixed(key, count, real, imagined, fraction=config.imagined_fraction)
        return batch.map_obs(lambda features: NetworkInputs(features, ())), {}

    def features(self, policy: ValuePlanPolicyParams, obs: PyTree) -> jax.Array:
        """Return what the model, the actor and the critics read of observations, `[..., D]`."""
        return self.model.encode(policy.model, self._inputs(policy, _Seen(obs)))

    def rollout(
        self, policy: ValuePlanPolicyParams, features: jax.Array, key: jax.Array, horizon: int
    ) -> Transition:
        """Imagine transitions `[horizon, B]` from `features [B, D]`, with the actor's draws."""

        def draw(features: jax.Array, key: jax.Array) -> jax.Array:
            inputs = NetworkInputs(features, ())
            return self.actor_critic.algorithm.sample(policy.actor, inputs, key, self._networks)

        step = functools.partial(self.model.step, policy.model)
        return imagine_policy(key, step, draw, features, horizon=horizon)

    def propose(
        self, policy: ValuePlanPolicyParams, features: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Return the actor's plans `[policy_candidates, H, A]` from one state's features."""
        planner = self.config.planner
        starts = jnp.tile(features, (planner.policy_candidates, 1))
        return self.rollout(policy, starts, key, planner.horizon).action.swapaxes(0, 1)

    def value(self, policy: ValuePlanPolicyParams, features: jax.Array) -> jax.Array:
        """Return Q(z, π(z)), `[...]`, in the unit of the model's rewards."""
        config, inputs = self.config, NetworkInputs(features, ())
        action = self._networks.actor(policy.actor, inputs)
        values = jnp.stack([self._networks.critic(x, inputs, action) for x in policy.critics])
        value = reduce_critics(values, config.critic_reduction, policy.model.any_terminated)
        return value / config.reward_scale

    def plan(
        self,
        policy: ValuePlanPolicyParams,
        features: jax.Array,
        proposed: jax.Array,
        key: jax.Array,
        *,
        trace: bool = False,
    ) -> tuple[jax.Array, CEMInfo]:
        """Search from the `proposed` plans for the best actions `[H, A]`, within ±1."""
        config, planner = self.config, self.config.planner
        value = functools.partial(self.value, policy)
        step = functools.partial(self.model.step, policy.model)
        return cem(
            key,
            model_score(step, features, discount=config.discount, value_fn=value),
            horizon=planner.horizon,
            **self.actions.domain,
            candidates=planner.candidates,
            elites=planner.elites,
            iterations=planner.iterations,
            initial_mean=proposed.mean(0),
            initial_std=proposed.std(0),
            min_std=planner.min_std,
            extra_candidates=proposed,
            temperature=planner.temperature,
            trace=trace,
        )

    def q_values(self, learner: ValuePlanState, obs: PyTree, action: PyTree = None) -> jax.Array:
        """Return each critic's value `[..., critics]` of an action, or of the actor's own."""

        def one(obs: PyTree, action: jax.Array | None = None) -> jax.Array:
            inputs = NetworkInputs(self.features(self.policy(learner), obs), ())
            unit = None if action is None else self.actions.to_model(action)
            return self.actor_critic.q_values(learner.actor_critic, inputs, unit, self._unit_box)

        spec = self.spec
        return map_items(one, obs=(spec.observation_space, obs), action=(spec.action_space, action))

    def search(
        self, policy: ValuePlanPolicyParams, memory: PyTree, obs: PyTree, key: jax.Array
    ) -> tuple[Decision, jax.Array]:
        """Act greedily, and also return every candidate as the environment's actions."""
        proposal_key, plan_key, _ = jax.random.split(key, 3)
        features = self.features(policy, obs)
        proposed = self.propose(policy, features, proposal_key)
        best, info = self.plan(policy, features, proposed, plan_key, trace=True)
        assert info.trace is not None
        return Decision(self.actions.to_env(best[0])), self.actions.to_env(info.trace.candidates)

    def foresee(
        self,
        policy: ValuePlanPolicyParams,
        memory: PyTree,
        obs: PyTree,
        action: jax.Array,
        key: jax.Array,
    ) -> tuple[PyTree, ScoreFn]:
        """Give the expected sum of any plan's rewards, in the task's units."""
        step = functools.partial(self.model.step, policy.model)
        score = model_score(step, self.features(policy, obs))
        unit = self.preprocessor.normalize_reward(policy.stats, jnp.ones(()))
        return memory, lambda key, plans: score(key, self.actions.to_model(plans)) / unit

    def pictures(self, policy: ValuePlanPolicyParams, episode: Step) -> dict[str, np.ndarray]:
        """Imagine on from some of the episode's states, and compare its values and returns."""
        steps = self._prepared(policy, self.preprocessor.transitions(episode).map_obs(_Seen))
        steps = steps._replace(
            reward=self.preprocessor.normalize_reward(policy.stats, steps.reward)
        )
        pictures = open_loop_pictures(
            self.model, policy.model, steps, 3 * self.config.planner.horizon
        )
        if self.keypoints and policy.keypoints:
            times = np.linspace(0, len(episode.reward) - 1, _FRAMES_SHOWN).astype(int)
            obs = index(episode.obs, times)
            stacks = (
                self.keypoints.frames(obs),
                self.keypoints.find(policy.keypoints, policy.stats, obs),
            )
            pictures["keypoints"] = keypoint_picture(*jax.tree.map(lambda x: x[:, -1], stacks))
        valued = steps.map_obs(lambda x: self.value(policy, self.model.encode(policy.model, x)))
        return pictures | {"values": value_picture(valued, self.config.discount)}

    def prepare_data(self, steps: Step) -> Stored:
        """Return a dataset in the form of the replay."""
        return self.experience.prepare_data(steps)

    def measure_data(self, learner: ValuePlanState, steps: Step) -> ValuePlanState:
        """Merge a dataset into the statistics. Its steps do not count toward the warm-up."""
        return self.experience.measure_data(learner, steps)

    def curiosity_bonus(
        self, learner: ValuePlanState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of transitions."""
        return inspect_bonus(self.bonus, learner.bonus, self.spec, obs, action, next_obs)

    def replay_arrays(self, learner: ValuePlanState) -> dict[str, PyTree]:
        """Return the stored transitions as NumPy arrays `[N, ...]`, oldest first."""
        return learner.replay.contents()._asdict()

    def replay_steps(self, learner: ValuePlanState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.experience.replay_steps(learner)

    def _looks_up(self, data: Stored | None) -> bool:
        """Tell whether batches take stored keypoints. A dataset has none."""
        return self.keypoints is not None and data is None

    def _sample_windows(
        self,
        learner: ValuePlanState,
        key: jax.Array,
        count: int,
        length: int,
        data: Stored | None,
        *,
        with_bonus: bool = True,
    ) -> tuple[Transition, jax.Array]:
        """Draw the experience's windows, with each observation as `_Seen`."""
        window, mask = self.experience.sample_windows(
            learner, key, count, length, data, with_bonus=with_bonus
        )
        if not (self.keypoints and self._looks_up(data)):
            return window.map_obs(_Seen), mask
        # The same key draws the same windows. Pixels that nothing reads are compiled away.
        own = Stored(self.keypoints.without_pixels(learner), learner.episodes, learner.signals)
        points = self.experience.replay.sample(own, None, key, count, length).items
        points = points.map_obs(functools.partial(self.keypoints.look_up, learner))
        obs, next_obs = _Seen(window.obs, points.obs), _Seen(window.next_obs, points.next_obs)
        return window._replace(obs=obs, next_obs=next_obs), mask

    def _inputs(self, policy: ValuePlanPolicyParams, seen: _Seen) -> NetworkInputs:
        inputs = self.experience.inputs(policy.stats, seen.obs)
        if not (self.keypoints and policy.keypoints):
            return inputs
        points = seen.points or self.keypoints.find(policy.keypoints, policy.stats, seen.obs)
        features = self.keypoints.features(policy.keypoints, points)
        return NetworkInputs(inputs.state, (*inputs.context, features))

    def _prepared(self, policy: ValuePlanPolicyParams, steps: Transition) -> Transition:
        """Return transitions between the networks' inputs, with actions within ±1."""
        steps = steps._replace(action=self.actions.bounds.to_unit(steps.action))
        return steps.map_obs(functools.partial(self._inputs, policy))
