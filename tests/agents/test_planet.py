import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import build
from PIL import Image
from probes import box, named, rows_of
from tiny import KEY, PLANET, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.agents import PlaNet
from jaxrl_hier.core import EnvSpec, Step
from jaxrl_hier.core._trees import batched_zeros
from jaxrl_hier.run._config.schema import agent_parts

SMALL = {"agent": PLANET}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def planet(observations=box(3), actions=box(2, 1), **settings):  # noqa: B008
    own = merge(SMALL, {"agent": settings}, {"agent": "jaxrl_hier.agents:PlaNet"})["agent"]
    return PlaNet(EnvSpec(observations, actions, action_repeat=2), agent_parts(own)[1])


@pytest.mark.thorough
def test_it_learns_to_survive_with_discrete_actions_and_a_users_head_and_objective(tmp_path):
    """Only the continuation and the value tell plans apart: every step pays 1."""
    settings = SMALL | {
        "agent.objectives.anchor": {"id": named("Anchor"), "at": 0.25},
        "agent.heads.twice": {"target": named("doubled"), "hidden": [32]},
        "agent.warmup_steps": 200,
        "agent.lr": 3e-3,
        "env.action_repeat": 1,
        "eval.episodes": 20,
    }
    run = jaxrl_hier.train("planet", tmp_path, env=named("Steering"), steps=1000, settings=settings)
    first, *_, last = rows_of(run)
    assert first["train/return"] < 20 and last["eval/return_mean"] > 45
    assert last["model/anchor/place"] == pytest.approx(0.25, abs=0.01)
    assert last["model/twice/mse"] < 0.05
    assert "at: 0.25" in (run / "config.yaml").read_text()
    for name in ("predictions", "prediction_error"):
        assert np.std(Image.open(run / f"{name}.png")) > 10


def test_executed_stored_and_remembered_actions_agree_and_a_reset_forgets_the_plan():
    settings = {"noise": 5.0, "warmup_steps": 0, "update_every": 20}
    loop = tiny("planet-search", named("Reach"), settings, action_repeat=3)
    learner = jitted(lambda key: loop.agent.init(key)._replace(optimizer=None), KEY)
    policy = loop.agent.policy(learner)
    policy = policy._replace(stats=policy.stats._replace(steps=policy.stats.steps + 1))  # It plans.

    def roll(collector):
        return jax.device_get(loop._collector.roll(policy, jax.device_get(collector), KEY))

    blank = loop._collector.start(KEY, {})
    collector, steps = roll(blank)
    executed = steps.action[:, 0]
    assert abs(executed).max() == 3 > abs(executed).min()
    np.testing.assert_allclose(collector.memory.action[0], executed[-1] / 3, rtol=1e-6)

    rows, places = jitted(lambda *x: loop.agent.record(*x)[0].replay.rings.items, learner, steps)
    np.testing.assert_array_equal(places[0, :22], [*range(11)] * 2)  # 30 steps are 10 decisions
    stored = rows.action[0, :22].reshape(2, 11, 2)
    np.testing.assert_allclose(stored[:, 1:].reshape(20, 2), executed / 3, rtol=1e-6)
    assert not stored[:, 0].any()

    assert collector.first.all() and collector.memory.plan.warm.all()
    used, new = roll(collector), roll(collector._replace(memory=blank.memory))
    np.testing.assert_array_equal(used[1].action, new[1].action)


def test_a_head_outside_gradient_heads_leaves_the_model_and_its_clipping_alone():
    agent = planet(**{"heads.twice.target": named("doubled"), "max_gradient_norm": 1e-4})
    optimizer, shapes = agent.descent.optimizer, jax.eval_shape(agent.init, KEY).params

    @jax.jit
    def step(size):
        gradient = jax.tree.map(lambda x: jax.numpy.ones(x.shape), shapes)
        gradient.terms["twice"] = jax.tree.map(lambda x: size * x, gradient.terms["twice"])
        return optimizer.update(gradient, optimizer.init(gradient))[0].dynamics

    chex.assert_trees_all_equal(step(1.0), step(1e6))
    stopped = {name for name, head in agent.model.heads.items() if head.stop_gradient}
    assert stopped == {"twice"}


@pytest.mark.parametrize(
    ("space", "settings", "targets"),
    [
        (image(32, 32), {}, {"image": (32, 32, 1)}),
        (image(4, 64, 64), {}, {"image": (64, 64, 1)}),
        (image(2, 96, 96, 3), {}, {"image": (96, 96, 3)}),
        (image(32, 32, 9), {"model.frame_channels": 3}, {"image": (32, 32, 3)}),
        (
            spaces.Dict(a=image(32, 32, 3), b=box(2), c=spaces.Discrete(3), d=image(64, 64, 1)),
            {},
            {"image": (32, 32, 3), "image_2": (64, 64, 1), "vector": (5,)},
        ),
    ],
)
def test_each_part_of_an_observation_has_its_head(space, settings, targets):
    agent = planet(space, **settings)
    shapes = {name: head.head.shape for name, head in agent.model.heads.items()}
    assert shapes == targets | {"reward": (), "continues": (), "value": ()}
    assert jax.eval_shape(lambda: agent.update(agent.init(KEY), None, KEY))[1].keys() >= {
        f"model/{name}" for name in targets
    }


def test_a_stack_is_encoded_whole_and_only_its_newest_frame_is_predicted():
    agent, frames = planet(image(3, 32, 32, 2), normalize=False), np.zeros((3, 32, 32, 2), np.uint8)
    frames += np.uint8([[0, 32], [64, 96], [128, 160]])[:, None, None]
    inputs = jitted(agent.preprocessor.inputs, KEY, None, frames)
    np.testing.assert_allclose(inputs["image"][5, 7], np.arange(6) / 8 - 0.5, atol=1 / 32)
    head, example = agent.model.heads["image"], agent.preprocessor.example_batch
    target = jitted(lambda: head.target(example(1, 1)._replace(inputs=inputs)))
    np.testing.assert_allclose(target[5, 7], [0, 1 / 8], atol=1 / 32)


def test_frames_are_averaged_down_and_measured_from_the_mean_frame():
    agent = planet(image(32, 48, 3), **{"model.image_side": 16, "model.image_hidden": [5]})
    frames = np.random.default_rng(0).integers(0, 256, (6, 1, 32, 48, 3), np.uint8)
    small = np.floor(frames.reshape(6, 1, 16, 2, 24, 2, 3).mean((3, 5)) + 0.5)
    zero = np.zeros((6, 1))
    steps = Step(frames, np.zeros((6, 1, 2)), zero, frames, zero > 0, zero > 0, zero > 0, {}, ())
    data = agent.preprocessor

    def read(steps):
        seen = data.update_stats(data.init_stats(), steps)
        inputs = data.inputs(KEY, seen, small)["image"]
        return data.rows(steps)[0].obs, inputs, data.brightness(seen, "image", inputs)

    (stored, inputs, brightness), deviation = jitted(read, steps), small - small.mean(0)
    np.testing.assert_array_equal(stored, small)
    np.testing.assert_allclose(inputs, deviation / np.sqrt(np.mean(deviation**2)), atol=1e-4)
    np.testing.assert_allclose(brightness, small / 255, atol=1e-5)


def test_a_random_action_is_held_for_a_geometric_time():
    settings = {"random_hold": 0.75, "warmup_steps": 2000, "update_every": 900}
    loop = tiny("planet", named("Reach"), settings | {"planner.iterations": 0}, action_repeat=1)
    policy = jax.eval_shape(lambda: loop.agent.policy(loop.agent.init(KEY)))
    policy = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), policy)
    _, steps = jax.device_get(loop._collector.roll(policy, loop._collector.start(KEY, {}), KEY))
    held = (steps.action[1:] == steps.action[:-1]).all(-1)
    assert held[~steps.first[1:]].mean() == pytest.approx(0.75, abs=0.05)
    assert not held[steps.first[1:]].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": image(84, 84, 3)}, "image side must be one of .* 84 by 84"),
        ({"observations": image(64, 64, 3), "model.image_side": 24}, "24 does not divide"),
        ({"actions": spaces.Box(0, np.inf)}, "finite Box"),
        ({"planner.elites": 33}, "planner: elites must be from 1 to candidates"),
        ({"objectives.overshooting.distance": 9}, "distance must be from 2 to the chunk_length"),
        ({"objectives.overshoting.scale": 1}, "Did you mean overshooting"),
        (
            {"objectives.divergence.free_nat": 1},
            "Did you mean agent.objectives.divergence.free_nats",
        ),
        ({"objectives.l2.scale": -1}, "l2.scale must be a number"),
        ({"heads.rewrad.scale": 1}, "Did you mean reward"),
        ({"heads.x.target": named("episode_length")}, "heads.x.target"),
        ({"heads.reward.output": "deterministic"}, "no likelihood"),
        ({"gradient_heads": ["pixels"]}, "gradient_heads names pixels"),
        ({"model.dynamics": "deterministic", "objectives.global_prior.scale": 1}, "global_prior"),
        ({"planner.discount": 1}, "planner.discount below 1"),
        ({"heads.reward.output": "squashed_gaussian"}, "set normalize_rewards to false"),
        ({"heads.image.output": "truncated_gaussian"}, "set normalize to false"),
        ({"heads.reward.scale": 0}, "nothing trains the reward head"),
        ({"heads.continues.std": 0.5}, "bernoulli has no std"),
        ({"objectives.divergence.id": named("Anchor")}, "divergence is built in"),
        ({"objectives.mine.id": named("Rescaled")}, "field named id or scale"),
        ({"objectives.mine.id": named("Terse")}, "a scalar and a dict of metrics"),
        ({"observations": image(2, 3, 32, 32)}, "channels first"),
        ({"capacity": 10}, "capacity"),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, message):
    with pytest.raises(UsageError, match=message):
        agent = planet(**arguments)
        jax.eval_shape(lambda: agent.update(agent.init(KEY), None, KEY))


def test_a_bias_on_choices_is_added_to_their_logits():
    mean = planet(actions=spaces.Discrete(2)).planner.biased_mean(np.log([1.0, 3.0]))
    np.testing.assert_allclose(mean, [0.25, 0.75], rtol=1e-6)


def test_naming_an_objective_turns_it_on_beside_the_divergence():
    from_file = planet(objectives={"global_prior": {}}).config
    from_python = PlaNet.Config(objectives={"global_prior": {}})
    expected = {
        "divergence": {"scale": 1, "free_nats": 1, "balance": 0.5},
        "global_prior": {"scale": 1},
    }
    assert from_file.objectives == from_python.objectives == expected


def test_the_published_preset_has_its_schedule_and_networks():
    pytest.importorskip("dm_control")
    config, loop = build("planet-paper", "dm_control/cheetah-run-v0", {"env.pixels": None})
    assert (config.env.action_repeat, loop.cycle_steps, loop.warmup_cycles) == (4, 1000, 4)
    assert (loop.agent.num_updates, loop.agent.schedule.warmup_steps + 1) == (100, 5 * 250)
    reward = jax.eval_shape(loop.agent.init, KEY).params.terms["reward"]["params"]
    assert [x["kernel"].shape for x in reward.values()] == [(230, 300), *[(300, 300)] * 2, (300, 1)]


def test_a_head_has_its_own_activations():
    agent = planet(
        normalize_rewards=False,
        heads={"reward": {"activation": "tanh", "mean_activation": "softplus"}},
    )
    params = jax.tree.map(lambda x: np.ones(x.shape), jax.eval_shape(agent.init, KEY).params)
    features = np.zeros(4 + 16)  # Each of the 64 hidden units is then its activation of 1.
    predict = jax.jit(lambda params: agent.model.predict(params, "reward", features))
    assert predict(params) == pytest.approx(np.logaddexp(0, 64 * np.tanh(1) + 1), rel=1e-5)
    params.terms["reward"]["params"]["loc"]["kernel"] *= -1
    assert 0 <= predict(params) < 1e-9


def test_weight_decay_spares_a_frozen_head():
    agent = planet(**{"heads.reward.frozen": True, "optimizer.weight_decay": 0.5})
    params = jax.tree.map(lambda x: np.ones(x.shape), jax.eval_shape(agent.init, KEY).params)
    optimizer = agent.descent.optimizer
    terms = jitted(
        lambda x: optimizer.update(batched_zeros(x), optimizer.init(x), x)[0].terms, params
    )
    np.testing.assert_allclose(terms["vector"]["params"]["loc"]["bias"], -0.5e-3, rtol=1e-5)
    assert not any(x.any() for x in jax.tree.leaves(terms["reward"]))
