"""Optimisers and schedules, in the pure updates and in every agent."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from harness import build
from probes import Reach
from tiny import KEY, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import TD3Model, TD3UpdateConfig, Transition, td3_init, td3_update
from jaxrl_hier.core import Bounds, OptimizerConfig, make_optimizer
from jaxrl_hier.core._trees import named_leaves

READY = optax.sgd(0.25)
HALVING = optax.exponential_decay(1.0, 1, 0.5)


def moves(config, count=4):
    """Return the updates to a parameter of 10 under a gradient of 1, at a learning rate of 2."""
    optimizer, found = make_optimizer(config, 2.0), []
    state = optimizer.init(jnp.array(10.0))
    for _ in range(count):
        update, state = optimizer.update(jnp.array(1.0), state, jnp.array(10.0))
        found.append(-float(update))
    return found


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [2, 2, 2, 2]),
        ({"weight_decay": 0.1}, [4, 4, 4, 4]),
        ({"schedule": "linear", "decay_steps": 2, "final_fraction": 0.5}, [2, 1.5, 1, 1]),
        ({"schedule": "cosine", "decay_steps": 3}, [2, 1.5, 0.5, 0]),
        ({"schedule": HALVING}, [1, 0.5, 0.25, 0.125]),
        ({"id": "optax:sgd", "kwargs": {"momentum": 0.5}}, [2, 3, 3.5, 3.75]),
        ({"id": f"{__file__}:READY"}, [0.25] * 4),
    ],
)
def test_the_steps_of_an_optimiser(settings, expected):
    np.testing.assert_allclose(moves(OptimizerConfig(**settings)), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"schedule": "cosine"}, "needs decay_steps"),
        ({"decay_steps": 5}, "need a linear or cosine"),
        ({"schedule": "cosin"}, "schedule must be"),
        ({"schedule": "optax:cosine_decay_schedule"}, "must map a count"),
        ({"id": "optax:sgd", "weight_decay": 0.1}, "weight_decay"),
        ({"id": "math:sqrt"}, "must give an optax transformation"),
        ({"id": READY, "weight_decay": 0.1}, "no other setting reaches it"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        make_optimizer(OptimizerConfig(**settings), 1.0)


def test_a_pure_update_takes_a_transformation_and_logs_its_gradient_s_norm():
    """Q = w is 0 and its target is 1, so the gradient of the square loss is -1."""
    config = TD3UpdateConfig(ddpg=True, huber_delta=None, critic_optimizer=READY)
    model = TD3Model(lambda w, x: w * x, lambda w, x, a: w * x[:, 0], Bounds(0.0, 1.0))
    ones = np.ones((1, 2, 1), np.float32)
    batch = Transition(ones, ones, ones[..., 0], ones, 0 * ones[..., 0])
    state, metrics = jitted(
        lambda: td3_update(td3_init(0.0, [0.0], config), batch, KEY, model, config)
    )
    assert state.critics == (0.25,)
    assert (metrics["critic_gradient_norm"], metrics["target_value"]) == (1, 1)
    assert hash(TD3UpdateConfig()) == hash(TD3UpdateConfig())  # It may be a static argument.


def test_an_agent_takes_a_schedule_by_name_and_refuses_an_object():
    agent = tiny("td3", Reach, {"critic_optimizer.schedule": f"{__file__}:HALVING"}).agent
    state = jax.eval_shape(agent.init, KEY).actor_critic
    assert isinstance(state.critic_optimizer[1], optax.ScaleByScheduleState)
    with pytest.raises(UsageError, match="is an object, which config"):
        build("td3", Reach, {"agent.critic_optimizer": READY})


LEARNED = {"goal_space": "learned", "subgoal_range": 1}
SECTIONS = [
    ("td3", "actor_optimizer", {}, 0.5),
    ("uvf", "critic_optimizer", {}, 0.2),
    ("hiro", "low.critic_optimizer", {}, 0.2),
    ("hiro", "high.actor_optimizer", {}, 0.02),
    ("hiro", "representation.optimizer", LEARNED, 1),
    ("hiro-plan", "model.optimizer", {}, 0.2),
    ("td3", "curiosity.optimizer", {}, 2 / 100),
    ("ppo", "optimizer", {"rollout_steps": 32}, 8 * 2 / 512),
    ("planet-search", "optimizer", {}, 1),
    ("planet", "optimizer", {}, 0.4),
    ("planet", "prior.critic_optimizer", {}, 1),
]


@pytest.mark.parametrize(("preset", "section", "more", "updates_per_decision"), SECTIONS)
def test_each_optimiser_of_an_agent_decays_over_simulator_steps(
    preset, section, more, updates_per_decision, monkeypatch
):
    lengths, linear = set(), optax.linear_schedule
    monkeypatch.setattr(optax, "linear_schedule", lambda *x: lengths.add(x[2]) or linear(*x))
    own = {"id": "optax:rmsprop", "schedule": "linear", "decay_steps": 6400}
    _, loop = build(preset, Reach, {"agent": more | {section: own}, "env.action_repeat": 2})
    names = [name for name, _ in named_leaves(jax.eval_shape(loop.agent.init, KEY))]
    assert lengths == {3200 * updates_per_decision}
    assert any(".0.nu" in name and name.replace(".0.nu", ".0.mu") not in names for name in names)
