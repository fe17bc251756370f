"""Small grids of bits or codes pass a convolution."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import box
from tiny import AGENTS, KEY

from jaxrl_hier._settings.nested import merge
from jaxrl_hier.agents._parts.encoders import shifted
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import EnvSpec, Normalizer, Step, Transition, batched_zeros, zeros
from jaxrl_hier.networks import GridEncoder
from jaxrl_hier.run._config.schema import agent_parts, check, preset_settings, preset_under
from jaxrl_hier.run._storage.upgrade import upgraded

MINATAR, IMAGE = spaces.Box(0, 1, (10, 10, 4)), spaces.Box(0, 255, (16, 16, 1), np.uint8)
MINIGRID = spaces.MultiDiscrete(np.broadcast_to([11, 6, 4], (7, 7, 3)), dtype=np.uint8)
ON_A_BOARD = spaces.Dict(board=MINATAR, achieved_goal=box(2), desired_goal=box(2))


def built(preset, space, **settings):
    layers = {"agent": AGENTS.get(preset, {})}, {"agent": settings}
    cls, config = agent_parts(merge(preset_settings(preset), *layers)["agent"])
    return cls(EnvSpec(space, box(2, 1)), config)


def kernels(agent):
    """Return the shapes of the grids' convolutions, after tracing all that the agent does."""
    obs, no = zeros(agent.spec.observation_space), np.False_

    def cycle(key):
        learner = agent.init(key)
        decision = agent.act(agent.policy(learner), agent.init_memory(), obs, key, greedy=False)
        step = Step(obs, decision.action, 0.0, obs, no, no, no, {"success": 0.0}, decision.extras)
        steps = batched_zeros(step, agent.schedule.rollout_steps, 1)
        return agent.update(agent.record(learner, steps)[0], steps, key)[0]

    leaves = jax.tree.leaves_with_path(jax.eval_shape(cycle, KEY))
    return {x.shape for path, x in leaves if "GridEncoder" in str(path) and x.ndim == 4}


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (MINATAR, (10, 10, 4)),
        (MINIGRID, (7, 7, 21)),
        (spaces.Box(0, 1, (8, 8)), (8, 8, 1)),
        (spaces.Box(0, 1, (10, 10, 10), bool), (10, 10, 10)),
        (spaces.Box(0, 1, (6, 7, 2), np.int8), (6, 7, 2)),
        (spaces.MultiBinary((2, 6, 7)), (6, 7, 2)),
        (spaces.MultiBinary((17, 9, 9)), (9, 9, 17)),
        (spaces.MultiDiscrete(np.full((20, 10), 3)), (20, 10, 3)),
        (spaces.Box(0, 1, (15, 7)), None),
        (spaces.Box(-1, 1, (10, 10, 4)), None),
        (spaces.Box(0, 1, (64, 64, 3)), None),
        (spaces.Box(0, 1, (16, 16), np.uint8), None),
        (spaces.MultiBinary((3, 3, 2)), None),
        (spaces.MultiBinary(100), None),
        (spaces.Dict(action_mask=spaces.MultiBinary((8, 8))), None),
        (spaces.Dict(achieved_goal=MINATAR, desired_goal=MINATAR), None),
    ],
)
def test_which_spaces_are_grids(space, shape):
    assert Normalizer(space, grids=True).shapes.get("grid") == shape
    assert "grid" not in Normalizer(space).shapes


def test_codes_become_one_hot_channels_and_bits_stay_as_they_are():
    sizes, starts = np.array([3, 2])[:, None, None], np.array([-1, 4])[:, None, None]
    codes = spaces.MultiDiscrete(
        sizes + np.zeros((5, 6), int), start=starts + np.zeros((5, 6), int)
    )
    bits = spaces.Box(0, 1, (5, 5), np.uint8)
    space = spaces.Tuple([codes, box(2), bits], seed=0)
    obs, normalizer = space.sample(), Normalizer(space, grids=True)
    parts = jax.jit(lambda x: normalizer(normalizer.update(normalizer.init(), x), x))(obs)
    expected = np.zeros((5, 6, 5))
    for row, column in np.ndindex(5, 6):
        expected[row, column, [obs[0][0, row, column] + 1, 3 + obs[0][1, row, column] - 4]] = 1
    np.testing.assert_array_equal(parts["grid"], expected)
    np.testing.assert_array_equal(parts["grid_2"], obs[2][..., None])
    assert parts["vector"].shape == (2,)


def test_the_encoder_joins_each_channel_s_peak_with_the_layout():
    rng, encoder = np.random.default_rng(0), GridEncoder(8, width=1 / 8)
    x = rng.random((3, 5, 6, 4), np.float32)
    shapes = jax.eval_shape(encoder.init, KEY, x)
    params = jax.tree.map(lambda s: rng.normal(size=s.shape).astype(np.float32), shapes)
    own, maps = params["params"], np.zeros((3, 8, 5, 6))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    for i, j in np.ndindex(5, 6):
        patch = padded[:, i : i + 3, j : j + 3]
        maps[..., i, j] = np.tensordot(patch, own["kernel"], 3) + own["bias"]
    row, column = np.unravel_index(maps.reshape(3, 8, -1).argmax(-1), (5, 6))
    peak = maps.max((2, 3)).clip(0)
    peaks = np.concatenate([peak, peak * (row / 2 - 1), peak * (column / 2.5 - 1)], -1)
    layout = maps[:, :2].clip(0).reshape(3, -1)
    first, second = own["Dense_0"], own["Dense_1"]
    y = peaks @ first["kernel"] + first["bias"] + (layout @ second["kernel"] + second["bias"]) / 10
    y = (y - y.mean(-1, keepdims=True)) / y.std(-1, keepdims=True)
    expected = (y * own["LayerNorm_0"]["scale"] + own["LayerNorm_0"]["bias"]).clip(0)
    np.testing.assert_allclose(jax.jit(encoder.apply)(params, x[None])[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "space"),
    [
        ("sac", MINATAR),
        ("ppo", MINATAR),
        ("ppo-recurrent", spaces.Dict(board=MINATAR, eye=IMAGE, clock=box(1))),
        *(
            pytest.param(preset, space, marks=pytest.mark.thorough)
            for preset, space in [
                ("uvf", ON_A_BOARD),
                ("value-plan", MINATAR),
                ("hiro", ON_A_BOARD),
                ("hiro-plan", spaces.Dict(board=MINATAR, achieved_goal=box(2))),
            ]
        ),
    ],
)
def test_agents_convolve_a_grid_by_default(preset, space):
    assert kernels(built(preset, space)) == {(3, 3, 4, 32)}


def test_what_stays_flattened():
    both = spaces.Dict(board=MINIGRID, eye=IMAGE)
    apart = {"image": IMAGE.shape, "vector": (7 * 7 * 21,)}
    assert built("ppo-explore", both).normalizer.shapes == apart
    assert built("sac", both, grids=False).preprocessor.shapes == apart
    assert built("value-plan-pixels", both).preprocessor.shapes == apart
    assert built("ppo", both, convolutions=False).normalizer.shapes == {"vector": (1029 + 256,)}
    assert built("sac", both, convolutions=False).preprocessor.shapes == {"vector": (1029 + 256,)}
    assert built("sac", MINATAR).preprocessor.state(zeros(MINATAR)).shape == (400,)


@pytest.mark.parametrize("preset", ["sac", "ppo"])
def test_settings_of_images_have_no_effect_on_a_grid(preset):
    unused = built(preset, MINATAR).unused_settings().keys()
    assert "image_layers" in unused and not unused & {"convolutions", "grids", "embedding", "width"}
    assert "grids" in built(preset, IMAGE).unused_settings()


def test_a_random_shift_leaves_a_grid_in_place():
    x = jnp.arange(8 * 25.0).reshape(8, 5, 5, 1)
    inputs = NetworkInputs(jnp.zeros((8, 0)), (), images={"grid": x, "image": x})
    steps = Transition(inputs, x, jnp.zeros(8), inputs, jnp.ones(8))
    moved = jax.jit(lambda: shifted(steps, KEY, 2))().obs.images
    assert (moved["grid"] == x).all() and (moved["image"] != x).any()


@pytest.mark.parametrize("eye", [box(1), IMAGE], ids=["transitions", "frames"])
def test_the_replay_keeps_grids_small_and_gives_them_back_whole(eye):
    many = spaces.MultiDiscrete(np.full((5, 5), 300))
    space = spaces.Tuple([MINATAR, spaces.MultiDiscrete(np.full((5, 5), 128)), many, box(1), eye])
    obs = jax.tree.map(lambda x: np.ones((1, 1, *x.shape), x.dtype), zeros(space))
    obs = (obs[0] * np.float32([0, 1, 0.5, 1]), 127 * obs[1], 299 * obs[2], obs[3] / 3, obs[4])
    no, replay = np.zeros((1, 1), bool), built("sac", space).replay
    steps = Step(obs, np.zeros((1, 1, 2), np.float32), 0.0 * no, obs, no, no, ~no, {})
    state = jax.jit(lambda: replay.record(replay.init(), steps, 1)[0])()
    stored = jax.eval_shape(lambda: state.buffer.sample(KEY, 1)).obs
    assert [x.dtype.itemsize for x in stored[:4]] == [2, 1, 4, 4]
    window = jax.jit(lambda: replay.sample(state, KEY, 1, 1, None))()
    for drawn, kept, given in zip(window.steps.obs, replay.arrays(state)["obs"], obs, strict=True):
        np.testing.assert_array_equal(drawn, given, strict=True)
        np.testing.assert_array_equal(kept, given[0], strict=True)


@pytest.mark.parametrize("preset", ["sac", "ppo", "hiro-explore", "planet"])
def test_a_run_that_was_stored_without_the_setting_keeps_its_grids_flattened(preset):
    stored = dataclasses.asdict(check(preset_under(preset, {})))
    assert upgraded(stored) == merge(stored)
    had_it = stored["agent"].pop("grids", False)
    assert upgraded(stored) == merge(stored, {"agent.grids": False} if had_it else {})
