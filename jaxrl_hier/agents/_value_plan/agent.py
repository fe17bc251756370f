"""Planning with a value and a policy prior, an agent of TD-MPC2's family.

`ValuePlan.update` fits a model by `latent_model_loss`, and SAC's actor and critics on the model's
features. `ValuePlan.plan` searches with `cem` from the actor's rollouts.
"""

import functools
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.actor_critic import n_step_transition, reduce_critics, stays_near
from jaxrl_hier.agents._parts.actor_critic import (
    ActorAndCritics,
    ActorCriticState,
    make_encoder,
    network_part,
    prefetched_rows,
)
from jaxrl_hier.agents._parts.bonus import BonusState, curiosity_part
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.encoders import Encoder, Seen, shifted
from jaxrl_hier.agents._parts.flat import fitted_settings, make_parts, unused_by_parts
from jaxrl_hier.agents._parts.inspection import map_items
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.planner import Planner
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, NormStats, as_transitions
from jaxrl_hier.agents._parts.replay import ReplayState
from jaxrl_hier.agents._value_plan.config import ValuePlanConfig
from jaxrl_hier.agents._value_plan.imagination import Foreseen, Imagination, ValuePlanPolicy
from jaxrl_hier.agents._value_plan.keypoints import Keypoints
from jaxrl_hier.agents._value_plan.model import (
    LatentModel,
    ModelState,
)
from jaxrl_hier.core import (
    Agent,
    Bounds,
    Decision,
    Dynamics,
    EnvSpec,
    Fitting,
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
from jaxrl_hier.planning import CEMInfo, ScoreFn, model_score
from jaxrl_hier.replay import sample_mixed
from jaxrl_hier.replay._mixing import Sampler
from jaxrl_hier.world_model import find_unit_vectors

_FEATURES = ("model.params.encoder", "encoder.params", "stats.state", "stats.goal")
_INPUTS = ("state_parts", "normalize", "masked_dims")
_OUTPUTS = ("normalize_rewards", "model.activation", "model.limit")
_IMAGES_AT_ONCE = 8
"""So many images stay in a CPU's cache from their normalisation to their features."""


class ValuePlanState(NamedTuple):
    actor_critic: ActorCriticState
    model: ModelState
    encoder: PyTree
    """This is the state of an encoder that learns by a loss of its own, or None."""
    stats: NormStats
    replay: ReplayState
    bonus: BonusState | None
    most_spread: jax.Array | None = None
    """With `planner.support`, this is that quantile of the ensemble's spread on real steps."""
    unit_vectors: jax.Array | None = None
    """With the setting of that name, these are the groups of `find_unit_vectors`."""


class ValuePlan(Agent):
    r"""An agent of TD-MPC2's family: SAC, a learned model, and a short search that joins them.

    As in Hansen et al. 2024 (arXiv:2310.16828), the model has no decoder, the search starts from
    the actor's rollouts, and the critics value a plan's end. A plan of $H$ decisions has the score

    $$
    \sum_{t=0}^{H-1} w_t \, r(z_t, a_t) + w_H \, Q(z_H, \pi(z_H)),
    \qquad w_t = \prod_{j=0}^{t-1} \gamma c_j
    $$

    Here $z$ are the model's features, and $c$ is its probability that the task goes on. In a
    masked task the features end in the mask, so the model predicts what will be legal.
    """

    Config = ValuePlanConfig
    obeys_masks = True
    parts: ClassVar = {
        "world_model": Part(("model.params", *_FEATURES, "stats.reward"), (*_INPUTS, *_OUTPUTS)),
        "encoder": Part(_FEATURES, _INPUTS),
        "actor": network_part("actor_critic", ["actor"]).plus(*_FEATURES),
        "critic": network_part("actor_critic", ["critics"]).plus(
            *_FEATURES, "stats.reward", settings=("reward_scale",)
        ),
        "statistics": Part(("stats.state", "stats.goal", "stats.reward")),
        "curiosity": curiosity_part("bonus"),
        "replay": Part(("replay", "encoder.stored")),
    }

    def __init__(self, spec: EnvSpec, config: ValuePlanConfig) -> None:
        self.config, self.spec, pace = config, spec, Pace.of(config, spec)
        self.schedule, self.relabels_rewards = pace.schedule, bool(config.hindsight)
        parts = make_parts(config, spec, pace, keeps_episodes=True)
        self.preprocessor, self.bonus, self.replay = parts
        self.actions = actions = self.preprocessor.actions
        is_fixed = bool({"encoder", "world_model", "actor", "critic"} & set(spec.frozen))
        self.encoder = (
            Keypoints(config.keypoints, self.preprocessor, pace, config.masked_dims, is_fixed)
            if config.keypoints
            else make_encoder(config, self.preprocessor.shapes)
        )
        self.model = LatentModel(
            config.model,
            self.encoder,
            pace,
            context_sizes=(*self.preprocessor.context_sizes, spec.masked * sum(actions.choices)),
            action_size=actions.size,
            trains_encoder=not is_fixed,
        )
        self.actor_critic = ActorAndCritics(
            config,
            Encoder({"vector": (self.model.size,)}),
            pace,
            context_sizes=(),
            action_size=actions.size,
            choices=actions.choices,
            loaded="actor" in spec.loaded,
            frozen=spec.frozen,
        )
        self.planner = Planner(config.planner, actions.domain, config.discount, actions.bounds)
        reads_state = not (self.encoder.module or config.keypoints or config.masked_dims)
        self._predicted_size = reads_state * self.preprocessor.vector_size
        self._constraint = self.planner.constraint(self._predicted_size)
        self._has_support = config.planner.support is not None and config.model.members > 1
        self._steps_without_model = 0 if "world_model" in spec.loaded else config.warmup_steps
        self._unit_box = Bounds(jnp.zeros(actions.size), jnp.ones(actions.size))
        self._networks = self.actor_critic.model(self._unit_box)
        self.imagination = Imagination(
            config,
            self.model,
            actions,
            lambda *x: self.actor_critic.algorithm.sample(*x, self._networks),
            is_masked=spec.masked,
        )

    def init(self, key: jax.Array) -> ValuePlanState:
        replay, size = self.replay.init(), self.config.unit_vectors * self._predicted_size
        return ValuePlanState(
            actor_critic=self.actor_critic.init(key),
            model=self.model.init(key_for(key, "model")),
            encoder=self.encoder.init(key_for(key, "keypoints"), replay),
            stats=self.preprocessor.init_stats(),
            replay=replay,
            bonus=self.bonus.init(key_for(key, "curiosity")),
            most_spread=jnp.full((), jnp.inf) if self._has_support else None,
            unit_vectors=jnp.zeros((size, size), bool) if size else None,
        )

    def policy(self, learner: ValuePlanState) -> ValuePlanPolicy:
        actor, critics = learner.actor_critic.actor, learner.actor_critic.critics
        encoder = self.encoder.params(learner.encoder)
        model, measured = learner.model.params, (learner.most_spread, learner.unit_vectors)
        return ValuePlanPolicy(actor, critics, model, learner.stats, encoder, *measured)

    def init_memory(self) -> PyTree:
        return self.planner.init() if self.config.planner.max_change else ()

    def act(
        self, policy: ValuePlanPolicy, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        features, steps = self.features(policy, obs), policy.stats.steps
        proposal_key, plan_key, actor_key = jax.random.split(key, 3)
        action = own = self._networks.actor(policy.actor, self.imagination.read(features))

        def planned() -> jax.Array:
            proposed = self.propose(policy, features, proposal_key)
            return self.plan(policy, features, proposed, plan_key, memory=memory)[0][0]

        if self.planner.iterations:
            action = jax.lax.cond(steps >= self._steps_without_model, planned, lambda: own)
        if not greedy:  # The plan is moved as far as exploration would move the actor's own action.
            mask, noise_key = self.spec.action_mask(obs), key_for(key, "noise")
            action = self.actions.recentered(
                self.imagination.draw(policy, features, actor_key), own, action
            )
            action = self.actor_critic.explore(action, self._unit_box, steps, noise_key, mask)
        action, memory = self.planner.executed(action, memory)
        action = self.actions.bounds.from_unit(action)
        clip = greedy or self.config.clip_noisy_actions
        return Decision(self.actions.shaped(action, clip=clip), memory)

    def record(self, learner: ValuePlanState, steps: Step) -> tuple[ValuePlanState, Metrics]:
        stats = self.preprocessor.update_stats(learner.stats, steps)
        bonus, factors = self.bonus.record(learner.bonus, steps)
        replay, metrics = self.replay.record(learner.replay, steps, stats.steps, factors=factors)
        encoder = self.encoder.record(learner.encoder, replay, stats, steps.reward.size)
        return learner._replace(encoder=encoder, stats=stats, replay=replay, bonus=bonus), metrics

    def update(
        self, learner: ValuePlanState, steps: Step, key: jax.Array, data: ReplayState | None = None
    ) -> tuple[ValuePlanState, Metrics]:
        bonus, metrics = self.bonus.update_from(learner.bonus, learner.replay.buffer.sample, key)
        encoder, losses = self.encoder.update(
            learner.encoder, learner.replay, learner.stats, key_for(key, "keypoints")
        )
        learner, metrics = learner._replace(encoder=encoder, bonus=bonus), metrics | losses

        reads_pixels = self.encoder.reads_pixels(with_data=data is not None)
        prefetch = prefetched_rows(self.preprocessor.flat_size if reads_pixels else self.model.size)

        windows = functools.partial(self.sample_windows, learner, data=data)
        if "world_model" not in self.spec.frozen:
            model, losses = self.model.update(
                learner.model, windows, key_for(key, "model"), prefetch=prefetch
            )
            learner, metrics = learner._replace(model=model), metrics | prefixed("model", losses)
        if self._has_support or learner.unit_vectors is not None:
            real, _ = windows(key_for(key, "support"), 1024, 1)
            learner = self._measured(learner, index(real, 0))

        sample = functools.partial(self.sample, learner, data=data)
        actor_critic, losses = self.actor_critic.update(
            learner.actor_critic, sample, self._unit_box, key, prefetch=prefetch
        )
        metrics |= prefixed(self.actor_critic.algorithm.name, losses)
        return learner._replace(actor_critic=actor_critic), metrics

    def sample_windows(
        self,
        learner: ValuePlanState,
        key: jax.Array,
        count: int,
        length: int,
        data: ReplayState | None = None,
    ) -> tuple[Transition, jax.Array]:
        """Draw the model's windows `[length, count]`, with the task's reward alone, and a mask."""
        window = self.replay.sample(learner.replay, key, count, length, data)
        steps = self.encoder.look_up(learner.encoder, learner.replay, window)
        reward = self.preprocessor.normalize_reward(learner.stats, steps.reward)
        steps = self._prepared(self.policy(learner), steps._replace(reward=reward))
        return shifted(steps, key, self.config.random_shift, together=True), window.mask

    def sample(
        self, learner: ValuePlanState, key: jax.Array, count: int, data: ReplayState | None = None
    ) -> tuple[Transition, Metrics]:
        """Draw the critics' transitions between features, of which some are imagined."""
        config, policy, seen = self.config, self.policy(learner), learner.stats.steps

        def encoded(rows: tuple[Transition, jax.Array]) -> Transition:
            batch, keys = rows
            batch = shifted(self._prepared(policy, batch), keys[0], config.random_shift)
            return batch.map_obs(functools.partial(self.model.encode, policy.model))

        def real(key: jax.Array, count: int) -> Transition:
            window = self.replay.sample(learner.replay, key, count, config.window_length, data)
            reward = self.preprocessor.normalize_reward(learner.stats, window.steps.reward)
            reward += self.bonus.reward(learner.bonus, window.steps, window.factors, seen)
            steps = self.encoder.look_up(learner.encoder, learner.replay, window)
            steps, mask = steps._replace(reward=reward), window.mask
            if config.n_step == "auto":
                mask &= stays_near(self.preprocessor.inputs(learner.stats, window.steps.obs).state)
            batch = n_step_transition(steps, mask, discount=config.discount)
            reads_pixels = self.encoder.reads_pixels(with_data=data is not None)
            at_once = _IMAGES_AT_ONCE if reads_pixels else count
            return map_chunks(encoded, (batch, jax.random.split(key, count)), at_once)

        def imagined(key: jax.Array, count: int) -> Transition:
            start_key, rollout_key = jax.random.split(key)
            starts = real(start_key, math.ceil(count / (config.imagined_depth + 1))).obs
            bonus = self.bonus.mean(learner.bonus, seen)
            return self.imagination.transitions(policy, starts, rollout_key, count, bonus)

        def read(draw: Sampler, key: jax.Array, count: int) -> Transition:
            flags = jnp.full(count, draw is imagined)
            return draw(key, count).map_obs(
                lambda x: self.imagination.read(x)._replace(imagined=flags)
            )

        kinds = functools.partial(read, real), functools.partial(read, imagined)
        return sample_mixed(key, count, *kinds, fraction=config.imagined_fraction), {}

    def features(self, policy: ValuePlanPolicy, obs: PyTree) -> jax.Array:
        """Return what the model, the actor and the critics read of observations, `[..., D]`."""
        return self.model.encode(policy.model, self._inputs(policy, Seen(obs)))

    def rollout(
        self, policy: ValuePlanPolicy, features: jax.Array, key: jax.Array, horizon: int
    ) -> Transition:
        """Imagine transitions `[horizon, B]` from `features [B, D]`, with the actor's draws."""
        return self.imagination.rollout(policy, features, key, horizon).map_obs(
            lambda x: x.features
        )

    def propose(self, policy: ValuePlanPolicy, features: jax.Array, key: jax.Array) -> jax.Array:
        """Return the actor's plans `[policy_candidates, H, A]` from one state's features."""
        starts = jnp.tile(features, (self.config.planner.policy_candidates, 1))
        return self.rollout(policy, starts, key, self.planner.horizon).action.swapaxes(0, 1)

    def value(self, policy: ValuePlanPolicy, features: jax.Array) -> jax.Array:
        """Return the critics' value `[...]` of the actor's action, in the model's reward units."""
        config, inputs = self.config, self.imagination.read(features)
        action = self._networks.actor(policy.actor, inputs)
        values = jnp.stack([self._networks.critic(x, inputs, action) for x in policy.critics])
        value = reduce_critics(values, config.critic_reduction, policy.model.any_terminated)
        return value / config.reward_scale

    def plan(
        self,
        policy: ValuePlanPolicy,
        features: jax.Array,
        proposed: jax.Array,
        key: jax.Array,
        *,
        memory: PyTree = None,
        trace: bool = False,
    ) -> tuple[jax.Array, CEMInfo]:
        """Search from the `proposed` plans for the best actions `[H, A]`, as a model's vectors."""

        def constraint(state: Foreseen, action: jax.Array) -> PyTree:
            own, limits = self._constraint, [state.disagreement - 1] * self._has_support
            if own:
                limits.append(own(self.preprocessor.restored(policy.stats, state.features), action))
            return limits

        score = model_score(
            functools.partial(self.imagination.step, policy),
            Foreseen.at(features),
            discount=self.planner.discount,
            value_fn=lambda state: self.value(policy, state.features),
            constraint=constraint if self._constraint or self._has_support else None,
        )
        mean, mask = self.planner.mean_of(proposed), self.imagination.read(features).mask
        return self.planner(
            key, score, memory, initial_mean=mean, proposed=proposed, mask=mask, trace=trace
        )

    def search(
        self, policy: ValuePlanPolicy, memory: PyTree, obs: PyTree, key: jax.Array
    ) -> tuple[Decision, jax.Array]:
        """Act greedily, and also return every candidate as the environment's actions."""
        proposal_key, plan_key, _ = jax.random.split(key, 3)
        features = self.features(policy, obs)
        proposed = self.propose(policy, features, proposal_key)
        best, info = self.plan(policy, features, proposed, plan_key, memory=memory, trace=True)
        assert info.trace is not None
        action, memory = self.planner.executed(best[0], memory)
        action, tried = map(self.actions.to_env, (action, info.trace.candidates))
        return Decision(action, memory), tried

    def foresee(
        self, policy: ValuePlanPolicy, memory: PyTree, obs: PyTree, action: PyTree, key: jax.Array
    ) -> tuple[PyTree, ScoreFn]:
        """Give the expected sum of any plan's rewards, in the task's units."""
        start = Foreseen.at(self.features(policy, obs))
        score = model_score(functools.partial(self.imagination.step, policy), start)
        unit = self.preprocessor.normalize_reward(policy.stats, jnp.ones(()))
        return memory, lambda key, plans: score(key, self.actions.to_model(plans)) / unit

    def pictures(self, policy: ValuePlanPolicy, episode: Step) -> dict[str, np.ndarray]:
        """Imagine on from some of the episode's states, and compare its values and returns."""
        from jaxrl_hier.agents._plots.value_plan import draw_open_loop, draw_values

        steps = self._prepared(policy, as_transitions(episode).map_obs(Seen))
        reward = self.preprocessor.normalize_reward(policy.stats, steps.reward)
        encode = functools.partial(self.model.encode, policy.model)
        steps = steps._replace(reward=reward).map_obs(encode)
        step = functools.partial(self.model.step, policy.model)
        valued = steps.map_obs(functools.partial(self.value, policy))
        return (
            draw_open_loop(step, steps, 3 * self.planner.horizon)
            | self.encoder.pictures(policy.encoder, policy.stats, episode.obs)
            | {"values": draw_values(valued, self.config.discount)}
        )

    @classmethod
    def fitting(cls, config: ValuePlanConfig) -> Fitting:
        """Learn a larger ensemble, and then a policy in it, as far as its members agree."""
        require(not config.keypoints, "Keypoints cannot be fitted to data. Fit value-plan instead.")
        model = {"model.members": 3, "model.gated": (128, 128), "model.hidden": (64, 64)}
        model |= {"model.bins": 1, "model.robust": True, "unit_vectors": True}
        model_use = {"model.horizon": 4, "model.decay": 0.7, "planner.support": 0.95}
        imagined = {"imagined_fraction": 0.75, "imagined_depth": 100, "n_step": "auto"}
        # With a shorter horizon, a policy may run at a pace that ends in a fall.
        losses = {"updates_per_step": 1.0, "constraint_weight": 0.1, "discount": 0.99}
        settings = fitted_settings(config) | model | model_use | imagined | losses
        # A policy that trains for longer finds the model's errors.
        return Fitting(settings, sizes=(*model,), updates=60_000, model_share=2 / 3)

    def dynamics(self, policy: ValuePlanPolicy) -> Dynamics | None:
        """Return the model, unless it predicts an encoder's features. It has no memory."""
        if not self._predicted_size:
            return None

        def step(state: PyTree, action: jax.Array) -> PyTree:
            state, reward, continues = self.imagination.step(
                policy, state, self.actions.bounds.to_unit(action)
            )
            return (
                state,
                reward / self.preprocessor.normalize_reward(policy.stats, jnp.ones(())),
                continues,
            )

        return Dynamics(
            self.preprocessor.seen,
            observe=lambda state, action, obs: Foreseen.at(self.features(policy, obs)),
            step=step,
            predict=lambda state: self.preprocessor.restored(policy.stats, state.features),
            disagreement=lambda state: state.disagreement + 2 * self.model.is_cut(state.features),
        )

    def prepare_data(self, steps: Step) -> ReplayState:
        """Return a dataset in the form of the replay."""
        return self.replay.holding(steps)

    def measure_data(self, learner: ValuePlanState, steps: Step) -> ValuePlanState:
        """Merge a dataset into the statistics."""
        stats = self.preprocessor.measure(learner.stats, steps)
        return learner._replace(stats=stats, replay=self.replay.measure(learner.replay, steps))

    def unused_settings(self) -> Unused:
        of_networks = self.actor_critic.unused(self.encoder)
        if self.actions.continuous:  # A moved plan can leave the box with no noise too.
            of_networks.pop("clip_noisy_actions", None)
        return {
            **unused_by_parts(self.config, self.preprocessor, self.bonus, self.replay),
            **of_networks,
            **self.planner.unused(
                remembers=False, proposes=True, has_ensemble=self.config.model.members > 1
            ),
            **unused("unit_vectors", unless=self._predicted_size, needs="a model of a vector"),
            **unused("pessimism", unless=self._has_support, needs="planner.support"),
            **unused(
                "pessimism",
                "imagined_depth",
                unless=self.config.imagined_fraction,
                needs="an imagined_fraction",
            ),
            **within("model", self.model.unused()),
        }

    def q_values(self, learner: ValuePlanState, obs: PyTree, action: PyTree = None) -> jax.Array:
        """Return each critic's value `[..., critics]` of an action, or of the actor's own."""

        def one(obs: PyTree, action: PyTree = None) -> jax.Array:
            inputs = self.imagination.read(self.features(self.policy(learner), obs))
            unit = None if action is None else self.actions.to_model(action)
            return self.actor_critic.q_values(learner.actor_critic, inputs, unit, self._unit_box)

        spec = self.spec
        return map_items(one, obs=(spec.observation_space, obs), action=(spec.action_space, action))

    def curiosity_bonus(
        self, learner: ValuePlanState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of transitions."""
        return self.bonus.inspect(learner.bonus, obs, action, next_obs)

    def replay_arrays(self, learner: ValuePlanState) -> dict[str, PyTree]:
        """Return the stored transitions as NumPy arrays `[N, ...]`, oldest first."""
        return self.replay.arrays(learner.replay)

    def replay_steps(self, learner: ValuePlanState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.replay.episodes(learner.replay)

    def _measured(self, learner: ValuePlanState, real: Transition) -> ValuePlanState:
        """Note what imagined steps must share with these `real` ones."""
        params = learner.model.params
        features = self.model.encode(params, real.obs)
        if self._has_support:
            *_, spread = self.model.step_with_spread(params, features, real.action)
            learner = learner._replace(most_spread=self.config.planner.most_spread(spread))
        if learner.unit_vectors is not None:
            vectors = self.preprocessor.restored(learner.stats, features)
            learner = learner._replace(unit_vectors=find_unit_vectors(vectors))
        return learner

    def _inputs(self, policy: ValuePlanPolicy, seen: Seen) -> NetworkInputs:
        inputs = self.preprocessor.inputs(policy.stats, seen.obs)
        flags = () if inputs.mask is None else (jnp.float32(inputs.mask),)
        inputs = self.encoder.read(policy.encoder, policy.stats, seen, inputs)
        return inputs._replace(context=(*inputs.context, *flags), mask=None)

    def _prepared(self, policy: ValuePlanPolicy, steps: Transition) -> Transition:
        """Return transitions between the networks' inputs, with actions as a model's vectors."""
        flat = self.actions.from_replay(steps.action)
        steps = steps._replace(action=self.actions.bounds.to_unit(flat))
        return steps.map_obs(functools.partial(self._inputs, policy))
