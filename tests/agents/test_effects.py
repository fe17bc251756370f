"""Every setting that an agent accepts changes the programs that it lowers. Nothing is compiled.

Each agent is first taken as its preset has it. Further cases switch on what that leaves unused.
"""

import dataclasses
import functools
import typing

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import box

from jaxrl_hier._settings.nested import merge
from jaxrl_hier.core import EnvSpec, GoalFunctions, Step, batched_zeros, zeros
from jaxrl_hier.core._trees import is_under
from jaxrl_hier.run._config.schema import agent_parts, preset_settings
from jaxrl_hier.world_model import RSSM


class Linear(nn.Module):
    outputs: int = 3

    @nn.compact
    def __call__(self, x, *action):
        x = x["vector"] if isinstance(x, dict) else x
        return nn.Dense(self.outputs)(jnp.concatenate([x, *action], -1))


class Small:
    def loss(self, networks, batch, key):
        return sum((x**2).sum() for x in jax.tree.leaves(networks.params)), {}


class Timid:
    def loss(self, model, batch, key):
        return (model(batch.obs)[1] ** 2).mean(), {}


def dynamics():
    return RSSM(2, 3, (3,))


def halved(position, goal, next_position):
    return goal / 2


def doubled(position, action, task_reward, next_position, context):
    return 2 * task_reward, 1.0


def nearby(key, obs):
    return (jax.random.normal(key, (3,)),)


def far(key, obs):
    return (9 * jax.random.normal(key, (3,)),)


def summed(output, obs, context):
    return 2 * output.sum()


def is_gain(step):
    return step.reward > 0


def nearness(achieved, desired, info):
    return -jnp.linalg.norm(achieved - desired)


def roll_out(key, state, actions):
    rewards = actions.reshape(*actions.shape[:2], -1).sum(-1) * 1.0
    return rewards[..., None], rewards, jnp.ones_like(rewards)


def stays_low(state, action):
    return state[0] - 1


GOALS = spaces.Dict(observation=box(5), achieved_goal=box(3), desired_goal=box(3), state=box(1))
EYE, BOARD = spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.MultiBinary((5, 5))
SEEN = spaces.Dict(GOALS.spaces | {"eye": EYE, "board": BOARD})
VECTORS = EnvSpec(
    GOALS, box(3, 1), action_repeat=2, goal_functions=GoalFunctions(nearness), roll_out=roll_out
)
IMAGES = dataclasses.replace(VECTORS, observation_space=SEEN)
CHOICES = dataclasses.replace(VECTORS, action_space=spaces.Discrete(3))

FLAT = {"hindsight": 0.5, "motion_boost": 2, "noise": 0.2, "noise_decay": 0.9, "l1_weight": 0.1}
LEVEL = {"noise_decay": 0.9, "l1_weight": 0.1, "train_sampler": nearby, "critic_hook": summed}
LOW = {"low": LEVEL, "hindsight": 0.5}
LEARNED = {"goal_space": "learned", "subgoal_range": 5, "representation.size": 3}
SAC = {"algorithm": "sac"}
BONUS = {"curiosity.weight": 1}
CASES = {
    "td3": [(IMAGES, FLAT | BONUS)],
    "sac": [(IMAGES, FLAT | BONUS), (CHOICES, {}), (CHOICES, {"softmax_policy": True})],
    "uvf": [(IMAGES, FLAT | LEVEL | {"reward": doubled}), (VECTORS, SAC)],
    "value-plan": [(IMAGES, FLAT), (IMAGES, {"keypoints.count": 2}), (CHOICES, {})],
    "hiro": [
        (
            IMAGES,
            LOW
            | LEARNED
            | BONUS
            | {"high": LEVEL | {"explore_sampler": nearby}, "high_reward": doubled},
        ),
        (VECTORS, {"low": SAC, "high": SAC}),
    ],
    "hiro-plan": [
        (IMAGES, LOW | LEARNED | {"high": {"noise_decay": 0.9, "l1_weight": 0.1}}),
        (VECTORS, {"low": SAC, "high": SAC}),
    ],
    "hiro-explore": [(IMAGES, LOW | {"reward": doubled}), (VECTORS, LEARNED | {"low": SAC})],
    "ppo": [
        (IMAGES, BONUS | {"memory": 2, "sequence_length": 2, "warmup_steps": 9}),
        (CHOICES, {"curiosity": {"bonus": "noveld", "times": "e3b"}}),
        (VECTORS, {"curiosity.bonus": "disagreement"}),
    ],
    "planet": [
        (IMAGES, {"normalize": False, "augment.pad": 1, "prior.l1_weight": 0.1}),
        (CHOICES, {}),
    ],
    "cem-simulator": [(CHOICES, {})],
}
"""For each agent's first preset, these are the further cases."""

OTHER = {
    **dict.fromkeys(("actor", "critic", "encoder", "network"), Linear),
    **dict.fromkeys(("actor_objectives", "critic_objectives"), {"mine.id": Small}),  # noqa: RUF024
    **dict.fromkeys(("explore_sampler", "eval_sampler", "train_sampler"), far),
    **dict.fromkeys(("store_when", "redraw_when", "reset_when"), is_gain),
    **dict.fromkeys(("reward", "high_reward"), doubled),
    **dict.fromkeys(("hidden", "critic_hidden", "action_hidden", "vector_hidden"), (5,)),
    **dict.fromkeys(("image_hidden", "gated"), (5,)),
    "activation": "elu",
    "algorithm_kwargs": {"unknown": 1},
    "augment": {"pad": 1},
    "batch_size": 6,
    "bits": 4,
    "bonus": "rnd",
    "bounds": (-2, 2),
    "chunk_size": 6,
    "constraint": stays_low,
    "critic_hook": summed,
    "curiosity": {"weight": 1},
    "discount": 0.5,
    "dynamics": dynamics,
    "frame_channels": 1,
    "goal_space": (0, 2, 4),
    "goal_transition": halved,
    "gradient_heads": ("reward",),
    "image_side": 16,
    "keypoints": {"count": 2},
    "kwargs": {"size": 1},
    "l1_from": 1,
    "masked_dims": (1,),
    "max_change": 0.1,
    "mean_activation": "tanh",
    "objectives": {"mine.id": Timid},
    "output": "squared_error",
    "prior": {"candidates": 2},
    "state_parts": ("observation",),
    "target_range": (-1, 1),
    "times": "rnd",
    "train_entries": ((0,),),
    "warm_start": False,
}
"""These are other values for the settings whose types suggest none."""


def other_value(name, kind, value):
    if name == "algorithm":
        return {"td3": "sac", "sac": "td3"}[value]
    if typing.get_origin(kind) is typing.Literal and name not in OTHER:
        return next(x for x in typing.get_args(kind) if x != value)
    if isinstance(value, bool):
        return not value
    if name in OTHER:
        return OTHER[name]
    if isinstance(value, float):
        return value / 2 or 0.3
    return 2 * value or 1 if isinstance(value, int) else 2


def leaves(config, prefix=""):
    """Yield each setting with another value. An optimiser is represented by one of its settings."""
    for field in dataclasses.fields(config):
        name, value = prefix + field.name, getattr(config, field.name)
        if field.name.endswith("optimizer"):
            yield name, {"weight_decay": 0.3}
        elif dataclasses.is_dataclass(value):
            yield from leaves(value, f"{name}.")
        elif field.name == "heads":
            for head, own in value.items():
                yield from leaves(own, f"{name}.{head}.")
        elif name.endswith("objectives") and value:
            yield name, {f"{next(iter(value))}.scale": 0.3}
        elif field.name != "target":  # Only a head of the user's own takes one.
            yield name, other_value(field.name, field.type, value)


def built(preset, spec, *settings):
    layers = [{"agent": x} for x in settings]
    cls, config = agent_parts(merge(preset_settings(preset), *layers)["agent"])
    return cls(spec, config)


def programs(agent, spec):
    """Yield all that an agent does, from what is cheap to trace to what is not."""
    yield agent.schedule, hasattr(agent, "observe")
    key, obs, no = jax.random.key(0), zeros(spec.observation_space), np.False_

    def lowered(function, *arguments):
        return jax.jit(function).lower(*arguments).as_text()

    def act(learner, memory, obs, key, greedy=False):
        return agent.act(agent.policy(learner), memory, obs, key, greedy=greedy)

    def update(learner, steps, key):
        data = [learner.replay] if hasattr(agent, "prepare_data") else []
        return agent.update(learner, steps, key, *data)

    init = jax.jit(agent.init).trace(key)
    learner, memory = init.out_info, agent.init_memory()
    yield jax.tree.map(np.shape, learner)
    acting = jax.jit(act).trace(learner, memory, obs, key)
    yield acting.lower().as_text()
    action, _, extras = batched_zeros(acting.out_info)
    step = Step(obs, action, 0.0, obs, no, no, no, {"success": 0.0}, extras)
    steps = batched_zeros(step, agent.schedule.rollout_steps, 1)
    yield lowered(update, learner, steps, key)
    yield lowered(agent.record, learner, steps)
    yield init.lower().as_text()
    yield lowered(functools.partial(act, greedy=True), learner, memory, obs, key)
    if hasattr(agent, "observe"):
        yield lowered(agent.observe, memory, step)


def outcomes(preset):
    """Return for each setting whether it "has an effect" or "has none", or why it is refused."""
    found = {}
    for spec, case in [(VECTORS, {}), *CASES[preset]]:
        agent = built(preset, spec, case)
        before, unused = list(programs(agent, spec)), list(agent.unused_settings())
        for name, value in leaves(agent.config):
            if found.get(name, "").startswith("has"):
                continue
            try:
                changed = (
                    None if is_under(name, unused) else built(preset, spec, case, {name: value})
                )
                if not changed or is_under(name, list(changed.unused_settings())):
                    found[name] = "is unused"
                    continue
                differs = any(x != y for x, y in zip(programs(changed, spec), before, strict=False))
                found[name] = "has an effect" if differs else "has none"
            except ValueError as error:
                found[name] = f"is refused: {error}"
    return found


@pytest.mark.parametrize(
    "preset",
    [pytest.param(x, marks=[] if x == "cem-simulator" else pytest.mark.slow) for x in CASES],
)
def test_every_accepted_setting_has_an_effect(preset):
    found = outcomes(preset)
    assert not [name for name, outcome in found.items() if outcome == "has none"]


@pytest.mark.parametrize(
    "preset", [pytest.param(x, marks=[] if x == "sac" else pytest.mark.slow) for x in CASES]
)
def test_the_settings_that_an_agent_calls_unused_have_no_effect(preset):
    agent = built(preset, VECTORS)
    unused = list(agent.unused_settings())
    changes = {name: x for name, x in leaves(agent.config) if is_under(name, unused)}
    for name in ("heads.image.output", "heads.image.mean_activation"):  # They clash with the rest.
        changes.pop(name, None)
    assert changes
    assert list(programs(built(preset, VECTORS, changes), VECTORS)) == list(
        programs(agent, VECTORS)
    )
