"""PlaNet (Hafner et al. 2019, arXiv:1811.04551): learn latent dynamics, and plan in them.

`PlaNet.update` is the model fitting of the paper's algorithm 1, on `world_model_loss` (equation 3).
`PlaNet.act` is its data collection: it filters the observation into a latent state, and searches
for actions from there with `cem` (algorithm 2).
"""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.planner import PlanMemory, Planner
from jaxrl_hier.agents._planet import diagnostics
from jaxrl_hier.agents._planet.config import PlaNetConfig
from jaxrl_hier.agents._planet.imagination import Foreseen, Imagination
from jaxrl_hier.agents._planet.model import (
    build_descent,
    build_world_model,
    is_trained,
    unused_by_model,
)
from jaxrl_hier.agents._planet.objectives import PLAN_OBJECTIVES, active, needing
from jaxrl_hier.agents._planet.preprocessing import SequencePreprocessor
from jaxrl_hier.agents._planet.prior import Prior
from jaxrl_hier.agents._planet.state import PlaNetCarry, PlaNetPolicyParams, PlaNetState, Support
from jaxrl_hier.core import (
    Agent,
    Decision,
    Dynamics,
    EnvSpec,
    Fitting,
    Metrics,
    Part,
    PyTree,
    Schedule,
    Step,
    index,
    key_for,
    prefixed,
    select,
)
from jaxrl_hier.core._axes import any_over_batch, shard_batch
from jaxrl_hier.planning import CEMInfo, Imagined, ScoreFn, constraint_violation
from jaxrl_hier.replay import Chunk, SequenceBuffer, sample_mixed
from jaxrl_hier.world_model import Latent, WorldModelParams, world_model_loss

_STATISTICS = ("stats.parts", "stats.targets", "stats.any_terminated")
_PRIOR_FIELDS = ("actor", "critics", "target_critics", "log_temperature", "has_terminated")
_MEANING = ("state_parts", "normalize", "normalize_rewards", "model.activation")


class PlaNet(Agent):
    """A world model trained on chunks of past episodes, and a CEM search in its latent space.

    The source is Hafner et al. 2019 (arXiv:1811.04551).
    """

    Config = PlaNetConfig
    obeys_masks = True
    parts: ClassVar = {
        "world_model": Part(("params", *_STATISTICS), _MEANING),
        "encoder": Part(("params.encoders", "stats.parts"), _MEANING),
        "dynamics": Part(("params.dynamics",), ("model.activation",)),
        "heads": Part(("params.terms", *_STATISTICS), _MEANING),
        "prior": Part(("params.encoders", "params.dynamics", *_STATISTICS)).plus(
            *(f"prior.{name}" for name in _PRIOR_FIELDS)
        ),
        "statistics": Part(_STATISTICS),
        "replay": Part(("replay",)),
    }

    def __init__(self, spec: EnvSpec, config: PlaNetConfig) -> None:
        self.config, self.spec = config, spec
        self.actions = Actions(spec.action_space)
        discrete = bool(self.actions.choices)
        self.preprocessor = SequencePreprocessor(spec, self.actions, config)
        self.model = build_world_model(config, self.preprocessor, self.actions.choices)
        self.planner = Planner(
            config.planner, self.actions.domain, config.discount, self.actions.bounds
        )
        (size,) = self.preprocessor.normalizer.shapes.get("vector", (0,))
        self._constraint = self.planner.constraint(size)
        self._predicted_size = size if size and is_trained(config, self.model, "vector") else 0
        self._has_ensemble = bool(self._predicted_size) and config.model.members > 1
        self._has_support = self._has_ensemble and config.planner.support is not None
        self.plan_objectives = PLAN_OBJECTIVES.make_all(config.plan_objectives)
        for name in needing("continuous actions", self.plan_objectives):
            require(not discrete, f"plan_objectives.{name} needs a Box, not discrete actions.")

        repeats = spec.action_repeat if config.count_repeats else 1
        rollout_steps = math.ceil(config.update_every / repeats / spec.num_envs)
        self._random_steps = max(math.ceil(config.warmup_steps / repeats), 1)
        # The last random rollout ends with an update, so that no plan uses an untrained model.
        self.schedule = Schedule(rollout_steps=rollout_steps, warmup_steps=self._random_steps - 1)
        pace = Pace(self.schedule, spec)
        self.num_updates = pace.count(config.updates_per_step * repeats)
        least = spec.num_envs * max(2 * rollout_steps, config.chunk_length)
        require(config.capacity >= least, f"capacity must be {least} or more for these settings.")

        self.descent = build_descent(config, self.model, pace, self.num_updates, spec.frozen)
        if "world_model" in spec.loaded or {"encoder", "dynamics", "heads"} <= set(spec.loaded):
            self._random_steps = 0

        parts = self.model, self.preprocessor, self.actions, pace, self.num_updates
        self.prior = Prior(config, *parts) if config.prior else None
        self.imagination = Imagination(
            spec, self.actions, config, self.model, self.preprocessor, self.prior
        )
        self._searches = bool(self.planner.iterations) or not self.prior

    def init(self, key: jax.Array) -> PlaNetState:
        config, preprocessor = self.config, self.preprocessor
        example = preprocessor.example_batch(config.chunk_length, config.batch_size)
        params = self.model.init(key, example)
        replay = SequenceBuffer.init(
            preprocessor.example_row, num_envs=self.spec.num_envs, capacity=config.capacity
        )
        prior: PyTree = self.prior.init(key_for(key, "prior")) if self.prior else None
        stats = preprocessor.init_stats()
        support = Support(jnp.ones(self._predicted_size), jnp.full((), jnp.inf))
        optimizer = self.descent.optimizer.init(params)
        return PlaNetState(
            params, optimizer, stats, replay, prior, support if self._has_support else None
        )

    def policy(self, learner: PlaNetState) -> PlaNetPolicyParams:
        return learner.acting_part()

    def init_memory(self) -> PlaNetCarry:
        start = self.model.start((self.model.members,))
        return PlaNetCarry(start, jnp.zeros(self.actions.size), self.planner.init())

    def act(
        self,
        policy: PlaNetPolicyParams,
        memory: PlaNetCarry,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> Decision:
        config, actions, mask = self.config, self.actions, self.spec.action_mask(obs)
        filter_key, plan_key, noise_key = jax.random.split(key, 3)
        state = self.posterior(policy, memory, obs, filter_key)

        def planned() -> tuple[jax.Array, PyTree]:
            action, plan = self._choose(policy, state, memory.plan, obs, plan_key, greedy=greedy)
            if greedy:
                return action, plan
            explore = functools.partial(actions.explore, noise=config.noise, epsilon=config.epsilon)
            return explore(noise_key, action, mask=mask), plan

        probabilities = jnp.array([config.random_share, config.random_hold])
        draws_random, holds_random = jax.random.bernoulli(key_for(key, "random"), probabilities)
        holds_random &= memory.was_random
        is_random = (policy.stats.steps < self._random_steps) | draws_random | holds_random
        if greedy:
            action, plan = planned()
        else:
            drawn, held = actions.random(noise_key, mask), memory.action
            if mask is not None:  # A held choice that has become illegal yields to the new draw.
                codes = np.s_[actions.continuous :]
                held = actions.legal(held.at[codes].add(drawn[codes] / 2), mask)
            random = jnp.where(holds_random, held, drawn), memory.plan[:3]
            chosen = jax.lax.cond(any_over_batch(~is_random), planned, lambda: random)
            action, plan = select(is_random, random, chosen)
        action, plan = self.planner.executed(action, memory.plan, plan)
        executed = actions.to_env(action)
        return Decision(executed, PlaNetCarry(state, actions.to_model(executed), plan, is_random))

    def record(self, learner: PlaNetState, steps: Step) -> tuple[PlaNetState, Metrics]:
        rows, first_rows = self.preprocessor.rows(steps)
        return learner._replace(
            stats=self.preprocessor.update_stats(learner.stats, steps),
            replay=learner.replay.add(rows, first_rows, steps.first),
        ), {}

    def update(
        self, learner: PlaNetState, steps: Step, key: jax.Array, data: SequenceBuffer | None = None
    ) -> tuple[PlaNetState, Metrics]:
        learner, metrics = self.update_model(learner, key, data)
        if self._has_support:
            chunk = self.sample(learner, key_for(key, "support"), 128, data)
            learner = learner._replace(
                support=self.imagination.measure_support(learner, chunk, key)
            )
        if not (self.prior and learner.prior) or "prior" in self.spec.frozen:
            return learner, metrics
        sample = functools.partial(self.sample, learner, data=data)
        prior, losses = self.prior.update(learner, sample, key_for(key, "prior"))
        return learner._replace(prior=prior), metrics | prefixed("prior", losses)

    def update_model(
        self, learner: PlaNetState, key: jax.Array, data: SequenceBuffer | None = None
    ) -> tuple[PlaNetState, Metrics]:
        """Take one rollout's gradient steps on `world_model_loss`."""
        if "world_model" in self.spec.frozen:
            return learner, {}
        config = self.config
        views = config.augment.views if config.augment else 1

        def draw(sample_key: jax.Array, augment_key: jax.Array, loss_key: jax.Array) -> PyTree:
            chunk = self.sample(learner, sample_key, config.batch_size // views, data)
            return self.preprocessor.batch(
                augment_key, learner.stats, shard_batch(chunk, 1)
            ), loss_key

        def loss(params: WorldModelParams, carry: None, drawn: PyTree) -> PyTree:
            total, metrics = world_model_loss(params, drawn[0], drawn[1], self.model, views=views)
            return total, None, metrics

        params, opt_state, _, metrics = self.descent.run(
            loss, learner.params, learner.optimizer, None, draw, key, num_keys=3
        )
        return learner._replace(params=params, optimizer=opt_state), prefixed("model", metrics)

    def sample(
        self, learner: PlaNetState, key: jax.Array, count: int, data: SequenceBuffer | None = None
    ) -> Chunk:
        """Draw chunks `[chunk_length, count]`, of which `data_fraction` come from any dataset."""
        own = functools.partial(learner.replay.sample, length=self.config.chunk_length)
        if data is None:
            return own(key, count)
        given = functools.partial(data.sample, length=self.config.chunk_length)
        return sample_mixed(key, count, own, given, fraction=self.config.data_fraction, axis=1)

    @classmethod
    def fitting(cls, config: PlaNetConfig) -> Fitting:
        """Learn an ensemble, and plan only as far as its members agree."""
        own: PyTree = {"data_fraction": 1.0, "capacity": 2_000, "update_every": 250}
        own |= {"count_repeats": False}
        own |= {"updates_per_step": 0.4, "model.members": 3, "planner.support": 0.99}
        if config.prior:
            own |= {"prior.cloning_weight": 0.1, "prior.critic_reduction": "min", "prior.tau": 0.02}
        return Fitting(own, sizes=("model.members",), updates=70_000)

    def dynamics(self, policy: PlaNetPolicyParams) -> Dynamics | None:
        """Return the model, if it predicts the whole observation as a vector."""
        if not self._predicted_size or len(self.preprocessor.normalizer.shapes) > 1:
            return None

        def observe(state: PyTree, action: jax.Array | None, obs: PyTree) -> Foreseen:
            memory, key = self.init_memory(), jax.random.PRNGKey(0)
            if state is not None and action is not None:
                memory = memory._replace(
                    state=state.latent, action=self.actions.bounds.to_unit(action)
                )
            vector = self.preprocessor.inputs(key, policy.stats, obs)["vector"]
            return Foreseen(self.posterior(policy, memory, obs, key), vector, jnp.zeros(()))

        return Dynamics(
            self.preprocessor.space,
            observe=observe,
            step=functools.partial(self.imagination.step, policy),
            predict=lambda state: self.preprocessor.restored(policy.stats, "vector", state.vector),
            disagreement=lambda state: state.disagreement,
        )

    def prepare_data(self, steps: Step) -> SequenceBuffer:
        """Return a dataset in the form of the replay."""
        return SequenceBuffer.holding(*self.preprocessor.rows(steps), steps.first)

    def measure_data(self, learner: PlaNetState, steps: Step) -> PlaNetState:
        """Merge a dataset into the statistics. Its steps do not count toward the warm-up."""
        stats = self.preprocessor.update_stats(learner.stats, steps)
        return learner._replace(stats=stats._replace(steps=learner.stats.steps))

    def unused_settings(self) -> Unused:
        config, actions = self.config, self.actions
        return {
            **unused_by_model(config, self.preprocessor.normalizer.shapes),
            **self.planner.unused(has_ensemble=self._has_ensemble),
            **within("prior", self.prior.unused(searches=self._searches) if self.prior else {}),
            **unused("plan_objectives", unless=self._searches, needs="iterations of the search"),
            **unused("noise", unless=actions.continuous, needs="continuous actions"),
            **unused("epsilon", unless=actions.choices, needs="discrete actions"),
        }

    def posterior(
        self, policy: PlaNetPolicyParams, memory: PlaNetCarry, obs: PyTree, key: jax.Array
    ) -> Latent:
        """Return each member's state `[M]` after the last action and this observation."""
        pixel_key, noise_key = jax.random.split(key)
        inputs = self.preprocessor.inputs(pixel_key, policy.stats, self.preprocessor.stored(obs))
        embedding = self.model.embed(policy.params, inputs)
        transition, correct = self.model.ensemble_steps(policy.params)
        noise = jnp.zeros((2, *memory.state.sample.shape))
        if self.config.sample_states:
            noise = jax.random.normal(noise_key, noise.shape)
        return correct(transition(memory.state, memory.action, noise[0]), embedding, noise[1])

    def plan(
        self,
        policy: PlaNetPolicyParams,
        start: Latent,
        last_plan: PlanMemory,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
        trace: bool = False,
    ) -> tuple[jax.Array, CEMInfo]:
        """Search for the actions `[H, A]` that maximise the weighted sum of the plan objectives."""
        scales = active(self.config.plan_objectives, greedy=greedy)
        terms = {name: self.plan_objectives[name] for name in scales}
        for name, term in terms.items():
            if greedy and hasattr(term, "for_evaluation"):
                terms[name] = term.for_evaluation()

        def score(key: jax.Array, actions: jax.Array) -> PyTree:
            imagined, disagreement = self.imagination.plan(policy, start, obs, actions, key)
            total, excess = jnp.zeros(()), jnp.maximum(disagreement - 1, 0)[:, None]
            for name, term in terms.items():
                own = term.score(imagined)
                require(jnp.shape(own) == (), f"The score of {name} must be a scalar.")
                total += scales[name] * own
            if constraint := self._constraint:
                each = jax.vmap(lambda *own: constraint_violation(constraint(*own)), (0, None))
                vectors = self.preprocessor.restored(
                    policy.stats, "vector", imagined.predict("vector")
                )
                excess += jax.vmap(each)(vectors, imagined.actions)
            elif not self._has_support:
                return total
            excess = jnp.broadcast_to(excess, jnp.shape(imagined.continues))
            return total, imagined._replace(discount=1.0).total(excess)

        offered = (term.bias(obs) for term in terms.values() if hasattr(term, "bias"))
        biases, shape = [bias for bias in offered if bias is not None], (self.actions.size,)
        require(
            all(jnp.shape(bias) == shape for bias in biases),
            f"A bias must be {shape}, like an action, but is {[*map(jnp.shape, biases)]}.",
        )
        mean = self.planner.biased_mean(jnp.array(biases).sum(0)) if biases else None
        proposed = None
        if self.prior:
            horizon = self.planner.horizon
            proposed = self.prior.rollouts(policy, start, obs, horizon, key_for(key, "prior"))
            if mean is None and self.config.planner.initial_std is None:
                mean = self.planner.mean_of(proposed)
        return self.planner(
            key,
            _for_each_plan(score),
            last_plan,
            initial_mean=mean,
            proposed=proposed,
            mask=self.spec.action_mask(obs),
            trace=trace,
        )

    def imagine_plan(
        self,
        policy: PlaNetPolicyParams,
        start: Latent,
        obs: PyTree,
        actions: jax.Array,
        key: jax.Array,
    ) -> Imagined:
        """Unroll one plan `[H, A]` in every member, as a plan objective reads it."""
        return self.imagination.plan(policy, start, obs, actions, key)[0]

    def filter(self, learner: PlaNetState, obs: PyTree, actions: PyTree) -> Latent:
        """Return the states `[T + 1, ...]` after each observation, given the `T` actions between.

        The first observation begins an episode. States follow their means, in the first member.
        """
        return diagnostics.filtered_states(
            self.model, self.preprocessor, learner.params, learner.stats, obs, actions
        )

    def imagine(self, learner: PlaNetState, start: Latent, actions: PyTree) -> Latent:
        """Return the mean states `[H, ...]` after each of the environment's `actions [H, ...]`."""
        return diagnostics.imagined_states(
            self.model, self.preprocessor, learner.params, start, actions
        )

    def decode(self, learner: PlaNetState, states: Latent) -> dict[str, jax.Array]:
        """Return what each head predicts of states `[...]`, in the environment's units.

        The observation is a flat "vector" and any uint8 "image". There are also "reward",
        "continues", "value", "action_mask" and each signal, as far as the model has those heads.
        """
        model, policy = self.model, self.policy(learner)
        trained = (name for name in model.heads if is_trained(self.config, model, name))
        return {name: self.imagination.predict(policy, name, states) for name in trained}

    def replay_arrays(self, learner: PlaNetState) -> dict[str, PyTree]:
        """Return the stored rows as NumPy arrays `[N, ...]`, one environment after another.

        A row is an observation and the step that led to it. One that is "first" had no step.
        """
        rings = (index(learner.replay.rings, i).contents() for i in range(self.spec.num_envs))
        rows, episode_step = jax.tree.map(lambda *parts: np.concatenate(parts), *rings)
        action = jax.tree.map(np.asarray, self.actions.to_env(rows.action))
        return rows._asdict() | {"action": action, "first": episode_step == 0}

    def replay_steps(self, learner: PlaNetState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.preprocessor.steps(self.replay_arrays(learner), learner.replay.rings.size)

    def search(
        self, policy: PlaNetPolicyParams, memory: PlaNetCarry, obs: PyTree, key: jax.Array
    ) -> tuple[Decision, jax.Array]:
        """Act greedily, and also return every candidate as the environment's actions."""
        filter_key, plan_key, _ = jax.random.split(key, 3)
        state = self.posterior(policy, memory, obs, filter_key)
        best, info = self.plan(policy, state, memory.plan, obs, plan_key, greedy=True, trace=True)
        assert info.trace is not None
        action, plan = self.planner.executed(best[0], memory.plan, info.state)
        action, candidates = map(self.actions.to_env, (action, info.trace.candidates))
        memory = PlaNetCarry(state, self.actions.to_model(action), plan)
        return Decision(action, memory), candidates

    def foresee(
        self,
        policy: PlaNetPolicyParams,
        memory: PlaNetCarry,
        obs: PyTree,
        action: PyTree,
        key: jax.Array,
    ) -> tuple[PlaNetCarry, ScoreFn]:
        """Follow an action chosen elsewhere, and give the expected sum of any plan's rewards."""
        state = self.posterior(policy, memory, obs, jax.random.split(key, 3)[0])

        def expected(key: jax.Array, plan: PyTree) -> jax.Array:
            imagined = self.imagine_plan(policy, state, obs, self.actions.to_model(plan), key)
            return imagined._replace(discount=1.0).total(imagined.predict("reward"))

        memory = PlaNetCarry(state, self.actions.to_model(action), memory.plan)
        return memory, _for_each_plan(expected)

    def pictures(self, policy: PlaNetPolicyParams, episode: Step) -> dict[str, np.ndarray]:
        """Filter a few steps of the episode, imagine on with its actions, and compare."""
        horizon = 2 * self.planner.horizon
        return diagnostics.open_loop_pictures(
            self.model, self.preprocessor, policy.params, policy.stats, episode, horizon
        )

    def _choose(
        self,
        policy: PlaNetPolicyParams,
        state: Latent,
        last_plan: PlanMemory,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> tuple[jax.Array, PyTree]:
        """Return the search's action or else the actor's, and what is left of the plan."""
        action, plan = None, last_plan[:3]
        if self._searches:
            best, info = self.plan(policy, state, last_plan, obs, key, greedy=greedy)
            action, plan = best[0], info.state[:3]
        if self.prior and policy.prior:
            inputs = index(self.prior.seen(policy, state, obs), 0)
            own = self.prior.greedy(policy.prior, inputs)
            action = own if action is None else action
            if not greedy:  # The plan is moved as far as the actor's draw is from its best action.
                drawn = self.prior.draw(policy.prior, inputs, key_for(key, "actor"))
                action = self.actions.recentered(drawn, own, action)
        assert action is not None
        return action, plan


def _for_each_plan(score_one: ScoreFn) -> ScoreFn:
    def score(key: jax.Array, plans: PyTree) -> PyTree:
        return jax.vmap(score_one)(jax.random.split(key, len(jax.tree.leaves(plans)[0])), plans)

    return score
