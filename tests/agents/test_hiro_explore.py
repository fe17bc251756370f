import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build
from probes import box
from tiny import KEY, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.envs import JaxEnv, MazeLayout, Outcome

SMALL = {
    "low": {"hidden": [16], "batch_size": 32, "capacity": 5_000, "actor_lr": 3e-3},
    "high.capacity": 500,
    "warmup_steps": 500,
    "practice_steps": 1_500,
    "nodes": 256,
    "period": 3,
    "cell_steps": 3.0,
    "journey.patience": 6,
}


class Corner(JaxEnv):
    """A sparse goal round a corner, in units of the caller's choice."""

    action_space, max_episode_steps = box(2, 1), 100

    def __init__(self, unit=1.0, has_goal=True):
        self.maze, self.unit, self.has_goal = MazeLayout("../#./S.", 4.0), unit, has_goal
        parts = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), box(2))
        self.observation_space = spaces.Dict(parts) if has_goal else box(2)

    def observe(self, position):
        if not self.has_goal:
            return self.unit * position
        parts = {
            "observation": position,
            "achieved_goal": position,
            "desired_goal": np.array([0, 8.0]),
        }
        return jax.tree.map(lambda x: self.unit * x, parts)

    def reset(self, key):
        return jnp.zeros(2), self.observe(jnp.zeros(2))

    def step(self, position, action, key):
        moved = position + 0.4 * action
        position = jnp.where(self.maze.is_wall(moved), position, moved)
        success = jnp.linalg.norm(position - np.array([0, 8])) < 1.5
        return position, Outcome(self.observe(position), success, info={"success": success})


@pytest.mark.parametrize(
    "kwargs",
    [
        {"unit": 1e-3},
        pytest.param({"unit": 500.0}, marks=pytest.mark.slow),
        pytest.param({"has_goal": False}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.thorough
def test_it_solves_a_sparse_maze_in_any_units(kwargs):
    settings = {"agent": SMALL, "env.kwargs": kwargs}
    with jaxrl_hier.Training("hiro-explore", env=Corner, settings=settings) as training:
        row = training.advance(14_000)
        assert training.evaluate(episodes=2)["success"] == 1
        (low, high, *_), agent = training.state, training.agent
    assert low.comovement.tells_position().all() and row["graph/full"] < 1
    # No step is longer than 0.4 in either coordinate.
    assert (np.abs(agent.cell_size(high) / kwargs.get("unit", 1) - 1.0) <= 0.21).all()


@pytest.mark.slow
def test_it_resumes_exactly_and_draws_its_graph(tmp_path):
    settings = {"agent": SMALL | {"practice_steps": 200}, "eval.episodes": 1}
    for name, steps in (("split", 1_250), ("split", 2_000), ("whole", 2_000)):
        jaxrl_hier.train(
            "hiro-explore", tmp_path / name, env=Corner, steps=steps, settings=settings
        )
    chex.assert_trees_all_equal(*(jaxrl_hier.load_run(run).state for run in tmp_path.iterdir()))
    assert (tmp_path / "whole/graph.png").exists()


@pytest.mark.slow
def test_a_learned_goal_space_stands_still_before_the_graph_begins():
    own = {"goal_space": "learned", "representation_steps": 1_000, "practice_steps": 500}
    obs, seen = jax.vmap(Corner().observe)(jnp.float32([[0, 0], [4, 0], [4, 8]])), []
    with jaxrl_hier.Training("hiro-explore", env=Corner, settings={"agent": SMALL | own}) as run:
        for steps in (1_000, 750, 2_000):
            cells = run.advance(steps)["graph/visited"]
            space = run.agent.low_level.goal_space(run.agent.policy(run.state).low)
            seen.append((cells, space.positions(obs)))
    (_, early), (no_cells, settled), (cells, late) = seen
    assert no_cells == 0 < cells and (early != settled).all()
    np.testing.assert_array_equal(settled, late)


def test_a_task_that_ends_at_its_goal_counts_as_an_arrival():
    loop = tiny("hiro-explore", Corner, {"warmup_steps": 0, "practice_steps": 0})

    def practised():
        learner = loop.agent.init(KEY)
        return learner._replace(stats=learner.stats._replace(steps=jnp.int32(1_000)))

    steps = jax.eval_shape(lambda: loop._example_steps(practised(), KEY))
    steps = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), steps)
    steps.extras["is_trial"][:], steps.terminated[0, :2] = True, True
    steps.info["success"][:] = np.nan
    steps.obs["desired_goal"][:] = 0.5
    steps.obs["desired_goal"][:, 1:] = 9  # The second ends far from its goal.
    routes = jitted(lambda steps: loop.agent.record(practised(), steps)[0].high.routes, steps)
    assert (routes.arrivals[0], routes.tries[0]) == (1, 2)


@pytest.mark.slow
def test_a_greedy_agent_adds_noise_only_while_it_is_stuck_short_of_its_goal():
    agent = build("hiro-explore", Corner, {"agent": SMALL | {"stuck_noise": 0.5}})[1].agent
    start, end = np.float32([[[0, 0], [0, 0]], [[0, 0], [0, 1]]])

    @jax.jit
    def spreads(learner, position):
        graph = learner.high.graph.visit(start, end, np.zeros(2))
        policy = agent.policy(learner._replace(high=learner.high._replace(graph=graph)))
        obs = Corner().observe(position) | {"desired_goal": end[1]}

        def step(memory, key):
            action, memory, _ = agent.act(policy, memory, obs, key, greedy=True)
            return memory, action

        actions = jax.lax.scan(step, agent.init_memory(), jax.random.split(KEY, 300))[1]
        return actions[:5].std(0), actions[10:].std(0)

    learner = jitted(agent.init, KEY)
    early, late = spreads(learner, np.float32([0, -3]))
    np.testing.assert_allclose([early, late], [[0, 0], [0.48, 0.48]], atol=0.06)  # It is clipped.
    np.testing.assert_allclose(spreads(learner, end[1]), 0, atol=1e-3)


def test_the_ant_s_preset_sees_height_where_there_is_a_chasm():
    pytest.importorskip("mujoco")
    for task, size in (("Push", 2), ("Fall", 3)):
        _, loop = build("hiro-explore-ant", f"jaxrl_hier/Ant{task}-v0")
        assert jax.eval_shape(loop.agent.init, KEY).high.graph.cells.shape[1] == size


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"goal_space": [0, 1, 2, 3]}, "has 4 dimensions, but a graph of cells allows 3"),
        ({"cell_size": [1, 2], "goal_space": [0, 1, 2]}, "cell_size"),
        ({"high.actor_lr": 0.1}, "high.actor_lr"),
        ({"relabel": "none"}, "agent.relabel"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.Training("hiro-explore", env=Corner, settings={"agent": settings})


class Strip(Corner):
    """An open field, where a strip across the direct way is fatal or charges a toll."""

    def __init__(self, toll=None):
        super().__init__()
        self.maze, self.toll = MazeLayout(".../.../S..", 4.0), toll

    def step(self, position, action, key):
        position, outcome = super().step(position, action, key)
        is_inside = (position[0] < 3.3) & (jnp.abs(position[1] - 4) < 0.6)
        if self.toll is None:
            return position, outcome._replace(terminated=is_inside)
        return position, outcome._replace(reward=outcome.reward - self.toll * is_inside)


@pytest.mark.parametrize("toll", [None, pytest.param(30.0, marks=pytest.mark.slow)])
@pytest.mark.thorough
def test_it_goes_round_a_hazard(toll):
    settings = {"agent": SMALL, "env.kwargs.toll": toll}
    with jaxrl_hier.Training("hiro-explore", env=Strip, settings=settings) as training:
        training.advance(25_000)
        # The detour takes about 35 of the 100 steps, and the strip would cost 90.
        assert training.evaluate(episodes=2)["return_mean"] > 50


def short_walks(count=300, length=25):
    """No walk is long enough to lead from the start to the goal. Each ends as a termination."""
    random, env = np.random.default_rng(0), Corner()
    starts = np.float32([[0, 0], [4, 0], [4, 4], [4, 8], [0, 8]])[random.integers(5, size=count)]
    actions = random.uniform(-1, 1, (length // 5, count, 2)).repeat(5, 0).astype(np.float32)

    def step(position, action):
        return jax.vmap(env.step, (0, 0, None))(position, action, KEY)[0], position

    _, positions = jax.lax.scan(
        step, starts + np.float32(random.uniform(-2, 2, (count, 2))), actions
    )
    rows = {"observations": np.array(positions), "actions": actions}
    rows = {name: x.swapaxes(0, 1).reshape(-1, 2) for name, x in rows.items()}
    return rows | {"terminals": np.arange(1, count * length + 1) % length == 0}


@pytest.mark.thorough
def test_a_fit_joins_short_walks_and_can_be_trained_on(tmp_path):
    low = {"hidden": [16], "batch_size": 32, "actor_lr": 3e-3}
    settings = {"agent": {"low": low, "nodes": 512, "cell_steps": 3.0}, "fit.position": [0, 1]}
    run = jaxrl_hier.fit(
        "hiro-explore", tmp_path, data=short_walks(), updates=1_500, settings=settings
    )
    policy, env, position = jaxrl_hier.load_policy(run), Corner(), np.zeros(2, np.float32)
    for _ in range(80):
        position, _ = env.step(position, policy(env.observe(np.array(position))), KEY)
    np.testing.assert_allclose(position, [0, 8], atol=0.5)

    graph = jaxrl_hier.load_run(run).state.high.graph
    assert np.mean(graph.hazards[graph.visits > 0] > 0) < 0.1
    given = {"env": Corner, "init_from": run, "settings": {"agent.low": low}}
    with jaxrl_hier.Training("hiro-explore", **given) as training:
        chex.assert_trees_all_equal(training.state.high.graph, graph)


@pytest.mark.slow
def test_a_log_s_cells_ignore_its_rests_and_a_full_graph_is_reported(tmp_path):
    random = np.random.default_rng(0)
    actions = random.choice([-1.0, 1.0], (5_000, 1)) * (random.random((5_000, 1)) < 0.04)
    positions = 0.1 * np.cumsum(actions, 0) + random.normal(0, 0.001, (5_000, 1))
    data = {"observations": positions, "actions": np.roll(actions, -1) * 0.9}
    settings = {"agent": {"nodes": 2, "cell_steps": 1.0}, "fit.position": [0], "log_every": 250}
    with pytest.warns(UserWarning, match="The graph is full"):
        run = jaxrl_hier.fit("hiro-explore", tmp_path, data=data, updates=500, settings=settings)
    assert jaxrl_hier.load_run(run).state.high.speed.mean[0] == pytest.approx(0.1, abs=0.003)
    data["observations"] = 0 * positions
    with pytest.raises(UsageError, match="never changes"):
        jaxrl_hier.fit("hiro-explore", tmp_path / "still", data=data, settings=settings)


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("hiro-explore", {}, "nowhere to go"),
        ("hiro-explore", {"fit.position": [0, 2]}, "observes 2 entries"),
        ("hiro-explore", {"fit.position": [0], "agent.goal_space": "learned"}, "cannot be learned"),
        ("value-plan", {"fit.position": [0]}, "is for hiro-explore"),
    ],
)
def test_a_log_that_tells_no_position_is_refused(tmp_path, preset, settings, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.fit(preset, tmp_path / "run", data=short_walks(10), settings=settings)
