import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled
from scipy import special

from jaxrl_hier import UsageError
from jaxrl_hier.planning import CEMState, Covariance, cem, discounted_return, model_score

KEY = jax.random.PRNGKey(0)
BOX = {"low": np.array([-0.4, 10.0]), "high": np.array([0.4, 70.0])}
UNIT = {"low": [-1.0], "high": [1.0]}


def near(target):
    return lambda key, actions: -jnp.abs(actions - target).sum((1, 2))


def plan(score_fn, key=KEY, state=None, **settings):
    settings = {"horizon": 3, "candidates": 64, "elites": 8, "iterations": 4} | settings
    return compiled(lambda key, state: cem(key, score_fn, state=state, **settings))(key, state)


@pytest.mark.parametrize("temperature", [None, 3.0])
def test_each_iteration_refits_as_a_plain_loop_does(temperature):
    target = np.array([0.6, 20])
    best, info = plan(near(target), **BOX, temperature=temperature, trace=True, choose="mean")
    for actions, scores, mean, std in zip(*jax.device_get(info.trace), strict=True):
        assert ((actions >= np.float32(BOX["low"])) & (actions <= np.float32(BOX["high"]))).all()
        np.testing.assert_allclose(scores, -abs(actions - target).sum((1, 2)), rtol=1e-5)
        elite = np.argsort(-scores)[:8]
        weights = special.softmax(scores[elite] / temperature) if temperature else None
        expected = np.average(actions[elite], 0, weights)
        variance = np.average((actions[elite] - expected) ** 2, 0, weights)
        np.testing.assert_allclose(mean, expected, atol=1e-4)
        np.testing.assert_allclose(
            std, np.sqrt(variance + 1e-6 * np.array([0.4, 30]) ** 2), atol=1e-4
        )
    np.testing.assert_allclose(best, expected, atol=1e-4)
    assert info.score == pytest.approx(-abs(best - target).sum(), rel=1e-5)


def test_each_environment_plans_from_its_own_state():
    """A point must cancel its offset in one step, in a model that is three lines of JAX."""

    def step(x, action, key):
        return x + action, -((x + action) ** 2).sum(), 1.0

    def decide(key, x):
        return cem(key, model_score(step, x), horizon=2, **UNIT, candidates=200, elites=20)[0]

    starts = jnp.array([[-0.7], [0.2], [1.5]])
    plans = jax.jit(jax.vmap(decide))(jax.random.split(KEY, 3), starts)
    np.testing.assert_allclose(plans[..., 0], [[0.7, 0], [-0.2, 0], [-1, -0.5]], atol=0.02)


def test_the_first_candidates_have_the_documented_centre_and_spread():
    box = {"low": [-0.4, 10, -np.inf], "high": [0.4, 70, np.inf]}
    settings = {"candidates": 4000, "iterations": 1, "initial_std": 0.2, "trace": True}
    draws = plan(near(0), **box, **settings)[1].trace.candidates[0]
    np.testing.assert_allclose(draws.std((0, 1)), [0.08, 6, 0.2], rtol=0.03)
    np.testing.assert_allclose(draws.mean((0, 1)) - np.array([0, 40, 0]), 0, atol=0.15)


def test_no_iterations_give_the_initial_mean():
    np.testing.assert_array_equal(plan(near(0), **BOX, iterations=0)[0], [[0, 40]] * 3)
    best, _ = plan(near(0), **BOX, iterations=0, initial_mean=np.array([0.25, 99]))
    np.testing.assert_array_equal(best, [[0.25, 70]] * 3)


def test_one_elite_is_random_shooting():
    best, info = plan(near(0.3), **UNIT, elites=1, iterations=2, trace=True)
    np.testing.assert_allclose(info.trace.std, 1e-3, rtol=1e-3)
    np.testing.assert_array_equal(best, info.trace.candidates[1, info.trace.scores[1].argmax()])


@pytest.mark.parametrize("temperature", [None, 1.0])
def test_nan_scores_rank_below_all_others(temperature):
    def score(bad, key, actions):
        return jnp.where(actions[:, 0, 0] < 0.9, jnp.nan, bad)

    def decide(bad):
        settings = {"horizon": 1, "candidates": 64, "elites": 32, "temperature": temperature}
        return cem(KEY, functools.partial(score, bad), **UNIT, **settings)[0]

    plans = jax.jit(jax.vmap(decide))(jnp.array([-1e30, -jnp.inf, jnp.inf, jnp.nan]))
    assert (plans[:3] >= 0.9).all()
    assert np.isfinite(plans).all()


@pytest.mark.parametrize("form", ["categorical", "scores"])
def test_discrete_plans_and_candidates_are_one_hot(form):
    target = np.eye(4)[[2, 0, 3]]
    best, info = plan(near(target), num_actions=4, discrete=form, candidates=128, trace=True)
    np.testing.assert_array_equal(best, target)
    tried = np.asarray(info.trace.candidates)
    assert set(tried.ravel()) == {0, 1} and (tried.sum(-1) == 1).all()
    np.testing.assert_allclose(tried[0].mean((0, 1)), 0.25, atol=0.07)
    if form == "scores":  # unit vectors: |mean|² + variance = 1
        np.testing.assert_allclose((info.trace.mean**2 + info.trace.std**2).sum(-1), 1, atol=1e-4)


def test_coloured_noise_is_smooth_at_the_same_spread():
    def draws(color):
        settings = {"candidates": 4000, "iterations": 1, "initial_std": 0.1, "horizon": 12}
        return plan(near(0), **UNIT, noise_color=color, trace=True, **settings)[1].trace.candidates

    white, red = (np.asarray(draws(color))[0, ..., 0] for color in (0, 2))
    np.testing.assert_allclose([white.std(0), red.std(0)], 0.1, rtol=0.05)
    assert abs(np.corrcoef(white.T)[0, 1]) < 0.05
    assert np.corrcoef(red.T)[0, 1] > 0.8 > 0.3 > np.corrcoef(red.T)[0, -1]


def test_a_warm_start_moves_on_by_a_step_and_a_blank_one_changes_nothing():
    target, settings = np.array([[0.5], [-0.5], [0.8]]), {**UNIT, "kept_elites": 3, "trace": True}
    best, info = plan(near(target), **settings)
    assert (np.diff(info.trace.scores.max(1)) >= 0).all()  # the best is never lost
    np.testing.assert_array_equal(info.state.mean, [*best[1:], [0]])
    np.testing.assert_array_equal(
        plan(near(target), state=CEMState.init(3, 1, kept_elites=3), **settings)[0], best
    )

    _, warm = plan(near(target), state=info.state, **settings, initial_std=1e-3)
    champion = info.trace.candidates[-1, info.trace.scores[-1].argmax()]
    np.testing.assert_array_equal(warm.trace.candidates[0, 0, :2], champion[1:])
    np.testing.assert_allclose(warm.trace.candidates[0, 3:].mean(0), info.state.mean, atol=1e-3)


def test_returns_follow_the_discount_the_continuation_and_the_last_value():
    def step(x, action, key):
        return x + action[0], x + action[0], action[1]

    score = model_score(step, 1.0, discount=0.5, value_fn=lambda x: 10 * x)
    actions = jnp.array([[[1, 1], [1, 1]], [[1, 0.5], [2, 0.2]], [[1, 0], [jnp.nan, 1]]])
    np.testing.assert_allclose(score(KEY, actions), [2 + 1.5 + 7.5, 2 + 1 + 0.025 * 40, 2])
    assert discounted_return(jnp.array([1.0, 2, 4])) == 7


def test_each_step_of_each_candidate_has_its_own_noise():
    score = model_score(lambda x, action, key: (x, jax.random.normal(key), 1.0), 0.0)
    assert compiled(score)(KEY, np.zeros((2000, 4, 1))).std() == pytest.approx(2, rel=0.06)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({**UNIT, "elites": 65}, "elites"),
        ({**UNIT, "elites": 0}, "elites"),
        ({**UNIT, "kept_elites": 9}, "kept_elites"),
        ({**UNIT, "horizon": 0}, "horizon"),
        ({"num_actions": 0}, "num_actions"),
        ({"low": [1.0], "high": [0.0]}, "low"),
        ({**UNIT, "state": CEMState.init(4, 1)}, "state"),
        ({}, "low and high"),
        ({"low": np.zeros((4, 1)), "high": 1}, r"low must be \[1\], or \[3, 1\] .* got \[4, 1\]"),
        ({"low": [0, 0], "high": [1, 1, 1]}, "low must be"),
        ({**UNIT, "initial_std": np.ones(3)}, "initial_std"),
        ({**UNIT, "choose": "first"}, "choose"),
        ({**UNIT, "covariance": Covariance.init(4)}, "covariance is for 4 entries"),
        ({"num_actions": 1, "covariance": Covariance.init(3)}, "takes no num_actions"),
    ],
)
def test_sizes_that_cannot_work_are_refused_by_name(settings, named):
    with pytest.raises(UsageError, match=named):
        plan(near(0), **settings)


@pytest.mark.parametrize("domain", [UNIT, {"num_actions": 9}])
def test_an_extra_candidate_finds_what_no_draw_does(domain):
    needle = np.eye(9)[[4, 7, 1, 1, 0, 3]] if "num_actions" in domain else np.full((6, 1), 0.375)

    def hit(key, actions):
        return (actions == needle).all((1, 2)) * 1.0

    settings = {"horizon": 6, "elites": 1, "trace": True, **domain}
    assert plan(hit, **settings)[1].score == 0
    best, info = plan(hit, **settings, extra_candidates=np.stack([needle[::-1] * 0.5, needle]))
    np.testing.assert_array_equal(best, needle)
    np.testing.assert_array_equal(info.trace.scores[:, 65], [1] * 4)


def test_extra_candidates_are_clipped_and_checked():
    _, info = plan(near(0), **UNIT, extra_candidates=np.full((1, 3, 1), 7), trace=True)
    assert (info.trace.candidates[:, -1] == 1).all()
    with pytest.raises(UsageError, match=r"\[N, 3, 1\], got \[2, 4, 1\]"):
        plan(near(0), **UNIT, extra_candidates=np.zeros((2, 4, 1)))


def test_the_standard_deviation_stops_at_its_floor_in_half_widths():
    _, info = plan(near(np.array([0.1, 20])), **BOX, iterations=12, min_std=0.25, elites=2)
    assert (info.std >= np.float32([0.1, 7.5]) - 1e-6).all()
    np.testing.assert_allclose(info.std.min(0), [0.1, 7.5], rtol=1e-5)


def test_the_elites_and_their_weights_are_reported():
    best, info = plan(near(0.3), **UNIT, temperature=0.2, trace=True, choose="mean")
    candidates, scores, *_ = jax.device_get(info.trace)
    order = np.argsort(-scores[-1])[:8]
    np.testing.assert_array_equal(info.elites, candidates[-1, order])
    np.testing.assert_allclose(info.weights, special.softmax(scores[-1, order] / 0.2), rtol=1e-4)
    np.testing.assert_allclose(np.tensordot(info.weights, info.elites, 1), best, atol=1e-5)


def past_an_obstacle(key, plans):
    """The way straight ahead is the cheapest, and collides."""
    offset = plans[..., 0].sum(1)
    return -(offset**2) - 100.0 * (abs(offset) < 0.5)


def test_the_plan_passes_an_obstacle_straight_ahead_and_has_the_reported_score():
    def decide(key, choose):
        return cem(key, past_an_obstacle, horizon=3, **UNIT, iterations=3, choose=choose)

    for choose, collides in {"better": False, "best": False, "mean": True}.items():
        each = jax.vmap(functools.partial(decide, choose=choose))
        plans, info = compiled(each)(jax.random.split(KEY, 20))
        offset = plans.sum((1, 2))
        assert (abs(offset) < 0.5).any() == collides
        np.testing.assert_allclose(info.score, -(offset**2) - 100 * (abs(offset) < 0.5), rtol=1e-4)


@pytest.mark.parametrize("temperature", [None, 0.1])
@pytest.mark.parametrize(("limit", "end", "violation"), [(0.25, 0.25, 0), (-3, -1, 2)])
def test_a_constraint_holds_with_no_weight_or_is_broken_least(limit, end, violation, temperature):
    def step(x, action, key):
        return x + action[0], 1e6 * action[0], 1.0

    score = model_score(step, 0, constraint=lambda x, action: x - limit)
    best, info = plan(score, **UNIT, horizon=1, temperature=temperature)
    assert best[0, 0] == pytest.approx(end, abs=0.01)
    assert info.violation == pytest.approx(violation, abs=1e-6)


@pytest.mark.parametrize("choices", [{}, {"num_actions": 2}])
def test_bounds_may_vary_along_the_horizon(choices):
    high = np.array([[0.5], [2.0], [-0.25]])
    best, info = plan(near(9), low=-1, high=high, iterations=8, trace=True, **choices)
    assert best.shape == (3, 1 + 2 * len(choices))
    np.testing.assert_allclose(best[:, :1], high, atol=0.02)
    assert (info.trace.candidates[..., :1] <= high).all()


def test_a_tiny_box_is_searched_as_finely_as_a_large_one():
    best, _ = plan(near(3e-7), low=[-1e-6], high=[1e-6], iterations=10)
    np.testing.assert_allclose(best, 3e-7, rtol=0.03)


def test_antithetic_draws_are_mirrored():
    draws = plan(near(0), **UNIT, candidates=5, elites=1, trace=True)[1].trace.candidates[0]
    np.testing.assert_array_equal(draws[3:], -draws[:2])


def test_a_covariance_follows_a_narrow_valley_that_no_axis_lies_along():
    def score(key, plans):
        x, y, z = plans[..., 0].T
        return -1e4 * ((x - y) ** 2 + (y + z) ** 2) - (x - 0.7) ** 2

    sizes = {"candidates": 32, "elites": 6, "iterations": 60}
    best, info = plan(score, **UNIT, **sizes, covariance=Covariance.init(3))
    np.testing.assert_allclose(best[:, 0], [0.7, 0.7, -0.7], atol=1e-3)
    assert info.covariance.scale < 1e-3


def test_without_jit_new_arrays_compile_nothing_and_no_change_is_missed(compilations):
    goal = {"at": np.float32([0.5]), "sign": 1.0}

    def score(key, plans):
        return -jax.nn.relu(abs(plans - goal["sign"] * goal["at"])).sum((1, 2))

    def first_actions(x):
        def step(x, action, key):
            return x + action, score(key, (x + action)[None, None])[0], 1.0

        settings = {"horizon": 1, "candidates": 64, "elites": 8, **UNIT}
        return [cem(KEY, f, **settings)[0].item() for f in (score, model_score(step, x))]

    assert first_actions(np.float32([0])) == pytest.approx([0.5, 0.5], abs=0.01)
    compilations.clear()
    goal["at"][0] = -0.25
    assert first_actions(np.float32([0.5])) == pytest.approx([-0.25, -0.75], abs=0.01)
    assert not compilations
    goal["sign"] = -1.0
    assert first_actions(np.float32([0])) == pytest.approx([0.25, 0.25], abs=0.01)


def test_a_float64_number_that_changes_in_place_is_read_anew():
    goal = np.zeros(())
    for goal[...] in (0.5, -0.5):
        plan, _ = cem(KEY, lambda _, x: -abs(x - goal).sum((1, 2)), horizon=1, **UNIT)
        assert plan.item() == pytest.approx(goal, abs=0.01)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_functions_that_differ_only_in_a_number_or_an_inner_array_are_told_apart(wrap):
    for target in (0.5, -0.5, jnp.array([0.25]), jnp.array([-0.25])):
        best, _ = cem(KEY, wrap(near(target)), horizon=1, candidates=64, elites=8, **UNIT)
        np.testing.assert_allclose(best[0], target, atol=0.01)
