import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from jaxrl_hier import UsageError
from jaxrl_hier.envs import MazeLayout, PointMaze

ID, KEY = "jaxrl_hier/PointMaze-v0", jax.random.key(0)
OPEN_CELLS = {(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2)}


def state_at(maze, position, heading=0.0, target=(0.0, 8.0)):
    state, _ = maze.reset(KEY, target=np.array(target))
    return state._replace(position=jnp.array(position), heading=jnp.array(heading))


@pytest.mark.parametrize("settings", [{}, {"reward_type": "sparse", "layout": "S.#/#.G"}])
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_check_env(settings):
    check_env(gymnasium.make(ID, render_mode="rgb_array", **settings).unwrapped)


def test_the_geometry_is_the_paper_s():
    maze = PointMaze()
    cells = [(i, j) for i in range(-2, 5) for j in range(-2, 5)]
    walls = maze.layout.is_wall(4.0 * np.array(cells) + 1.99)
    assert {cell for cell, wall in zip(cells, walls, strict=True) if not wall} == OPEN_CELLS
    assert list(maze.evaluation_targets) == ["(8,0)", "(8,8)", "(0,8)"]
    _, obs = jax.vmap(maze.reset)(jax.random.split(KEY, 2000))
    np.testing.assert_allclose(obs["desired_goal"].min(0), -2, atol=0.05)
    np.testing.assert_allclose(obs["desired_goal"].max(0), 10, atol=0.05)
    assert 0.099 < np.abs(obs["achieved_goal"]).max() <= 0.1


def test_a_step_turns_and_then_moves_with_clipped_actions():
    maze = PointMaze()
    _, (obs, reward, *_) = maze.step(state_at(maze, [1.0, 0.5], 0.5), np.array([-7, 3.0]), KEY)
    x, y = 1 - 0.2 * np.cos(0.75), 0.5 - 0.2 * np.sin(0.75)
    np.testing.assert_allclose(obs["observation"], [x, y, np.cos(0.75), np.sin(0.75)], rtol=1e-5)
    assert reward == pytest.approx(-np.hypot(x, 8 - y))


@pytest.mark.parametrize(("x", "inside"), [(5.55, True), (5.45, False)])
def test_the_sparse_reward_and_success_share_a_radius(x, inside):
    maze = PointMaze(reward_type="sparse")
    _, outcome = maze.step(state_at(maze, [x, 0.0], target=(8.0, 0.0)), np.zeros(2), KEY)
    assert (outcome.reward, outcome.info["is_success"], outcome.terminated) == (inside, inside, 0)


def test_full_power_into_walls_and_corners_never_enters_one():
    maze = PointMaze()
    starts = np.repeat(4.0 * np.array(sorted(OPEN_CELLS)), 72, axis=0)
    headings = np.tile(np.radians(np.arange(0, 360, 5)), len(OPEN_CELLS))

    def drive(position, heading):
        def step(state, turn):
            state, _ = maze.step(state, jnp.array([1e3, turn]), KEY)
            return state, state.position

        turns = jnp.repeat(jnp.array([0, 0.02]), 100)
        return jax.lax.scan(step, state_at(maze, position, heading), turns)[1]

    paths = np.array(jax.jit(jax.vmap(drive))(starts, headings), float)
    along = np.linspace(paths[:, :-1], paths[:, 1:], 5).reshape(-1, 2)
    assert set(map(tuple, np.unique(np.floor(along / 4 + 0.5), axis=0))) == OPEN_CELLS


def drive_along(env, route):
    obs, _ = env.reset(seed=0, options={"target": np.float32(route[-1])})
    route, steps, done = list(route), 0, False
    while not done:
        x, y, cos, sin = obs["observation"]
        gap = complex(*route[0]) - complex(x, y)
        if abs(gap) < 0.5 and len(route) > 1:
            route.pop(0)
        turn = np.angle(gap / complex(cos, sin))
        obs, _, terminated, done, info = env.step(np.float32([abs(turn) < 0.3, turn]))
        assert not terminated
        steps += 1
    return info["is_success"], steps


def test_a_scripted_route_solves_each_target_and_a_straight_line_does_not():
    env, route = gymnasium.make(ID), [(8, 0), (8, 8), (0, 8)]
    for length in (1, 2, 3):
        assert drive_along(env, route[:length]) == (True, 500)
    assert drive_along(env, route[2:]) == (False, 500)


@pytest.mark.parametrize(
    "text", ["G.#/#.S", "\ufeff\r\n  G.#  \r\n  #.S\r\n\r\n", "#####\n#G.##\n##.S#\n#####"]
)
def test_a_layout_reads_the_same_however_it_is_typed(text):
    layout = MazeLayout(text, 4.0)
    assert layout.targets.tolist() == [[-8, 4]]
    points = np.array([[0, 0], [-4, 0], [-4, 4], [-8, 0], [0, 4], [4, 0]])
    assert layout.is_wall(points).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("..G", "one S"),
        ("S.S", "one S"),
        ("S#G", "cannot reach"),
        ("S./.", "length"),
        ("Sx", "'x'"),
    ],
)
def test_a_bad_layout_names_its_fault(text, cause):
    with pytest.raises(UsageError, match=cause):
        PointMaze(layout=text)


def test_a_frame_has_y_up_and_shows_the_waypoint():
    maze = PointMaze()
    extras = {"position": np.zeros(2), "waypoint": np.array([8.0, 4.0])}
    frame = maze.render(state_at(maze, [0.0, 0.0]), extras)

    def brightest_channel(x, y):  # the frame spans -6..14
        return frame[int((14 - y) / 20 * len(frame)), int((x + 6) / 20 * len(frame))].argmax()

    assert [brightest_channel(*xy) for xy in [(8, 4), (0, 8), (-0.2, -0.2)]] == [0, 1, 2]
