"""PPO for any action space, with an optional curiosity bonus."""

import functools
import math
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.actor_critic import PPOBatch, PPOState, advantages, ppo_init, ppo_update
from jaxrl_hier.agents._ppo_config import PPOConfig
from jaxrl_hier.agents._predictions import draw_next_frames
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    PyTree,
    ReturnScale,
    Schedule,
    Step,
    zeros,
)
from jaxrl_hier.core._batches import map_chunks
from jaxrl_hier.core._observations import Moments, Normalizer, split_observation
from jaxrl_hier.core._trees import batched_zeros, index, merge_time, prefixed, select
from jaxrl_hier.curiosity import Curiosity, CuriosityState
from jaxrl_hier.distributions import for_space
from jaxrl_hier.networks import ActorCritic


class Params(NamedTuple):
    network: PyTree
    log_std: jax.Array
    """`[param_size]`, of which only the Gaussians' log deviations are used."""


class Policy(NamedTuple):
    params: Params
    moments: Moments
    warming_up: jax.Array
    curiosity: CuriosityState | None
    """A U-Net, for pictures."""


class Learner(NamedTuple):
    ppo: PPOState
    moments: Moments
    rollouts: jax.Array
    scales: dict[str, ReturnScale]
    opening: PyTree
    """Each copy's latest first observation. It stands in for one that is yet to come."""
    curiosity: CuriosityState | None


class PPO(Agent):
    """PPO with a value for each stream of rewards: the task's, the bonus, or their mix.

    `Step.extras` holds the action as it was "drawn", before any clip, and its "log_prob".
    """

    Config = PPOConfig

    def __init__(self, spec: EnvSpec, config: PPOConfig) -> None:
        self.config, self._spec = config, spec
        self._actions = for_space(spec.action_space, squash=config.squash)
        self._normalizer = Normalizer(spec.observation_space)
        self._network = ActorCritic(
            outputs=self._actions.param_size,
            values=len(config._streams),
            hidden=tuple(config.hidden),
            activation=config.activation,
            shared=config.shared,
            embedding=config.embedding,
            width=config.width,
            output_length=config.output_length,
        )
        self._curiosity = None
        if config.curiosity and config.curiosity.weight:
            self._curiosity = Curiosity(spec.observation_space, spec.action_space, config.curiosity)
        if self._curiosity and self._curiosity.predicts_images:
            self.pictures = self._pictures

        rollout = config.rollout_steps * spec.copies
        self._warmup = math.ceil(config.warmup_steps / rollout)
        self.schedule = Schedule(
            rollout_steps=config.rollout_steps, warmup_steps=self._warmup * rollout
        )

    def init(self, key: jax.Array) -> Learner:
        config, (network_key, curiosity_key) = self.config, jax.random.split(key)
        obs, moments = zeros(self._spec.observation_space), self._normalizer.init()
        network = self._network.init(network_key, self._normalizer(moments, obs))
        log_std = jnp.full(self._actions.param_size, np.log(config.initial_std), jnp.float32)
        return Learner(
            ppo=ppo_init(Params(network, log_std), config),
            moments=moments,
            rollouts=jnp.zeros((), jnp.int32),
            scales={name: ReturnScale.init(self._spec.copies) for name in config._streams},
            opening=batched_zeros(obs, self._spec.copies),
            curiosity=self._curiosity.init(curiosity_key) if self._curiosity else None,
        )

    def policy(self, learner: Learner) -> Policy:
        shown = learner.curiosity if hasattr(self, "pictures") else None
        warming_up = learner.rollouts < self._warmup
        return Policy(
            learner.ppo.params, learner.moments, warming_up, shown and shown._replace(optimizer=())
        )

    def act(
        self, policy: Policy, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        gain = 1.0 if greedy else jnp.where(policy.warming_up, 0.0, 1.0)
        distribution, _ = self._model(policy.moments, policy.params, obs, gain)
        drawn = distribution.mode() if greedy else distribution.sample(seed=key)
        extras = {"drawn": drawn, "log_prob": distribution.log_prob(drawn)}
        return Decision(self._actions.clip(drawn), extras=extras)

    def record(self, learner: Learner, steps: Step) -> tuple[Learner, Metrics]:
        obs, warming_up = merge_time(steps.obs), learner.rollouts < self._warmup
        moments = jax.lax.cond(
            warming_up | (not self.config.freeze_moments),
            lambda: self._normalizer.update(learner.moments, obs),
            lambda: learner.moments,
        )
        curiosity = learner.curiosity
        if self._curiosity and curiosity:
            observed = self._curiosity.observe(curiosity, obs).moments
            curiosity = curiosity._replace(moments=select(warming_up, observed, curiosity.moments))
        latest = len(steps.first) - 1 - steps.first[::-1].argmax(0), jnp.arange(self._spec.copies)
        opening = select(steps.first.any(0), index(steps.obs, latest), learner.opening)
        return learner._replace(
            moments=moments, rollouts=learner.rollouts + 1, opening=opening, curiosity=curiosity
        ), {}

    def update(self, learner: Learner, steps: Step, key: jax.Array) -> tuple[Learner, Metrics]:
        config, (ppo_key, curiosity_key) = self.config, jax.random.split(key)
        rewards = {"task": steps.reward.clip(-1, 1) if config.clip_rewards else steps.reward}
        metrics: Metrics = {}
        if self._curiosity and learner.curiosity:
            outcome = steps.next_obs
            if config.surprised_by_resets:
                outcome = _past_resets(steps, outcome, steps.obs, learner.opening)
            seen = steps.obs, steps.action, outcome
            calibrated = self._curiosity.observe(learner.curiosity, steps.obs)
            rewards["bonus"] = self._curiosity.reward(calibrated, *seen)
            curiosity, metrics = self._curiosity.update(learner.curiosity, *seen, curiosity_key)
            learner = learner._replace(curiosity=curiosity)
            metrics = prefixed("curiosity", metrics | {"bonus": rewards["bonus"].mean()})

        scales, advantage, target = self._estimate(learner, steps, rewards)
        drawn, log_prob = steps.extras["drawn"], steps.extras["log_prob"]
        rollout = merge_time(PPOBatch(steps.obs, drawn, log_prob, advantage, target))
        model = functools.partial(self._model, learner.moments)
        ppo, losses = ppo_update(learner.ppo, rollout, ppo_key, model, config)
        losses |= {f"{name}_value": target[..., i].mean() for i, name in enumerate(config._streams)}
        return learner._replace(ppo=ppo, scales=scales), metrics | prefixed("ppo", losses)

    def _estimate(
        self, learner: Learner, steps: Step, rewards: dict[str, jax.Array]
    ) -> tuple[dict[str, ReturnScale], jax.Array, jax.Array]:
        """Return the new scales, advantages `[T, B]` and the values' targets `[T, B, streams]`."""
        config, weights = self.config, self.config._weights
        if config.mix_rewards:
            rewards = {
                "mixed": jnp.array([w * rewards[name] for name, w in weights.items()]).sum(0)
            }

        def values_of(obs: PyTree) -> jax.Array:
            model = functools.partial(self._model, learner.moments, learner.ppo.params)
            return map_chunks(lambda x: model(x)[1], obs, config.chunk_size)

        values, finals = (
            values_of(merge_time(obs)).reshape(*steps.reward.shape, -1)
            for obs in (steps.obs, steps.next_obs)
        )
        onward = _past_resets(steps, finals, values, values_of(learner.opening))

        scales, estimates = {}, []
        for i, (name, episodic) in enumerate(config._streams.items()):
            scales[name] = scale = learner.scales[name].update(
                rewards[name], discount=config.discount, restart=steps.first & episodic
            )
            estimate = advantages(
                scale.normalize(rewards[name]) if config.normalize_rewards else rewards[name],
                values[..., i],
                (finals if episodic else onward)[..., i],
                terminated=steps.terminated & episodic,
                truncated=steps.truncated & episodic,
                discount=config.discount,
                lam=config.lam,
            )
            estimates.append(estimate)
        each, shares = jnp.stack(estimates, -1), [weights.get(name, 1) for name in config._streams]
        return scales, (each * jnp.array(shares)).sum(-1), each + values

    def _model(
        self, moments: Moments, params: Params, obs: PyTree, gain: jax.Array | float = 1.0
    ) -> tuple[distrax.Distribution, jax.Array]:
        both: PyTree = self._network.apply(params.network, self._normalizer(moments, obs))
        outputs, values = both
        return self._actions(
            jnp.where(self._actions.is_log_std, params.log_std, gain * outputs)
        ), values

    def _pictures(self, policy: Policy, episode: Step) -> dict[str, np.ndarray]:
        """Show the U-Net's predictions at a few steps of the episode."""
        assert self._curiosity and policy.curiosity
        times = np.unique(np.linspace(0, len(episode.reward) - 1, 8).astype(int))
        steps, space = index(episode, times), self._spec.observation_space
        predicted = jax.jit(self._curiosity.predict)(policy.curiosity, steps.obs, steps.action)
        now, later = (split_observation(space, x)["image"] for x in (steps.obs, steps.next_obs))
        frames = {"seen": now, "next": later, "predicted": predicted}
        return {
            "predictions": draw_next_frames({k: np.asarray(x) for k, x in frames.items()}, times)
        }


def _past_resets(steps: Step, after: PyTree, before: PyTree, last: PyTree) -> PyTree:
    """Return what comes `after` each step, but at an episode's end what is `before` the next."""
    shifted = jax.tree.map(lambda x, end: jnp.concatenate([x[1:], end[None]]), before, last)
    return select(steps.done, shifted, after)
