"""Every setting changes what an agent computes. Tracing shows it, so nothing is compiled."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from probes import box

from jaxrl_hier.agents import (
    HIRO,
    UVF,
    BonusConfig,
    HIROConfig,
    HIROPlan,
    HIROPlanConfig,
    OffPolicyConfig,
    RepresentationConfig,
    SegmentModelConfig,
    UVFConfig,
)
from jaxrl_hier.agents._parts.hooks import HookConfig
from jaxrl_hier.core import EnvSpec, OptimizerConfig, Step, zeros
from jaxrl_hier.core._trees import batched_zeros

SPEC = EnvSpec(
    spaces.Dict(observation=box(5), achieved_goal=box(3), desired_goal=box(4)), box(2, 1)
)
LEVEL = OffPolicyConfig(
    hidden=(6,), batch_size=7, capacity=111, l1_weight=0.1, l1_from=0, noise_decay=0.9
)
DECAYED = OptimizerConfig(weight_decay=0.1)
BASE = HIROConfig(low=LEVEL, high=LEVEL, period=9, candidates=11)


def halved(position, goal, next_position):
    return goal / 2


def paid_twice(position, subgoal, task_reward, next_position, context):
    return 2 * task_reward, 1.0


class Small:
    def loss(self, networks, batch, key):
        return sum((x**2).sum() for x in jax.tree.leaves(networks.params)), {}


OF_HIRO = {
    "bootstrap_goal": "new",
    "candidate_std": 0.3,
    "candidates": 12,
    "high_reward": paid_twice,
    "curiosity": BonusConfig(),
    "failure_penalty": 0.7,
    "goal_scale": (1, 2, 3),
    "goal_space": (0, 2, 4),
    "goal_transition": halved,
    "high": dataclasses.replace(LEVEL, l1_weight=0.2),
    "hindsight": 0.5,
    "low": dataclasses.replace(LEVEL, l1_weight=0.2),
    "low_relabel": 0.5,
    "normalize": False,
    "normalize_rewards": False,
    "overlap": True,
    "period": 13,
    "relabel": "fun",
    "relative_goals": False,
    "reward": "distance",
    "reward_shift": 0.3,
    "stall_threshold": 0.5,
    "state_parts": ("observation",),
    "subgoal_center": 1.5,
    "subgoal_range": 2.5,
    "update_every": 50,
    "warmup_actions": "policy",
    "warmup_steps": 77,
}
OF_PLANNING = {
    "explore_fraction": 0.3,
    "model": SegmentModelConfig(members=2),
    "novelty": "disagreement",
    "planner": dataclasses.replace(HIROPlanConfig.planner, iterations=0),
    "priority_exponent": 0.3,
    "relabels_per_step": 0.7,
    "stall_threshold": 0.5,
    "goal_relabel_prob": 0.3,
    "fourier_scale": 0.3,
    "fourier_features": 0,
}
OF_A_LEVEL = {
    "action_norm_weight": 0.1,
    "activation": "elu",
    "actor_lr": 0.3,
    "actor_objectives": {"small": {"id": Small}},
    "actor_optimizer": DECAYED,
    "clip_noisy_actions": False,
    "critic_optimizer": DECAYED,
    "layer_norm": True,
    "batch_size": 8,
    "capacity": 112,
    "critic_lr": 0.3,
    "critic_objectives": {"small": {"id": Small}},
    "ddpg": True,
    "delay": 3,
    "discount": 0.3,
    "dqda_clip": 0.3,
    "hidden": (14,),
    "huber_delta": None,
    "algorithm": "sac",
    "critic_blocks": 1,
    "critic_hidden": (15,),
    "critic_reduction": "mean",
    "num_critics": 3,
    "l1_from": 1,
    "l1_weight": 0.3,
    "masked_dims": (1,),
    "noise": 0.3,
    "noise_decay": 0.3,
    "noise_decay_steps": 15,
    "noise_floor": 0.3,
    "residual_weight": 0.3,
    "reward_scale": 0.3,
    "saturation_weight": 0.3,
    "target_noise": 0.3,
    "target_noise_clip": 0.3,
    "target_range": (-1, 1),
    "tau": 0.3,
    "updates_per_step": 0.3,
}
OF_SAC = {
    "temperature": 0.3,
    "temperature_lr": 0.3,
    "target_entropy": 0.3,
    "constraint_weight": 0.3,
}
OF_A_REPRESENTATION = {
    "action_hidden": (3,),
    "activation": "elu",
    "bank": 200,
    "layer_norm": True,
    "optimizer": DECAYED,
    "batch_size": 8,
    "discount": 0.3,
    "hidden": (3,),
    "lr": 0.3,
    "masked_dims": (-1,),
    "size": 3,
    "updates_per_step": 0.3,
}


def traced(function):
    program = jax.make_jaxpr(function)(jax.random.key(0))
    return str(program), str(program.consts)


@functools.cache
def program(config):
    agent = (HIROPlan if isinstance(config, HIROPlanConfig) else HIRO)(SPEC, config)
    obs, no = zeros(SPEC.observation_space), np.False_

    def cycle(key):
        learner = agent.init(key)
        action, _, extras = agent.act(
            agent.policy(learner), agent.init_memory(), obs, key, greedy=False
        )
        step = Step(obs, action, 0.0, obs, no, no, no, {}, extras)
        learner, _ = agent.record(learner, batched_zeros(step, 2, 1))
        return action, agent.update(learner, None, key)

    return agent.schedule.overlap, traced(cycle)


@functools.cache
def program_of_level(level):
    """The flat agent is one level, and is quicker to trace."""
    agent = UVF(SPEC, UVFConfig(**vars(level), reward="task"))

    def cycle(key):
        learner, obs = agent.init(key), zeros(SPEC.observation_space)
        return agent.act(
            agent.policy(learner), agent.init_memory(), obs, key, greedy=False
        ), agent.update(learner, None, key)

    return traced(cycle)


@functools.cache
def program_of_representation(config):
    agent = HIRO(
        SPEC,
        dataclasses.replace(BASE, goal_space="learned", subgoal_range=10, representation=config),
    )
    part, learner = agent.low.representation, blank_learner()
    return traced(
        lambda key: part.update(part.init(key), learner.replay.segments, learner.stats, key)
    )


@functools.cache
def blank_learner():
    return jax.tree.map(
        jax.numpy.zeros_like, jax.eval_shape(HIRO(SPEC, BASE).init, jax.random.key(0))
    )


def test_the_tables_are_complete_and_equal_settings_give_equal_programs():
    """The settings that are named here have tests of their own."""
    assert {*OF_HIRO, "representation", "convolutions", "hindsight_goals"} == set(vars(BASE))
    assert {
        *OF_A_LEVEL,
        *OF_SAC,
        "actor",
        "critic",
        "encoder",
        "embedding",
        "width",
        "image_layers",
        *vars(HookConfig()),
    } == set(vars(LEVEL))
    assert {*OF_A_REPRESENTATION, "frozen"} == set(vars(BASE.representation))
    assert program(BASE) == program.__wrapped__(BASE)


@pytest.mark.slow
def test_each_setting_of_the_representation_matters():
    for name, value in OF_A_REPRESENTATION.items():
        changed = RepresentationConfig(**{name: value})
        assert program_of_representation(changed) != program_of_representation(
            BASE.representation
        ), name


@pytest.mark.slow
def test_each_setting_of_hiro_matters():
    for name, value in OF_HIRO.items():
        assert program(dataclasses.replace(BASE, **{name: value})) != program(BASE), name


@pytest.mark.slow
def test_each_setting_of_planning_over_subgoals_matters():
    base = HIROPlanConfig(low=LEVEL, high=LEVEL)
    assert set(OF_PLANNING) >= set(vars(base)) - set(vars(BASE))
    for name, value in OF_PLANNING.items():
        assert program(dataclasses.replace(base, **{name: value})) != program(base), name


@pytest.mark.slow
def test_each_setting_of_a_level_matters():
    for name, value in OF_A_LEVEL.items():
        changed = dataclasses.replace(LEVEL, **{name: value})
        assert program_of_level(changed) != program_of_level(LEVEL), name


@pytest.mark.slow
def test_each_setting_of_a_level_matters_to_sac():
    base = dataclasses.replace(LEVEL, algorithm="sac")
    of_td3 = {"algorithm", "target_noise", "target_noise_clip", "dqda_clip", "residual_weight"}
    for name, value in (OF_A_LEVEL | OF_SAC).items():
        if name not in of_td3:
            changed = dataclasses.replace(base, **{name: value})
            assert program_of_level(changed) != program_of_level(base), name


@pytest.mark.slow
def test_hiro_s_hindsight_takes_each_kind_of_goal():
    kinds = ("final", "future", "random")
    configs = [dataclasses.replace(BASE, hindsight=0.5, hindsight_goals=x) for x in kinds]
    assert len({program(config) for config in configs}) == 3
