"""PPO (Schulman et al. 2017) for any action space, with an optional curiosity bonus."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Space

from jaxrl_hier._errors import require
from jaxrl_hier.actor_critic import (
    PPOBatch,
    PPOState,
    across_resets,
    ppo_init,
    ppo_update,
    stream_advantages,
    stream_rewards,
)
from jaxrl_hier.agents._common.bonus import Bonus, BonusState, curiosity_part, inspect_bonus
from jaxrl_hier.agents._common.inspection import as_arrays
from jaxrl_hier.agents._common.networks import example_parts, own_network
from jaxrl_hier.agents._common.plots import draw_next_frames
from jaxrl_hier.agents._ppo.config import PPOConfig, reward_streams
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
    Transition,
    batched_zeros,
    index,
    merge_time,
    prefixed,
    select,
    zeros,
)
from jaxrl_hier.core._batches import map_chunks
from jaxrl_hier.core._descent import minibatches_per_epoch
from jaxrl_hier.core._observations import Moments
from jaxrl_hier.core._optimizers import in_gradient_steps
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.curiosity import CuriosityState
from jaxrl_hier.distributions import for_space
from jaxrl_hier.networks import ActorCritic


class PPOParams(NamedTuple):
    network: PyTree
    log_std: jax.Array
    """`[param_size]`. Only the entries that are a Gaussian's log standard deviation are used."""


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


class PPO(Agent):
    """PPO with a value for each stream of rewards: the task's, the bonus, or their mix.

    `Step.extras` holds the action as it was "drawn", before any clip, its "log_prob", and the
    policy's parameters as "outputs".
    """

    Config = PPOConfig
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
        require(
            np.any(self.actions.is_log_std) or not config.state_dependent_std,
            f"state_dependent_std needs continuous actions, not {spec.action_space}.",
        )
        require(
            config.temperature == 1 or any(map(_is_choice, leaf_spaces(spec.action_space))),
            f"temperature needs discrete actions, not {spec.action_space}.",
        )
        self.normalizer = Normalizer(spec.observation_space)
        self.network = ActorCritic(
            outputs=self.actions.param_size,
            values=len(self.streams),
            hidden=tuple(config.hidden),
            activation=config.activation,
            shared=config.shared,
            embedding=config.embedding,
            width=config.width,
            image_layers=config.image_layers,
            policy_init_scale=config.policy_init_scale,
            layer_norm=config.layer_norm,
            **self._own_networks(),
        )
        steps_per_rollout = config.rollout_steps * spec.num_envs
        simulator_steps = steps_per_rollout * spec.action_repeat
        updates = config.epochs * minibatches_per_epoch(steps_per_rollout, config.batch_size)
        optimizer = in_gradient_steps(config.optimizer, updates / simulator_steps)
        self._update_config = (
            config
            if optimizer is config.optimizer
            else dataclasses.replace(config, optimizer=optimizer)
        )

        self.bonus = None
        if config.curiosity and config.curiosity.weight:
            spaces = spec.observation_space, spec.action_space
            self.bonus = Bonus(
                config.curiosity,
                *spaces,
                samples=steps_per_rollout,
                simulator_steps=simulator_steps,
                frozen="curiosity" in spec.frozen,
                normalize=False,
            )
            if self.bonus.curiosity.predicts_images:
                self.pictures = self._pictures

        self._warmup_rollouts = math.ceil(config.warmup_steps / steps_per_rollout)
        warmup_steps = self._warmup_rollouts * steps_per_rollout
        self.schedule = Schedule(rollout_steps=config.rollout_steps, warmup_steps=warmup_steps)

    def init(self, key: jax.Array) -> PPOAgentState:
        network_key, bonus_key = jax.random.split(key)
        obs, moments = zeros(self.spec.observation_space), self.normalizer.init()
        network = self.network.init(network_key, self.normalizer(moments, obs))
        log_std = jnp.full(self.actions.param_size, np.log(self.config.initial_std), jnp.float32)
        return PPOAgentState(
            ppo=ppo_init(PPOParams(network, log_std), self._update_config),
            moments=moments,
            rollouts=jnp.zeros((), jnp.int32),
            scales={name: ReturnScale.init(self.spec.num_envs) for name in self.streams},
            reset_obs=batched_zeros(obs, self.spec.num_envs),
            bonus=self.bonus.init(bonus_key) if self.bonus else None,
        )

    def policy(self, learner: PPOAgentState) -> PPOPolicyParams:
        curiosity = None
        if learner.bonus and hasattr(self, "pictures"):
            curiosity = learner.bonus.curiosity._replace(optimizer=())
        warming_up = (learner.rollouts < self._warmup_rollouts) & (
            "networks" not in self.spec.loaded
        )
        return PPOPolicyParams(learner.ppo.params, learner.moments, warming_up, curiosity)

    def act(
        self, policy: PPOPolicyParams, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        # In the warm-up the network's outputs count as 0, so that choices are uniform.
        output_scale = 1.0 if greedy else jnp.where(policy.warming_up, 0.0, 1.0)
        outputs, _ = self._outputs(policy.moments, policy.params, obs, output_scale)
        distribution = self._distribution(outputs)
        drawn = distribution.mode() if greedy else distribution.sample(seed=key)
        extras = {"drawn": drawn, "log_prob": distribution.log_prob(drawn), "outputs": outputs}
        return Decision(self.actions.clip(drawn), extras=extras)

    def record(self, learner: PPOAgentState, steps: Step) -> tuple[PPOAgentState, Metrics]:
        obs, warming_up = merge_time(steps.obs), learner.rollouts < self._warmup_rollouts
        moments = jax.lax.cond(
            warming_up | (not self.config.freeze_moments),
            lambda: self.normalizer.update_in_pieces(learner.moments, obs),
            lambda: learner.moments,
        )
        bonus = learner.bonus
        if self.bonus and bonus:
            observed = self.bonus.curiosity.observe(bonus.curiosity, obs).moments
            observed = select(warming_up, observed, bonus.curiosity.moments)
            bonus = bonus._replace(curiosity=bonus.curiosity._replace(moments=observed))

        last_reset = len(steps.first) - 1 - steps.first[::-1].argmax(0)
        reset_obs = index(steps.obs, (last_reset, jnp.arange(self.spec.num_envs)))
        reset_obs = select(steps.first.any(0), reset_obs, learner.reset_obs)
        return learner._replace(
            moments=moments, rollouts=learner.rollouts + 1, reset_obs=reset_obs, bonus=bonus
        ), {}

    def update(
        self, learner: PPOAgentState, steps: Step, key: jax.Array
    ) -> tuple[PPOAgentState, Metrics]:
        config = self.config
        ppo_key, bonus_key = jax.random.split(key)
        sources = {"task": steps.reward.clip(-1, 1) if config.clip_rewards else steps.reward}
        metrics: Metrics = {}
        if self.bonus:
            learner, sources["bonus"], metrics = self._update_bonus(learner, steps, bonus_key)

        rewards, scales = stream_rewards(
            self.streams,
            sources,
            learner.scales,
            first=steps.first,
            discount=config.discount,
            normalize=config.normalize_rewards,
        )
        advantage, target = stream_advantages(
            self.streams,
            rewards,
            self._values(learner, merge_time(steps.obs)).reshape(rewards.shape),
            self._values(learner, merge_time(steps.next_obs)).reshape(rewards.shape),
            self._values(learner, learner.reset_obs),
            terminated=steps.terminated,
            truncated=steps.truncated,
            discount=config.discount,
            lam=config.lam,
        )

        drawn, log_prob = steps.extras["drawn"], steps.extras["log_prob"]
        rollout = merge_time(PPOBatch(steps.obs, drawn, log_prob, advantage, target))
        model = functools.partial(self.model, learner.moments)
        ppo, losses = ppo_update(
            learner.ppo,
            rollout,
            ppo_key,
            model,
            self._update_config,
            old_outputs=merge_time(steps.extras.get("outputs")),
            to_policy=self._distribution,
        )
        losses |= {f"{name}_value": target[..., i].mean() for i, name in enumerate(self.streams)}
        return learner._replace(ppo=ppo, scales=scales), metrics | prefixed("ppo", losses)

    def model(
        self, moments: Moments, params: PPOParams, obs: PyTree
    ) -> tuple[distrax.Distribution, jax.Array]:
        """Return the policy's distribution, and a value for each stream of rewards."""
        outputs, values = self._outputs(moments, params, obs)
        return self._distribution(outputs), values

    def values(self, learner: PPOAgentState, obs: PyTree) -> dict[str, jax.Array]:
        """Return each stream's value `[...]` of raw observations, in normalised rewards."""
        obs, _ = as_arrays("obs", self.spec.observation_space, obs)
        _, values = self.model(learner.moments, learner.ppo.params, obs)
        return {name: values[..., i] for i, name in enumerate(self.streams)}

    def distribution(self, learner: PPOAgentState, obs: PyTree) -> distrax.Distribution:
        """Return the policy's distribution at raw observations."""
        obs, _ = as_arrays("obs", self.spec.observation_space, obs)
        return self.model(learner.moments, learner.ppo.params, obs)[0]

    def curiosity_bonus(
        self, learner: PPOAgentState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of transitions."""
        return inspect_bonus(self.bonus, learner.bonus, self.spec, obs, action, next_obs)

    def _update_bonus(
        self, learner: PPOAgentState, steps: Step, key: jax.Array
    ) -> tuple[PPOAgentState, jax.Array, Metrics]:
        """Score a rollout with the curiosity as it stands, and then train on it."""
        assert self.bonus and learner.bonus
        next_obs, continues = steps.next_obs, 1.0 - steps.terminated
        if self.config.surprised_by_resets:
            next_obs = across_resets(steps.done, steps.obs, next_obs, learner.reset_obs)
        transitions = Transition(steps.obs, steps.action, steps.reward, next_obs, continues)
        observed = self.bonus.curiosity.observe(learner.bonus.curiosity, steps.obs)
        reward = self.bonus.reward(BonusState(observed, None), transitions)
        bonus, metrics = self.bonus.update(learner.bonus, transitions, key)
        return learner._replace(bonus=bonus), reward, metrics | {"curiosity/bonus": reward.mean()}

    def _outputs(
        self,
        moments: Moments,
        params: PPOParams,
        obs: PyTree,
        output_scale: jax.Array | float = 1.0,
    ) -> tuple[jax.Array, jax.Array]:
        both: PyTree = self.network.apply(params.network, self.normalizer(moments, obs))
        outputs, log_std = output_scale * both[0], params.log_std
        if self.config.state_dependent_std:
            log_std += outputs
        return jnp.where(self.actions.is_log_std, log_std, outputs), both[1]

    def _distribution(self, outputs: jax.Array) -> distrax.Distribution:
        return self.actions(outputs, temperature=self.config.temperature)

    def _own_networks(self) -> dict[str, Any]:
        config, shapes, modules = self.config, self.normalizer.shapes, {}
        has_images = bool(shapes.keys() - {"vector"})
        size = sum(shapes.get("vector", ())) + has_images * config.embedding
        if config.encoder:
            parts = {"parts": example_parts(shapes)}
            modules["encoder"], size = own_network("encoder", config.encoder, parts)
        for name, outputs in (("actor", self.actions.param_size), ("critic", len(self.streams))):
            if own := getattr(config, name):
                modules[name], _ = own_network(name, own, {"features": jnp.zeros(size)}, outputs)
        return modules

    def _values(self, learner: PPOAgentState, obs: PyTree) -> jax.Array:
        model = functools.partial(self.model, learner.moments, learner.ppo.params)
        return map_chunks(lambda x: model(x)[1], obs, self.config.chunk_size)

    def _pictures(self, policy: PPOPolicyParams, episode: Step) -> dict[str, np.ndarray]:
        """Show the forward model's predictions at a few steps of the episode."""
        assert self.bonus and policy.curiosity
        times = np.unique(np.linspace(0, len(episode.reward) - 1, 8).astype(int))
        steps = index(episode, times)
        predict = jax.jit(self.bonus.curiosity.predict)
        frames = {
            "seen": self.normalizer.split(steps.obs)["image"],
            "next": self.normalizer.split(steps.next_obs)["image"],
            "predicted": predict(policy.curiosity, steps.obs, steps.action),
        }
        frames = {name: np.asarray(x) for name, x in frames.items()}
        return {"predictions": draw_next_frames(frames, times)}


def _is_choice(space: Space) -> bool:
    return isinstance(space, Discrete | MultiDiscrete)
