import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import build
from PIL import Image
from probes import box, named, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.nested import flatten, merge
from jaxrl_hier.agents import PlaNet
from jaxrl_hier.core import EnvSpec, Step
from jaxrl_hier.core._trees import batched_zeros
from jaxrl_hier.run._config.schema import agent_parts

KEY = jax.random.PRNGKey(0)
SMALL = {
    "agent.model": {"stochastic": 4, "belief": 16, "hidden": [24], "embedding": 12},
    "agent.planner": {"horizon": 5, "candidates": 32, "elites": 6},
    "agent.chunk_length": 8,
    "agent.capacity": 2000,
}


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
    settings = {"agent.noise": 5.0, "agent.warmup_steps": 0, "agent.update_every": 20}
    _, loop = build("planet", named("Reach"), SMALL, settings, {"env.action_repeat": 3})
    state = loop.init(KEY)
    learner, policy = state.train.learner, loop.agent.policy(state.train.learner)
    policy = policy._replace(stats=policy.stats._replace(steps=policy.stats.steps + 1))  # It plans.
    collector, steps = loop._collector.roll(policy, state.collector, KEY)
    executed = np.asarray(steps.action)[:, 0]
    assert abs(executed).max() == 3 > abs(executed).min()
    np.testing.assert_allclose(collector.memory.action[0], executed[-1] / 3, rtol=1e-6)

    rows, places = jax.jit(loop.agent.record)(learner, steps)[0].replay.rings.items
    np.testing.assert_array_equal(places[0, :22], [*range(11)] * 2)  # 30 steps are 10 decisions
    stored = np.asarray(rows.action)[0, :22].reshape(2, 11, 2)
    np.testing.assert_allclose(stored[:, 1:].reshape(20, 2), executed / 3, rtol=1e-6)
    assert not stored[:, 0].any()

    assert collector.first.all() and collector.memory.plan.warm.all()
    blank = collector._replace(memory=batched_zeros(loop.agent.init_memory(), 1))
    used, new = (loop._collector.roll(policy, each, KEY)[1].action for each in (collector, blank))
    np.testing.assert_array_equal(used, new)


def test_a_head_outside_gradient_heads_leaves_the_model_and_its_clipping_alone():
    agent = planet(**{"heads.twice.target": named("doubled"), "max_gradient_norm": 1e-4})
    shapes = jax.eval_shape(agent.init, KEY).params

    @jax.jit
    def step(size):
        gradient = jax.tree.map(lambda x: jax.numpy.ones(x.shape), shapes)
        gradient.terms["twice"] = jax.tree.map(lambda x: size * x, gradient.terms["twice"])
        return agent.optimizer.update(gradient, agent.optimizer.init(gradient))[0]

    chex.assert_trees_all_equal(step(1.0).dynamics, step(1e6).dynamics)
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
    inputs = agent.preprocessor.inputs(KEY, None, frames)
    np.testing.assert_allclose(inputs["image"][5, 7], np.arange(6) / 8 - 0.5, atol=1 / 32)
    target = agent.model.heads["image"].target(
        agent.preprocessor.example_batch(1, 1)._replace(inputs=inputs)
    )
    np.testing.assert_allclose(target[5, 7], [0, 1 / 8], atol=1 / 32)


def test_frames_are_averaged_down_and_measured_from_the_mean_frame():
    agent = planet(image(32, 48, 3), **{"model.image_side": 16, "model.image_hidden": [5]})
    frames = np.random.default_rng(0).integers(0, 256, (6, 1, 32, 48, 3), np.uint8)
    small = np.floor(frames.reshape(6, 1, 16, 2, 24, 2, 3).mean((3, 5)) + 0.5)
    zero = np.zeros((6, 1))
    steps = Step(frames, np.zeros((6, 1, 2)), zero, frames, zero > 0, zero > 0, zero > 0, {}, ())
    seen = agent.preprocessor.update_stats(agent.preprocessor.init_stats(), steps)

    np.testing.assert_array_equal(agent.preprocessor.rows(steps)[0].obs, small)
    inputs, deviation = agent.preprocessor.inputs(KEY, seen, small)["image"], small - small.mean(0)
    np.testing.assert_allclose(inputs, deviation / np.sqrt(np.mean(deviation**2)), atol=1e-4)
    np.testing.assert_allclose(
        agent.preprocessor.brightness(seen, "image", inputs), small / 255, atol=1e-5
    )


def test_a_random_action_is_held_for_a_geometric_time():
    settings = {"agent": {"random_hold": 0.75, "warmup_steps": 2000}, "env.action_repeat": 1}
    _, loop = build("planet", named("Reach"), SMALL, settings, {"agent.update_every": 900})
    _, steps = loop._collect(*loop.init(KEY))
    held = (steps.action[1:] == steps.action[:-1]).all(-1)
    assert held[~steps.first[1:]].mean() == pytest.approx(0.75, abs=0.05)
    assert not held[steps.first[1:]].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": image(84, 84, 3)}, "image side must be one of .* 84 by 84"),
        ({"observations": image(64, 64, 3), "model.image_side": 24}, "24 does not divide"),
        ({"actions": spaces.MultiBinary(2)}, "Discrete actions or a finite Box"),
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


CHANGES = {
    "warmup_steps": 7,
    "update_every": 14,
    "updates_per_step": 0.3,
    "count_repeats": True,
    "noise": 0.7,
    "epsilon": 0.7,
    "random_share": 0.7,
    "random_hold": 0.7,
    "capacity": 999,
    "batch_size": 9,
    "chunk_length": 11,
    "lr": 0.3,
    "adam_epsilon": 0.3,
    "max_gradient_norm": 0.3,
    "normalize": False,
    "normalize_rewards": False,
    "gradient_heads": ["reward"],
    "objectives.divergence.scale": 0.3,
    "objectives.divergence.free_nats": 0.3,
    "objectives.divergence.balance": 0.3,
    "model.dynamics": "deterministic",
    "model.stochastic": 5,
    "model.belief": 17,
    "model.hidden": [5, 6],
    "model.min_std": 0.3,
    "model.activation": "elu",
    "model.embedding": 13,
    "model.vector_hidden": [5],
    "model.image_side": 32,
    "model.image_hidden": [5],
    "model.image_layers": "patches",
    "model.width": 0.1,
    "model.compute": "bfloat16",
    "model.bits": 3,
    "model.frame_channels": 1,
    "heads.value.scale": 0.3,
    "heads.value.hidden": [5],
    "heads.value.output": "squashed_gaussian",
    "heads.value.std": None,
    "heads.value.bounds": [-3, 3],
    "heads.value.frozen": True,
    "planner.horizon": 7,
    "planner.candidates": 33,
    "planner.elites": 7,
    "planner.iterations": 2,
    "planner.discount": 0.3,
    "planner.initial_std": 0.3,
    "planner.min_std": 0.3,
    "prior": {"candidates": 3},
    "planner.warm_start": False,
    "planner.kept_elites": 1,
    "planner.noise_color": 0.3,
    "planner.temperature": 0.3,
    "planner.discrete": "scores",
    "sample_states": True,
    "model.members": 2,
    "model.layer_norm": True,
    "heads.value.activation": "tanh",
    "heads.value.mean_activation": "tanh",
    "augment": {"kind": "shift"},
    "plan_objectives.return.scale": 0.3,
}
PIXELS = ("model.image", "model.width", "model.bits", "model.frame_channels", "augment")
ACTING = ("plan", "random", "noise", "epsilon", "warmup_steps", "sample_states")
DISCRETE = ("epsilon", "planner.discrete")


RESHAPING = (
    "capacity",
    "gradient_heads",
    "augment",
    "prior",
    "heads.value.hidden",
    "heads.value.std",
    "model.stochastic",
    "model.belief",
    "model.hidden",
    "model.embedding",
    "model.vector_hidden",
    "model.image_side",
    "model.image_hidden",
    "model.image_layers",
    "model.width",
    "model.frame_channels",
    "model.members",
    "model.layer_norm",
)


def variant(pixels, discrete, name=None):
    settings = {"heads.value.output": "truncated_gaussian", "normalize": not pixels}
    return planet(
        image(64, 64, 2) if pixels else box(3),
        spaces.Discrete(3) if discrete else box(2, 1),
        **settings | ({name: CHANGES[name]} if name else {}),
    )


@functools.cache
def shapes(*kind):
    return jax.eval_shape(variant(*kind).init, KEY)


@functools.cache
def program(acting, pixels, discrete, name=None):
    """Return the traced acting or update. Nothing is compiled."""
    agent = variant(pixels, discrete, name)

    def cycle(learner):
        if not acting:
            return agent.update(learner, None, KEY)
        return agent.act(agent.policy(learner), agent.init_memory(), np.zeros(3), KEY, greedy=False)

    traced = jax.make_jaxpr(cycle)(shapes(pixels, discrete))
    return agent.schedule, str(traced), str(traced.consts)


def test_the_table_of_settings_is_complete():
    names = {name for name, _ in flatten(dataclasses.asdict(planet().config))}
    others = {name for name in names if name.startswith("heads.") and ".value." not in name}
    tested_elsewhere = {"heads.value.target", "state_parts", "plan_objectives.return.greedy_scale"}
    tested_elsewhere |= {name for name in names if name.startswith(("optimizer", "model.encoder"))}
    tested_elsewhere.add("data_fraction")
    assert set(CHANGES) == names - others - tested_elsewhere
    assert program(False, False, False) == program.__wrapped__(False, False, False)


@pytest.mark.slow
def test_every_setting_matters():
    for name in CHANGES:
        kind, acting = (name.startswith(PIXELS), name in DISCRETE), name.startswith(ACTING)
        if name in RESHAPING:
            assert shapes(*kind, name) != shapes(*kind), name
        else:
            assert program(acting, *kind, name) != program(acting, *kind), name


def test_the_published_preset_has_its_schedule_and_networks():
    pytest.importorskip("dm_control")
    config, loop = build("planet-paper", "dm_control/cheetah-run-v0", {"env.pixels": None})
    assert (config.env.action_repeat, loop.cycle_steps, loop.warmup_cycles) == (4, 1000, 4)
    assert (loop.agent.num_updates, loop.agent.schedule.warmup_steps + 1) == (100, 5 * 250)
    reward = loop.shapes().learner.params.terms["reward"]["params"]
    assert [x["kernel"].shape for x in reward.values()] == [(230, 300), *[(300, 300)] * 2, (300, 1)]


def test_a_head_has_its_own_activations():
    agent = planet(
        normalize_rewards=False,
        heads={"reward": {"activation": "tanh", "mean_activation": "softplus"}},
    )
    params = jax.tree.map(lambda x: np.ones(x.shape), jax.eval_shape(agent.init, KEY).params)
    features = np.zeros(
        agent.model.start().features.shape
    )  # Each of the 64 hidden units is then its activation of 1.
    expected = np.logaddexp(0, 64 * np.tanh(1) + 1)
    assert agent.model.predict(params, "reward", features) == pytest.approx(expected, rel=1e-5)
    params.terms["reward"]["params"]["loc"]["kernel"] *= -1
    assert 0 <= agent.model.predict(params, "reward", features) < 1e-9


def test_weight_decay_spares_a_frozen_head():
    agent = planet(**{"heads.reward.frozen": True, "optimizer.weight_decay": 0.5})
    params = jax.tree.map(lambda x: np.ones(x.shape), jax.eval_shape(agent.init, KEY).params)
    step = jax.jit(
        lambda x: agent.optimizer.update(batched_zeros(x), agent.optimizer.init(x), x)[0]
    )
    terms = step(params).terms
    np.testing.assert_allclose(terms["vector"]["params"]["loc"]["bias"], -0.5e-3, rtol=1e-5)
    assert not any(x.any() for x in jax.tree.leaves(terms["reward"]))
