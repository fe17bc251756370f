"""PlaNet (Hafner et al. 2019): learn latent dynamics, and choose actions by planning in them."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.agents._actions import BoxActions, DiscreteActions, is_finite_box
from jaxrl_hier.agents._level import prefixed
from jaxrl_hier.agents._planet_config import PlaNetConfig
from jaxrl_hier.agents._planner import plan
from jaxrl_hier.agents._predictions import draw_predictions, open_loop_windows
from jaxrl_hier.agents._world_model import ModelParams, WorldModel
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    PyTree,
    RunningStats,
    Schedule,
    Step,
    zeros,
)
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._observations import split_observation
from jaxrl_hier.core._trees import index
from jaxrl_hier.networks import preprocess_pixels
from jaxrl_hier.planning import CEMState, ScoreFn, model_score
from jaxrl_hier.replay import Chunk, SequenceRing
from jaxrl_hier.world_model import Batch, Latent, imagine


class Row(NamedTuple):
    """An observation, and the step that led to it."""

    obs: PyTree
    action: jax.Array
    reward: jax.Array
    continues: jax.Array


class Seen(NamedTuple):
    """Statistics of all the steps recorded so far."""

    steps: jax.Array
    any_ending: jax.Array
    """Some episode has terminated."""
    vector: RunningStats
    reward: RunningStats


class Policy(NamedTuple):
    params: ModelParams
    seen: Seen


class Learner(NamedTuple):
    params: ModelParams
    optimiser: optax.OptState
    seen: Seen
    replay: SequenceRing


class Memory(NamedTuple):
    """The last decision's posterior, its executed action, and what is left of its plan."""

    state: Latent
    action: jax.Array
    plan: CEMState


class PlaNet(Agent):
    """A world model trained on chunks of past episodes, and CEM over its imagined rewards.

    Attributes:
        model: the networks, with `embed`, `steps`, `predict`, `filter` and `loss`.
    """

    Config = PlaNetConfig

    def __init__(self, spec: EnvSpec, config: PlaNetConfig) -> None:
        space = spec.action_space
        discrete = isinstance(space, spaces.Discrete)
        require(
            discrete or is_finite_box(space),
            f"PlaNet needs Discrete actions or a finite Box, but the environment has {space}. "
            "Choose another environment, or wrap this one.",
        )
        self.config, self._space, self._copies = config, spec.observation_space, spec.copies
        self._actions = DiscreteActions(space) if discrete else BoxActions(space)  # type: ignore[arg-type]
        self._exploration = config.epsilon if discrete else config.noise
        self.model = WorldModel(self._space, self._actions.size, config)

        unit = spec.action_repeat if config.count_repeats else 1
        rollout_steps = math.ceil(config.update_every / unit / spec.copies)
        self._random_steps = max(math.ceil(config.warmup_steps / unit), 1)
        # The last random rollout ends with an update, so that no plan uses an untrained model.
        self.schedule = Schedule(rollout_steps, warmup_steps=self._random_steps - 1)
        self._updates = max(round(config.updates_per_step * unit * rollout_steps * spec.copies), 1)
        least = spec.copies * max(2 * rollout_steps, config.chunk_length)
        require(config.capacity >= least, f"capacity must be {least} or more for these settings.")

        adam = optax.chain(
            optax.clip_by_global_norm(config.max_gradient_norm),
            optax.adam(config.lr, eps=config.adam_epsilon),
        )
        groups = self.model.optimiser_groups()
        each = dict.fromkeys(jax.tree.leaves(groups), optax.flatten(adam))  # flat compiles sooner
        self._optimiser = optax.partition(each, groups)

    def init(self, key: jax.Array) -> Learner:
        params, obs, zero = self.model.init(key), zeros(self._space), jnp.zeros(())
        vector = RunningStats.init(self._vector(obs).shape)
        seen = Seen(jnp.zeros((), jnp.int32), jnp.array(False), vector, RunningStats.init())
        row = Row(obs, jnp.zeros(self._actions.size), zero, zero)
        replay = SequenceRing.init(row, copies=self._copies, capacity=self.config.capacity)
        return Learner(params, self._optimiser.init(params), seen, replay)

    def policy(self, learner: Learner) -> Policy:
        return Policy(learner.params, learner.seen)

    def init_memory(self) -> Memory:
        size, planner = self._actions.size, self.config.planner
        no_plan = CEMState.init(planner.horizon, size, planner.kept_elites)
        return Memory(self.model.rssm.start(), jnp.zeros(size), no_plan)

    def act(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        pixel_key, prior_key, posterior_key, plan_key, noise_key = jax.random.split(key, 5)
        actions, (transition, correct) = self._actions, self.model.steps(policy.params)
        embedding = self.model.embed(policy.params, self._inputs(pixel_key, policy.seen, obs))
        prior = transition(memory.state, memory.action, self._latent_noise(prior_key))
        state = correct(prior, embedding, self._latent_noise(posterior_key))

        def planned() -> tuple[jax.Array, CEMState]:
            score_fn = self._score_fn(policy, state)
            best, info = plan(
                plan_key, score_fn, memory.plan, self.config.planner, **actions.domain
            )
            action = best[0] if greedy else actions.explore(noise_key, best[0], self._exploration)
            return action, info.state

        def random() -> tuple[jax.Array, CEMState]:
            return actions.random(noise_key), memory.plan

        warming_up = policy.seen.steps < self._random_steps
        action, rest = planned() if greedy else jax.lax.cond(warming_up, random, planned)
        executed = actions.to_env(action)
        return Decision(executed, Memory(state, actions.to_model(executed), rest))

    def record(self, learner: Learner, steps: Step) -> tuple[Learner, Metrics]:
        seen = Seen(
            learner.seen.steps + steps.reward.size,
            learner.seen.any_ending | steps.terminated.any(),
            learner.seen.vector.update(self._vector(steps.next_obs)),
            learner.seen.reward.update(steps.reward),
        )
        replay = learner.replay.add(*self._rows(steps), steps.first)
        return learner._replace(seen=seen, replay=replay), {}

    def update(self, learner: Learner, key: jax.Array) -> tuple[Learner, Metrics]:
        config = self.config

        def step(carry: PyTree, keys: jax.Array) -> tuple[PyTree, Metrics]:
            params, state = carry
            chunk = learner.replay.sample(keys[0], config.batch_size, config.chunk_length)
            batch = self._batch(keys[1], learner.seen, chunk)
            gradient, metrics = jax.grad(self.model.loss, has_aux=True)(params, keys[2], batch)
            change, state = self._optimiser.update(gradient, state)
            return (optax.apply_updates(params, change), state), metrics

        keys = jax.random.split(key, (self._updates, 3))
        (params, state), metrics = jax.lax.scan(step, (learner.params, learner.optimiser), keys)
        metrics = prefixed("model", jax.tree.map(jnp.mean, metrics))
        return learner._replace(params=params, optimiser=state), metrics

    def pictures(self, policy: Policy, episode: Step) -> dict[str, np.ndarray]:
        """Filter a few steps of the episode, imagine on with its actions, and compare."""
        rows, openings = self._rows(episode)
        rows = jax.tree.map(lambda a, b: np.concatenate([a[:1], b]), openings, rows)
        times, context = open_loop_windows(len(rows.reward), 2 * self.config.planner.horizon)
        chunk = Chunk(index(rows, times), np.ones(times.shape, bool), times == 0)  # type: ignore[arg-type]

        @jax.jit
        def compare(policy: Policy, chunk: Chunk, keys: jax.Array) -> dict[str, PyTree]:
            batch = self._batch(keys[0], policy.seen, chunk)
            filtered = self.model.filter(policy.params, keys[1], batch)
            known = index(filtered.posteriors, np.s_[:context])
            ahead = imagine(keys[2], filtered.transition, index(known, -1), batch.action[context:])
            features = jnp.concatenate([known.features, ahead.features])
            return {
                name: (head.target(batch), filtered.heads[name](features))
                for name, head in self.model.heads.items()
                if name not in ("continues", "value")
            }

        pairs = compare(policy, chunk, jax.random.split(jax.random.PRNGKey(0), 3))
        return draw_predictions(jax.device_get(pairs), context)

    def _score_fn(self, policy: Policy, start: Latent) -> ScoreFn:
        """Score plans by their imagined rewards, in units of the rewards' spread."""
        params, (transition, _) = policy.params, self.model.steps(policy.params)
        center, spread = self._reward_scaling(policy.seen)
        # Until an episode has ended, a plan could only exploit the continuation head's errors.
        can_end = policy.seen.any_ending & bool(self.config.heads["continues"].scale)

        def step(
            key: jax.Array, state: Latent, action: jax.Array
        ) -> tuple[Latent, jax.Array, jax.Array]:
            state = transition(state, action, self._latent_noise(key))
            continues = jax.lax.cond(
                can_end,
                lambda: self.model.predict(params, "continues", state.features),
                lambda: jnp.ones(()),
            )
            reward = self.model.predict(params, "reward", state.features) + center / spread
            return state, reward, continues

        def value(state: Latent) -> jax.Array:
            per_step = self.model.predict(params, "value", state.features) + center / spread
            return per_step / (1 - discount)

        discount, has_value = self.config.planner.discount, "value" in self.model.heads
        return model_score(
            step, start, discount=discount, terminal_value=value if has_value else None
        )

    def _latent_noise(self, key: jax.Array) -> jax.Array:
        shape = (self.config.model.stochastic,)
        return jax.random.normal(key, shape) if self.config.planner.sample else jnp.zeros(shape)

    def _rows(self, steps: Step) -> tuple[Row, Row]:
        """Return each step's row, and the row that would open an episode before it."""
        action, continues = self._actions.to_model(steps.action), jnp.float32(~steps.terminated)
        opening = Row(steps.obs, 0 * action, jnp.zeros_like(continues), jnp.ones_like(continues))
        return Row(steps.next_obs, action, steps.reward, continues), opening

    def _batch(self, key: jax.Array, seen: Seen, chunk: Chunk) -> Batch:
        (obs, action, reward, continues), mask, first = chunk
        center, spread = self._reward_scaling(seen)
        reward = jnp.where(mask & ~first, (reward - center) / spread, 0)
        inputs = self._inputs(key, seen, obs)
        return Batch(obs, inputs, action, reward, continues, mask, first, center / spread)

    def _inputs(self, key: jax.Array, seen: Seen, obs: PyTree) -> dict[str, jax.Array]:
        def prepared(name: str, x: jax.Array) -> jax.Array:
            if name != "vector":
                return preprocess_pixels(key_for(key, name), x, bits=self.config.model.bits)
            return seen.vector.standardize(x) if self.config.normalize else x

        return {name: prepared(name, x) for name, x in split_observation(self._space, obs).items()}

    def _vector(self, obs: PyTree) -> jax.Array:
        """Return the vector part of observations, or a single 0 if they are all image."""
        return split_observation(self._space, obs).get("vector", jnp.zeros(1))

    def _reward_scaling(self, seen: Seen) -> tuple[jax.Array, jax.Array]:
        """Return the rewards' centre and spread. Nearly constant rewards are not blown up."""
        if not self.config.normalize_rewards:
            return jnp.zeros(()), jnp.ones(())
        spread = jnp.hypot(seen.reward.std, 0.1 * seen.reward.mean)
        return seen.reward.mean, jnp.where(spread > 0, spread, 1)
