import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled
from scipy import stats

from jaxrl_hier.planning import (
    Command,
    Disagreement,
    Driving,
    Imagined,
    Return,
    agreement,
    audit,
    cem,
    heading_detour,
    heading_penalty,
)

KEY, RNG, H, M = jax.random.key(0), np.random.default_rng(0), 14, 3
NAMES = ("reward", "speed", "collision", "offroad", "otherlane", "turn")
HEADS = {name: np.float32(RNG.random((H, M))) for name in NAMES}
IMAGINED = Imagined(
    obs={},
    actions=np.float32(RNG.uniform(0.4, 1, (H, 2))),
    states=np.float32(RNG.normal(size=(H, M, 5))),
    predict=HEADS.get,
    continues=np.float32(RNG.uniform(0.8, 1, (H, M))),
    discount=0.9,
    terminal_value=np.float32([3, 5, 7]),
    reward_unit=4.0,
)


def total(rewards, last=(0,) * M):
    returns = []
    for m in range(M):
        returns.append(last[m])
        for i in reversed(range(H)):
            returns[m] = rewards[i, m] + 0.9 * IMAGINED.continues[i, m] * returns[m]
    return np.mean(returns)


def test_the_return_and_the_disagreement_take_in_every_member():
    assert Return().score(IMAGINED) == pytest.approx(total(HEADS["reward"], [3, 5, 7]) / 4, 1e-5)
    expected = sum(np.mean([np.var(x[:, i]) for i in range(5)]) for x in IMAGINED.states)
    assert Disagreement().score(IMAGINED) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("gain", [0.3, 1.5])
def test_each_environment_has_its_own_command_bonus_and_bias(gain):
    throttle, steer = gain * IMAGINED.actions.T
    turn, keep, straight = (
        min(sum(steer), 10),
        min(sum(throttle), 8),
        min(sum(throttle) - 0.2 * sum(steer), 8),
    )
    bonuses = np.array([straight, straight, turn + 0.2 * keep, -turn + 0.2 * keep, keep])
    obs, plan = {"command": jnp.arange(5)}, IMAGINED._replace(actions=gain * IMAGINED.actions)
    scores = jax.jit(jax.vmap(lambda obs: Command().score(plan._replace(obs=obs))))(obs)
    np.testing.assert_allclose(scores, total(HEADS["reward"]) + 0.2 * bonuses, rtol=1e-5)
    expected = [[0.6, 0], [0.6, 0], [0.3, 0.3], [0.3, -0.3], [0.6, 0]]
    np.testing.assert_allclose(jax.vmap(Command().bias)(obs), expected, rtol=1e-6)


def test_the_bonus_and_the_biases_have_switches():
    obs = {"command": 3}
    assert Command(bonus=False).score(IMAGINED._replace(obs=obs)) == pytest.approx(
        total(HEADS["reward"]), 1e-5
    )
    assert Command(biased=False).bias(obs) is Driving().bias(obs) is None
    assert Driving(biased=True).bias(obs).tolist() == [0, -0.5]


@pytest.mark.parametrize(
    ("command", "heading", "distance", "expected"),
    [
        (2, 0, 9, 0.3 * 60),
        (2, 0, 5, 1000 * 60),
        (2, 55, 0, 0.3 * 5),
        (3, -1080, 20, 0.3 * 60),
        (4, 0, 0, 0),
        (0, 0, 0, 0),
    ],
)
def test_the_heading_penalty_tightens_near_the_crossing_and_wraps_any_angle(
    command, heading, distance, expected
):
    got = heading_penalty(jnp.full(3, 10.0), command, goal=90, heading=heading, distance=distance)
    assert got == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command", "goal", "heading", "turns", "expected"),
    [
        (1, 0, 0, [-20, -20, 40], 40),
        (1, 0, 30, [-10, -10, -10], 0),
        (2, 90, 0, [-15, 100, 15], 15 + 5),
        (3, -170, 170, [10, 5, -5], 5),
        (4, 0, 0, [-20, -20, 40], 0),
    ],
)
def test_a_detour_counts_only_the_degrees_turned_away(command, goal, heading, turns, expected):
    got = heading_detour(jnp.array(turns, float), command, goal=goal, heading=heading)
    assert got == pytest.approx(expected)


def test_driving_pays_for_each_degree_of_a_detour():
    obs = {"command": 1, "goal_heading": 0.0, "heading": 0.0, "distance": 1000.0}
    imagined = IMAGINED._replace(obs={k: np.array(x) for k, x in obs.items()})
    errors = np.abs(np.cumsum(HEADS["turn"], 0))
    away = np.maximum(np.diff(errors, axis=0, prepend=0), 0).sum(0).mean()
    assert away > 0
    cost = Driving().score(imagined) - Driving(detour=2.0).score(imagined)
    assert cost == pytest.approx(2 * away, 1e-3)


def test_only_a_staged_reward_changes_for_evaluation():
    composite, head, staged = (
        Driving(reward=x, biased=True) for x in ("composite", "head", "staged")
    )
    assert [x.for_evaluation() for x in (composite, head, staged)] == [composite, head, composite]


@pytest.mark.parametrize("reward", ["composite", "head", "staged"])
def test_driving_equals_a_plain_loop(reward):
    obs = {"command": 2, "goal_heading": [90.0], "heading": [20.0], "distance": [1000.0]}
    plain, speed, collision, offroad, otherlane, turn = HEADS.values()
    composite = (
        speed / 10 - np.where(collision > 0.3, 300 * collision, 0) - 20 * offroad - 10 * otherlane
    )
    expected = total(composite if reward == "composite" else plain) - 0.3 * np.mean(
        70 - turn.sum(0)
    )
    got = Driving(reward=reward).score(
        IMAGINED._replace(obs={k: np.array(x) for k, x in obs.items()})
    )
    assert got == pytest.approx(expected, 1e-5)


def test_agreement_equals_scipy_and_a_plain_loop():
    true, predicted = np.float32(RNG.normal(size=(2, 3, 20)))
    predicted += true
    true[0, :8] = -9  # ties
    got = compiled(lambda: agreement(true, predicted, elites=4))()
    for i, (y, p) in enumerate(zip(true, predicted, strict=True)):
        top = np.argsort(-p)[:4]
        overlap = len({*top} & {*np.argsort(-y)[:4]}) / 4
        expected = stats.spearmanr(y, p)[0], overlap, np.mean((p - y)[top]), y.max() - y[top[0]]
        np.testing.assert_allclose([x[i] for x in got], expected, atol=1e-5)


@pytest.mark.parametrize("iterations", [0, 2])
def test_an_audit_is_drawn_once_and_has_one_structure(iterations):
    def model(key, plans):
        return plans.sum((1, 2))

    def run(key):
        sizes = {"candidates": 5, "elites": 2, "iterations": iterations}
        trace = cem(key, model, horizon=3, low=-1, high=1, trace=True, **sizes)[1].trace
        scorers = [lambda key, plans, x=x: x * model(key, plans) for x in (2, 1, -1)]
        return trace.scores, audit(key, trace.candidates, *scorers, probability=0.25)

    scores, report = compiled(jax.vmap(run))(jax.random.split(KEY, 400))
    assert report.returns.shape == (400, iterations, 5, 3)
    assert report.audited.mean() == pytest.approx(0.25, abs=0.06)
    expected = (report.audited[:, None, None] * scores)[..., None] * np.array([2, 1, -1])
    np.testing.assert_allclose(report.returns, expected, atol=1e-5)
