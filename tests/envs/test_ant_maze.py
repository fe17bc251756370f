import sys

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from one_program import compiled

from jaxrl_hier import UsageError
from jaxrl_hier.envs import AntMaze

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 2000)
TASKS = ["Maze", "Push", "Fall"]


def make(task, **settings):
    return gymnasium.make(f"jaxrl_hier/Ant{task}-v0", **settings).unwrapped


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|infinity)")
def test_check_env(task):
    check_env(make(task, render_mode="rgb_array", top_down_view=task == "Push"))


def test_the_body_has_the_paper_s_figures():
    model = AntMaze().model
    capsules = np.pi * 0.08**2 * (0.8 * 2**0.5 + 3 * 4 / 3 * 0.08)
    assert model.body_mass.sum() == pytest.approx(5 * (4 / 3 * np.pi * 0.25**3 + 4 * capsules))
    ankles = [[30, 70], [-70, -30], [-70, -30], [30, 70]]
    np.testing.assert_allclose(np.degrees(model.jnt_range[2::2]), ankles)
    np.testing.assert_allclose(model.jnt_axis[2::2, 0] * 2**0.5, [-1, 1, -1, 1])
    assert model.actuator_trnid[:, 0].tolist() == [7, 8, 1, 2, 3, 4, 5, 6]
    assert model.dof_armature.tolist() == model.dof_damping.tolist() == [0] * 6 + [1] * 8


@pytest.mark.parametrize("task", TASKS)
def test_a_batch_equals_the_single_environment_and_plain_mujoco(task):
    ant = make(task, threads=2).jax_env
    states, _ = compiled(jax.vmap(ant.reset))(jax.random.split(KEY, 3))
    together, alone = compiled(jax.vmap(ant.step, (0, 0, None))), compiled(ant.step)
    for actions in np.random.default_rng(0).uniform(-40, 40, (25, 3, 8)).astype(np.float32):
        before, (states, outcomes) = states, together(states, actions, KEY)
        for i, action in enumerate(actions):
            state, outcome = alone(jax.tree.map(lambda x, i=i: x[i], before), action, KEY)
            np.testing.assert_array_equal(state.qpos, states.qpos[i])
            assert outcome.reward == pytest.approx(outcomes.reward[i])

            data = mujoco.MjData(ant.model)
            data.qpos, data.qvel, data.ctrl = before.qpos[i], before.qvel[i], action.clip(-30, 30)
            mujoco.mj_step(ant.model, data, 5)
            expected = [*data.qpos[:15], *data.qvel[:14], 0.001 * state.time]
            np.testing.assert_allclose(outcomes.obs["observation"][i], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("task", "names", "low", "high"),
    [
        ("Maze", ["(16,0)", "(16,16)", "(0,16)"], [-4, -4], [20, 20]),
        ("Push", ["(0,19)"], [-16, -4], [16, 20]),
        ("Fall", ["(0,27,4.5)"], [-4, -4, 0], [12, 28, 5]),
    ],
)
def test_targets(task, names, low, high):
    def draws(**settings):
        ant = make(task, **settings).jax_env
        assert list(ant.evaluation_targets) == names
        return compiled(lambda keys: jax.vmap(ant.reset)(keys)[1]["desired_goal"])(KEYS)

    many = draws(train_on="anywhere")
    np.testing.assert_allclose([many.min(0), many.max(0)], [low, high], atol=0.1)
    assert len(np.unique(draws(train_on="targets"), axis=0)) == len(names)


def dragged(task, route):
    """Pull the ant, upright and limp, toward each point in turn. Return how it all ends."""
    ant = make(task).jax_env
    (options,) = list(ant.evaluation_targets.values())[-1:]
    state, _ = ant.reset(KEY, **options)

    def pull(carry, point):
        state, lowest = carry
        lowest = jnp.minimum(lowest, state.qpos[2])  # or pulling would walk it up a wall
        gap = point - state.qpos[:2]
        velocity = 3 * gap / jnp.maximum(jnp.linalg.norm(gap), 1)
        state = state._replace(
            qpos=state.qpos.at[2].min(lowest + 0.3).at[3:7].set(jnp.array([1, 0, 0, 0])),
            qvel=state.qvel.at[:2].set(velocity).at[2].min(0).at[3:6].set(0),
        )
        state, outcome = ant.step(state, jnp.zeros(8), KEY)
        return (state, lowest), outcome.info["is_success"]

    (state, _), success = jax.lax.scan(
        pull, (state, 9.0), np.repeat(np.float32(route), 150, axis=0)
    )
    return bool(success[-1]), np.array(state.qpos[:3]), np.array(state.qpos[15:])


def test_maze_is_solved_by_going_round():
    assert dragged("Maze", [(16, 0), (16, 16), (0, 16)])[0]
    success, position, _ = dragged("Maze", [(0, 16)] * 3)
    assert not success and position[1] < 4


def test_push_is_solved_by_shoving_the_block_aside_and_sealed_by_going_straight():
    success, _, block = dragged("Push", [(-8, 0), (-8, 8), (3, 8), (0, 10), (0, 19)])
    assert success and block[0] > 6
    success, position, block = dragged("Push", [(0, 19)] * 3)
    assert not success and block[1] > 7 and position[1] < 14


def test_fall_is_solved_by_filling_the_chasm_and_lost_by_going_straight():
    success, position, block = dragged("Fall", [(8, 0), (8, 12), (8, 25), (0, 27)])
    assert success and position[2] > 4
    np.testing.assert_allclose(block, [8, -4], atol=0.1)
    success, position, _ = dragged("Fall", [(0, 27)] * 3)
    assert not success and position[2] < 1


def test_the_view_equals_a_plain_loop_and_follows_the_block():
    ant = make("Fall", top_down_view=True, relative_target=True).jax_env
    state, _ = compiled(ant.reset)(KEY)
    qpos = state.qpos.copy()
    qpos[[0, 1, 15]] = 1, 9.5, 2
    state, (obs, *_) = compiled(ant.step)(state._replace(qpos=qpos), np.zeros(8), KEY)
    x, y, height = np.array(state.qpos[:3])
    ring = [(i, j) for i in range(-1, 3) for j in range(-1, 5) if i in (-1, 2) or j in (-1, 4)]
    expected = np.zeros((5, 5, 3))
    for channel, cells in enumerate([ring, [(0, 2), (1, 2)], [(1, 1 + float(state.qpos[15]) / 8)]]):
        for (i, j), row, col in ((cell, *pixel) for cell in cells for pixel in np.ndindex(5, 5)):
            across, up = 1 - abs(i - x / 8 + 2 - col), 1 - abs(j - y / 8 + 2 - row)
            expected[row, col, channel] += max(0, across) * max(0, up)
    np.testing.assert_allclose(obs["observation"][29:], [*expected.ravel(), 0.001], atol=1e-5)
    np.testing.assert_allclose(obs["desired_goal"], [-x, 27 - y, 4.5 - height], atol=1e-5)


def test_a_user_s_layout_brings_its_own_targets():
    env = make("Push", layout="SB.G")
    assert list(env.evaluation_targets) == ["(24,0)"] and env.jax_env.model.nq == 17


def test_without_mujoco_the_error_gives_the_pip_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco.rollout", None)
    with pytest.raises(UsageError, match="pip install mujoco"):
        AntMaze()
