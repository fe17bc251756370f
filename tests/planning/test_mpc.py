import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from jaxrl_hier import UsageError
from jaxrl_hier.envs import make_simulator
from jaxrl_hier.planning import MPC, Controller, cem

KEY = jax.random.PRNGKey(0)
SMALL = {"horizon": 4, "low": [-1], "high": [1], "candidates": 64}


def toward(x, action, key, goal=0.0):
    x = x + action[0]
    return x, -((x - goal) ** 2), 1.0


def closed_loop(controller, step, x, count, *args):
    """Return the actions, and the states after them."""
    history = []
    for _ in range(count):
        action = controller(x, *args)
        x = np.float32(step(x, action, None, *args)[0])
        history.append((action, x))
    return map(np.array, zip(*history, strict=True))


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_the_defaults_come_within_a_percent_of_the_riccati_cost_in_any_units(unit):
    a, b, r = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), 0.1

    def step(x, action, key):
        cost = x @ x + r * (action[0] / unit) ** 2
        return a @ x + b @ action / unit, -cost * unit, 1.0

    start = np.float32([1, 0.5])
    controller = Controller(MPC(step, horizon=30, low=[-10 * unit], high=[10 * unit]))
    actions, states = closed_loop(controller, step, start, 80)
    cost = start @ start + (states**2).sum() + r * ((actions / unit) ** 2).sum()
    assert cost == pytest.approx(start @ solve_discrete_are(a, b, np.eye(2), r) @ start, rel=0.01)


def test_an_obstacle_straight_ahead_is_passed_within_both_kinds_of_limit():
    def step(x, action, key):
        x = x + 0.2 * action
        return x, -((x - np.array([4, 0])) ** 2).sum(), 1.0

    def overlap(x, action):
        return 0.8 - jnp.hypot(x[0] - 2, x[1])

    limits = {"low": [-0.3, -0.7], "high": [1.1, 0.7], "max_change": [0.1, 0.3]}
    controller = Controller(MPC(step, horizon=20, constraint=overlap, **limits))
    actions, states = closed_loop(controller, step, np.float32([0, 0]), 50)
    assert np.hypot(states[:, 0] - 2, states[:, 1]).min() >= 0.8 - 1e-6
    np.testing.assert_allclose(states[-1], [4, 0], atol=0.05)
    actions = np.float64(actions)
    assert (abs(np.diff(actions, axis=0, prepend=0)) <= limits["max_change"]).all()
    assert ((actions >= limits["low"]) & (actions <= limits["high"])).all()


def test_the_report_is_true_a_bound_is_reached_and_a_new_goal_compiles_nothing(compilations):
    mpc = MPC(toward, **SMALL, discount=0.5, value_fn=lambda x, goal: x, trace=True)
    action, state, info = mpc.act(mpc.init(), 0.0, KEY, 9.0)
    np.testing.assert_array_equal(info.plan, np.ones((4, 1)))
    np.testing.assert_array_equal(info.states, [1, 2, 3, 4])
    assert info.score == -64 - 49 / 2 - 36 / 4 - 25 / 8 + 4 / 16 and info.is_feasible
    assert info.candidates.shape[1:] == (64, 4, 1) and abs(info.candidates).max() == action == 1
    compilations.clear()
    action = mpc.act(state, 0.0, KEY, -9.0)[0]
    assert not compilations and action == -1


def test_no_feasible_plan_and_no_score_are_flagged_with_a_finite_action():
    mpc = MPC(toward, **SMALL, constraint=lambda x, action: 2.5 - x, max_change=0.5)
    action, _, info = mpc.act(mpc.init(), 0.0, KEY)
    assert action == pytest.approx(0.5, abs=1e-5) and not info.is_feasible
    assert info.violation == pytest.approx(2 + 1, abs=0.01)
    action, _, info = mpc.act(mpc.init([0.25]), np.nan, KEY)
    assert action == 0.25 and not info.is_feasible


def test_a_constraint_does_not_count_after_the_end():
    def step(x, action, key):
        return x + 1, action[0], 0.0

    mpc = MPC(step, **SMALL, constraint=lambda x, action: x - 1.5)
    assert mpc.act(mpc.init(), 0, KEY)[2].is_feasible


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_a_plan_leaves_room_for_rounding_but_may_reach_an_exact_limit(unit):
    def step(x, action, key):
        return 7 * unit + action, action[0], 1.0

    def limits(x, action):
        return x - 7.3 * unit, jnp.floor(x / unit) - 7

    mpc = MPC(step, horizon=1, low=-unit, high=unit, constraint=limits)
    action, _, info = mpc.act(mpc.init(), np.zeros(1), jax.random.key(0))
    assert 2e-6 < 0.3 - float(action[0]) / unit < 1e-4 and info.is_feasible


def test_a_delay_is_planned_through():
    controller, x, pending, states = Controller(MPC(toward, **SMALL, delay=2)), 0.0, [0.5, 0.5], []
    controller.reset([0.5])
    for _ in range(7):
        pending.append(controller(np.float32(x), 3.5)[0])
        states.append(x := x + pending.pop(0))
    np.testing.assert_allclose(states, [0.5, 1, 2, 3, 3.5, 3.5, 3.5], atol=0.05)


def test_knots_shape_the_plan_and_as_many_as_steps_change_nothing():
    def plan(**settings):
        mpc = MPC(toward, **SMALL, **settings)
        return mpc.act(mpc.init(), 0.0, KEY, 0.5)[2].plan[:, 0]

    np.testing.assert_array_equal(plan(knots=4, interpolation="cubic"), plan(knots=None))
    # With one action a throughout, Σ (t a - 0.5)² is least at 0.5 · 10 / 30.
    np.testing.assert_allclose(plan(knots=1), 1 / 6, atol=0.01)


def test_bounds_may_vary_along_the_plan():
    mpc = MPC(toward, **SMALL | {"high": [[1], [0.5], [0], [2]]})
    np.testing.assert_array_equal(mpc.act(mpc.init(), 0.0, KEY, 9.0)[2].plan[:, 0], [1, 0.5, 0, 2])


@pytest.mark.parametrize(("risk", "expected"), [("mean", 0.2), ("worst", 0.4), (0.5, 0.4)])
def test_risk_over_an_ensemble_of_goals(risk, expected):
    mpc = MPC(toward, **SMALL | {"horizon": 1}, risk=risk)
    action, _, info = mpc.act(mpc.init(), 0.0, KEY, ensemble=np.float32([0, 0, 0, 0.8]))
    assert action == pytest.approx(expected, abs=0.01) and info.states.shape == (4, 1)


def test_all_candidates_meet_the_same_noise_and_a_constraint_holds_in_every_draw():
    def step(x, action, key):
        x = action[0] + jax.random.uniform(key, maxval=0.5)
        return x, action[0] + 1e3 * jax.random.normal(key), 1.0

    mpc = MPC(step, **SMALL | {"horizon": 1}, samples=50, constraint=lambda x, action: x - 1)
    action, _, info = mpc.act(mpc.init(), 0.0, KEY)
    assert action == pytest.approx(0.5, abs=0.06)
    assert info.is_feasible == (info.states.max() <= 1)


def test_a_numpy_step_is_called_for_each_scenario_with_its_own_noise():
    def step(x, action, rng, member, goal):
        x = action[:, 0] + member + rng.normal()
        return x, -((action[:, 0] - goal) ** 2) + rng.normal(), 1.0

    mpc = MPC(step, **SMALL | {"horizon": 1}, samples=2, numpy=True, first_searches=1)
    action, _, info = mpc.act(mpc.init(), 0.0, KEY, goal=0.5, ensemble=np.float32([0, 100]))
    assert action == pytest.approx(0.5, abs=0.01) and len(np.unique(info.states)) == 4
    assert (info.states[:, 0] > 50).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("rest", "cause"), [((0, 1), "for a state of int32"), ((0,), "reward and continues")]
)
def test_a_numpy_step_is_never_misread(rest, cause):
    mpc = MPC(lambda x, action, rng: (x + action, *rest), **SMALL, numpy=True)
    with pytest.raises(Exception, match=cause):
        Controller(mpc)(np.array([0]))


def test_a_start_of_whole_numbers_and_a_constraint_that_begins_at_a_time():
    def step(x, action, key):
        return (x[0] + x[1], 0.1 * action[0], x[2] + 1.0), x[0] + x[1] + action[0], 1.0

    mpc = MPC(step, **SMALL, constraint=lambda x, _: jnp.where(x[2] >= 1, x[0] - 5, -9))
    np.testing.assert_allclose(mpc.act(mpc.init(), (0, 0, 0), KEY)[2].plan, 1, atol=1e-3)


def test_a_rate_limit_holds_in_a_vast_box_and_before_a_bound_that_falls():
    mpc = MPC(toward, **SMALL | {"low": [-1e6], "high": [1e6]}, max_change=0.2)
    plan = mpc.act(mpc.init(), 0.0, KEY, 9.0)[2].plan[:, 0]
    np.testing.assert_allclose(plan, [0.2, 0.4, 0.6, 0.8], atol=1e-5)
    mpc = MPC(toward, **SMALL | {"high": [[1], [1], [1], [0]]}, max_change=0.2)
    plan = mpc.act(mpc.init([0.5]), 0.0, KEY, 9.0)[2].plan[:, 0]
    np.testing.assert_allclose(plan, [0.6, 0.4, 0.2, 0], atol=1e-5)


def test_each_environment_under_vmap_has_its_own_plan():
    mpc = MPC(toward, **SMALL)
    act = jax.jit(jax.vmap(functools.partial(mpc.act, mpc.init())))
    actions, *_ = act(np.float32([-0.5, 0.25]), jax.random.split(KEY))
    np.testing.assert_allclose(actions[:, 0], [0.5, -0.25], atol=0.03)


def test_a_model_a_constraint_and_a_value_may_be_numpy():
    def step(x, action, rng, goal):
        assert isinstance(rng, np.random.Generator) and x.shape == goal.shape == (len(x), 2)
        x += action
        return x, np.zeros(len(x)), 1.0

    mpc = MPC(
        step,
        **SMALL | {"horizon": 2, "low": [-1, -1]},
        constraint=lambda x, action, goal: np.stack([x[:, 0] - 1.25, -x[:, 0]], 1),
        value_fn=lambda x, goal: -np.linalg.norm(x - goal, axis=1),
        samples=2,
        numpy=True,
    )
    controller = Controller(mpc)
    assert isinstance(controller(np.zeros(2), goal=np.array([2, -0.5])), np.ndarray)
    np.testing.assert_allclose(controller.info.states[:, -1], [[1.25, -0.5]] * 2, atol=0.1)


def test_a_gymnasium_simulator_is_a_model_whose_observations_are_constrained():
    env, simulator = gymnasium.make("Pendulum-v1"), make_simulator(gymnasium.make("Pendulum-v1"))
    settings = {"horizon": 2, "low": -2, "high": 2, "candidates": 16, "first_searches": 1}
    controller = Controller(MPC(simulator, constraint=lambda obs, _: obs[2] - 9, **settings))
    env.reset(seed=0)
    controller(simulator.snapshot(env))
    steps = [env.step(action) for action in np.array(controller.info.plan)]
    np.testing.assert_allclose(controller.info.states, [x[0] for x in steps], atol=1e-6)
    assert controller.info.score == pytest.approx(sum(x[1] for x in steps), rel=1e-5)


def test_cem_in_a_simulator_compiles_once_without_jit(compilations):
    env, simulator = gymnasium.make("Pendulum-v1"), make_simulator(gymnasium.make("Pendulum-v1"))

    def score(key, plans):
        return simulator.roll_out(key, simulator.snapshot(env), plans)[1].sum(1)

    for seed in range(2):
        env.reset(seed=seed)
        compilations.clear()
        cem(KEY, score, **SMALL, elites=4, iterations=1)
    assert not compilations


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"high": np.inf}, "must be finite"),
        ({"low": 2}, "must not exceed"),
        ({"max_change": 0}, "max_change must be above 0"),
        ({"max_change": [1, 1]}, "max_change must broadcast"),
        ({"delay": -1}, "delay"),
        ({"knots": 5}, "knots"),
        ({"interpolation": "smooth"}, "interpolation"),
        ({"risk": "cvar"}, "CVaR's fraction"),
        ({"risk": "worst"}, "risk needs several scenarios"),
        ({"iterations": 0}, "iterations"),
        ({"step": lambda x, action, key: (x, 0.0)}, "must return three things"),
        ({"step": lambda x, action, key: (x, action, 1.0)}, "reward must be a scalar"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=message):
        Controller(MPC(**{"step": toward} | SMALL | settings))(0.0)
