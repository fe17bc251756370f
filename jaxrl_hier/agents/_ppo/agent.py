"""PPO (Schulman et al. 2017) for any action space, with an optional bonus and memory."""

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.actor_critic import (
    PPOBatch,
    PPOState,
    across_resets,
    ppo_init,
    ppo_update,
    stream_advantages,
    stream_rewards,
)
from jaxrl_hier.agents._parts.bonus import BonusState, IntrinsicReward, curiosity_part
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.inspection import as_arrays
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._ppo.config import PPOConfig, reward_streams
from jaxrl_hier.agents._ppo.policy import (
    PolicyNetwork,
    PPOParams,
    Sequences,
    as_sequences,
    make_module,
)
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    Normalizer,
    Part,
    PyTree,
    ReturnScale,
    Schedule,
    Step,
    batched_zeros,
    index,
    merge_time,
    prefixed,
    select,
    zeros,
)
from jaxrl_hier.core._batches import for_device, map_chunks
from jaxrl_hier.core._descent import minibatches_per_epoch
from jaxrl_hier.core._observations import Moments
from jaxrl_hier.curiosity import CuriosityState
from jaxrl_hier.distributions import for_space


class PPOPolicyParams(NamedTuple):
    params: PPOParams
    moments: Moments
    warming_up: jax.Array
    curiosity: CuriosityState | None
    """A forward model that predicts images is kept for the pictures."""


class PPOAgentState(NamedTuple):
    ppo: PPOState
    moments: Moments
    rollouts: jax.Array
    scales: dict[str, ReturnScale]
    reset_obs: PyTree
    """Each environment's latest first observation stands in for the one after its next reset."""
    bonus: BonusState | None
    factors: jax.Array | None = None
    """`[rollout_steps, num_envs]`: an episodic bonus's factors for the latest rollout."""


class PPO(Agent):
    """PPO with a value for each stream of rewards: the task's, the bonus, or their mix.

    `Step.extras` holds the action as it was "drawn", before any clip, its "log_prob", and the
    policy's parameters as "outputs", before any action mask. With a GRU it also holds the "memory"
    from before the step, and the "next_memory".
    """

    Config = PPOConfig
    obeys_masks = True
    parts: ClassVar = {
        "networks": Part(
            ("ppo.params", "moments"),
            ("activation", "squash", "state_dependent_std", "temperature"),
        ),
        "statistics": Part(("moments", *(f"scales.{x}.stats" for x in ("task", "bonus", "mixed")))),
        "curiosity": curiosity_part("bonus"),
    }

    def __init__(self, spec: EnvSpec, config: PPOConfig) -> None:
        self.config, self.spec = config, spec
        self.streams = reward_streams(config)
        self.actions = for_space(spec.action_space, squash=config.squash)
        self.normalizer = Normalizer(
            spec.observation_space,
            flatten_images=not config.convolutions,
            grids=config.convolutions and config.grids,
        )
        shapes = self.normalizer.shapes
        self.network = make_module(config, spec, shapes, self.actions, len(self.streams))
        steps_per_rollout = config.rollout_steps * spec.num_envs
        self._warmup_rollouts = math.ceil(config.warmup_steps / steps_per_rollout)
        warmup_steps = self._warmup_rollouts * steps_per_rollout
        self.schedule = Schedule(rollout_steps=config.rollout_steps, warmup_steps=warmup_steps)
        pace = Pace(self.schedule, spec)
        self._length = min(config.sequence_length, config.rollout_steps) if config.memory else 1
        self._update_config = _update_config(config.with_built_terms(), self._length, pace)
        self.bonus = IntrinsicReward(config.curiosity, spec, pace)
        if getattr(self.bonus.method, "predicts_images", False):
            self.pictures = self._pictures

    def init(self, key: jax.Array) -> PPOAgentState:
        network_key, bonus_key = jax.random.split(key)
        obs, moments = zeros(self.spec.observation_space), self.normalizer.init()
        rollout = self.config.rollout_steps, self.spec.num_envs
        return PPOAgentState(
            ppo=ppo_init(self._network.init(network_key), self._update_config),
            moments=moments,
            rollouts=jnp.zeros((), jnp.int32),
            scales={name: ReturnScale.init(self.spec.num_envs) for name in self.streams},
            reset_obs=batched_zeros(obs, self.spec.num_envs),
            bonus=self.bonus.init(bonus_key),
            factors=jnp.zeros(rollout) if self.bonus.is_episodic else None,
        )

    def policy(self, learner: PPOAgentState) -> PPOPolicyParams:
        curiosity = None
        if learner.bonus and hasattr(self, "pictures"):
            curiosity = learner.bonus.curiosity._replace(optimizer=())
        warming_up = (learner.rollouts < self._warmup_rollouts) & (
            "networks" not in self.spec.loaded
        )
        return PPOPolicyParams(learner.ppo.params, learner.moments, warming_up, curiosity)

    def init_memory(self) -> PyTree:
        return self._network.init_memory()

    def act(
        self, policy: PPOPolicyParams, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        # In the warm-up the network's outputs count as 0, so that choices are uniform.
        output_scale = 1.0 if greedy else jnp.where(policy.warming_up, 0.0, 1.0)
        network = self._network
        outputs, _, hidden = network.step(policy.moments, policy.params, obs, memory, output_scale)
        distribution = network.distribution(outputs, self.spec.action_mask(obs))
        drawn = distribution.mode() if greedy else distribution.sample(seed=key)
        extras = {"drawn": drawn, "log_prob": distribution.log_prob(drawn), "outputs": outputs}
        action = self.actions.clip(drawn)
        if next_memory := network.remember(hidden, action):
            extras |= {"memory": memory, "next_memory": next_memory}
        return Decision(action, next_memory, extras)

    def record(self, learner: PPOAgentState, steps: Step) -> tuple[PPOAgentState, Metrics]:
        obs, warming_up = merge_time(steps.obs), learner.rollouts < self._warmup_rollouts
        moments = jax.lax.cond(
            warming_up | (not self.config.freeze_moments),
            lambda: self.normalizer.update_in_pieces(learner.moments, obs),
            lambda: learner.moments,
        )
        bonus, factors = self.bonus.record(learner.bonus, steps, measures=warming_up)
        last_reset = len(steps.first) - 1 - steps.first[::-1].argmax(0)
        reset_obs = index(steps.obs, (last_reset, jnp.arange(self.spec.num_envs)))
        reset_obs = select(steps.first.any(0), reset_obs, learner.reset_obs)
        rollouts = learner.rollouts + 1
        return learner._replace(
            moments=moments, rollouts=rollouts, reset_obs=reset_obs, bonus=bonus, factors=factors
        ), {}

    def update(
        self, learner: PPOAgentState, steps: Step, key: jax.Array
    ) -> tuple[PPOAgentState, Metrics]:
        config = self.config
        ppo_key, bonus_key = jax.random.split(key)
        sources = {"task": steps.reward.clip(-1, 1) if config.clip_rewards else steps.reward}
        outcomes = steps
        if config.surprised_by_resets:
            next_obs = across_resets(steps.done, steps.obs, steps.next_obs, learner.reset_obs)
            outcomes = steps._replace(next_obs=next_obs)
        bonus, metrics = self.bonus.update(learner.bonus, outcomes, bonus_key)
        if learner.bonus:  # The rollout is scored by the bonus from before it learned.
            sources["bonus"] = self.bonus.reward(learner.bonus, outcomes, learner.factors)
            metrics["curiosity/bonus"] = sources["bonus"].mean()

        rewards, scales = stream_rewards(
            self.streams,
            sources,
            learner.scales,
            first=steps.first,
            discount=config.discount,
            normalize=config.normalize_rewards,
        )
        # A step that ends an episode is valued with the memory from before the reset.
        before = merge_time((steps.obs, steps.extras.get("memory", ())))
        after = merge_time((steps.next_obs, steps.extras.get("next_memory", ())))
        blank = batched_zeros(self._network.init_memory(), self.spec.num_envs)
        advantage, target = stream_advantages(
            self.streams,
            rewards,
            self._values(learner, *before).reshape(rewards.shape),
            self._values(learner, *after).reshape(rewards.shape),
            self._values(learner, learner.reset_obs, blank),
            terminated=steps.terminated,
            truncated=steps.truncated,
            discount=config.discount,
            lam=config.lam,
        )

        drawn, log_prob = steps.extras["drawn"], steps.extras["log_prob"]
        rollout = PPOBatch(steps.obs, drawn, log_prob, advantage, target)
        outputs, model = steps.extras.get("outputs"), self.model
        mask = self.spec.action_mask(steps.obs)
        if config.memory:
            whole = rollout, outputs, mask, steps.extras["memory"], steps.first
            rollout, outputs, mask, memory, first = as_sequences(whole, self._length)
            sequences = Sequences(rollout.obs, memory.last_action, first, memory.hidden[:, 0])
            rollout, model = rollout._replace(obs=sequences), self._network.unroll  # type: ignore[assignment]
        else:
            rollout, outputs, mask = merge_time((rollout, outputs, mask))
        ppo, losses = ppo_update(
            learner.ppo,
            rollout,
            ppo_key,
            functools.partial(model, learner.moments),
            self._update_config,
            old_outputs=None if outputs is None else (outputs, mask),
            to_policy=lambda old: self._network.distribution(*old),
        )
        losses |= {f"{name}_value": target[..., i].mean() for i, name in enumerate(self.streams)}
        learner = learner._replace(ppo=ppo, scales=scales, bonus=bonus)
        return learner, metrics | prefixed("ppo", losses)

    def model(
        self, moments: Moments, params: PPOParams, obs: PyTree
    ) -> tuple[distrax.Distribution, jax.Array]:
        """Return the policy's distribution, and a value for each stream of rewards.

        A recurrent policy takes each observation for the first of an episode.
        """
        memory = self._network.init_memory()
        if memory:
            memory = batched_zeros(memory, *as_arrays("obs", self.spec.observation_space, obs)[1])
        outputs, values, _ = self._network.step(moments, params, obs, memory)
        return self._network.distribution(outputs, self.spec.action_mask(obs)), values

    def values(
        self, learner: PPOAgentState, obs: PyTree, memory: PyTree = ()
    ) -> dict[str, jax.Array]:
        """Return each stream's value `[...]` of raw observations, in normalised rewards.

        A recurrent policy takes a `memory` with the same leading axes, or else starts an episode.
        """
        obs, _ = as_arrays("obs", self.spec.observation_space, obs)
        _, values = self._model_after(learner, obs, memory)
        return {name: values[..., i] for i, name in enumerate(self.streams)}

    def distribution(
        self, learner: PPOAgentState, obs: PyTree, memory: PyTree = ()
    ) -> distrax.Distribution:
        """Return the policy's distribution at raw observations."""
        obs, _ = as_arrays("obs", self.spec.observation_space, obs)
        return self._model_after(learner, obs, memory)[0]

    def curiosity_bonus(
        self, learner: PPOAgentState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of transitions, without any episodic factor."""
        return self.bonus.inspect(learner.bonus, obs, action, next_obs)

    def unused_settings(self) -> Unused:
        config, of_bonus = self.config, ("episodic_bonus", "surprised_by_resets")
        return {
            **self._network.unused(),
            **self.bonus.unused(),
            **unused(*of_bonus, unless=config.curiosity, needs="curiosity"),
            **unused("clip_rewards", unless=config.task_weight, needs="a task_weight"),
            **unused(
                "episodic", unless=config.task_weight or config.mix_rewards, needs="a task_weight"
            ),
            **unused("adam_epsilon", unless=not getattr(config.optimizer, "id", 1), needs="Adam"),
        }

    def _values(self, learner: PPOAgentState, obs: PyTree, memory: PyTree) -> jax.Array:
        model = functools.partial(self._model_after, learner)
        return map_chunks(lambda x: model(*x)[1], (obs, memory), for_device(self.config.chunk_size))

    def _model_after(
        self, learner: PPOAgentState, obs: PyTree, memory: PyTree
    ) -> tuple[distrax.Distribution, jax.Array]:
        if not memory:
            return self.model(learner.moments, learner.ppo.params, obs)
        outputs, values, _ = self._network.step(learner.moments, learner.ppo.params, obs, memory)
        return self._network.distribution(outputs, self.spec.action_mask(obs)), values

    @property
    def _network(self) -> PolicyNetwork:
        return PolicyNetwork(self.network, self.normalizer, self.actions, self.spec, self.config)

    def _pictures(self, policy: PPOPolicyParams, episode: Step) -> dict[str, np.ndarray]:
        """Show the forward model's predictions at a few steps of the episode."""
        from jaxrl_hier.agents._plots.predictions import draw_next_frames

        times = np.unique(np.linspace(0, len(episode.reward) - 1, 8).astype(int))
        steps = index(episode, times)
        predict = jax.jit(self.bonus.method.predict)
        split = Normalizer(self.spec.observation_space).split
        frames = {
            "seen": split(steps.obs)["image"],
            "next": split(steps.next_obs)["image"],
            "predicted": predict(policy.curiosity, steps.obs, steps.action),
        }
        frames = {name: np.asarray(x) for name, x in frames.items()}
        return {"predictions": draw_next_frames(frames, times)}


def _update_config(config: PPOConfig, length: int, pace: Pace) -> PPOConfig:
    """Return the settings with sizes in sequences of a `length`, and decays in gradient steps."""
    batch_size, chunk_size = (max(x // length, 1) for x in (config.batch_size, config.chunk_size))
    count = config.epochs * minibatches_per_epoch(pace.steps_per_rollout // length, batch_size)
    optimizer = pace.in_gradient_steps(config.optimizer, count)
    return dataclasses.replace(
        config, optimizer=optimizer, batch_size=batch_size, chunk_size=chunk_size
    )
