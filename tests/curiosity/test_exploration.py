"""RND, NovelD and E3B, and the protocol that they share."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import strategies
from one_program import compiled

from jaxrl_hier import UsageError
from jaxrl_hier.curiosity import (
    E3B,
    RND,
    Curiosity,
    CuriosityConfig,
    FirstVisit,
    NovelD,
    Product,
    Rarity,
    Visited,
    e3b_step,
    episodic_factors,
    is_episodic,
    make_bonus,
    noveld_bonus,
    observation_hash,
    rnd_novelty,
)

KEY = jax.random.PRNGKey(0)
SPACES = spaces.Discrete(6), spaces.Discrete(2)


def test_rnd_s_novelty_is_a_squared_distance_that_spares_the_target():
    predicted, target = jnp.array([[1.0, 2.0]]), jnp.array([[4.0, -2.0]])
    assert rnd_novelty(predicted, target).tolist() == [25]
    assert not jax.grad(lambda x: rnd_novelty(predicted, x).sum())(target).any()


def test_noveld_pays_only_for_a_rise():
    assert noveld_bonus(jnp.array([2.0, 8.0]), jnp.array([3.0, 3.0])).tolist() == [2, 0]


def test_e3b_s_steps_invert_the_episode_s_covariance():
    features = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    precision, bonuses = jax.lax.scan(e3b_step, jnp.eye(8) / 0.1, features)
    expected = [
        e @ np.linalg.solve(0.1 * np.eye(8) + features[:t].T @ features[:t], e)
        for t, e in enumerate(features)
    ]
    np.testing.assert_allclose(bonuses, expected, rtol=2e-3)
    np.testing.assert_array_equal(precision, precision.T)


@hypothesis.given(strategies.lists(strategies.integers(0, 5), min_size=12, max_size=12))
def test_a_first_visit_is_to_what_is_not_among_the_latest_distinct_ones(hashes):
    _, flags = jax.lax.scan(Visited.add, Visited.init(np.uint32(0), size=3), np.uint32(hashes))
    known, expected = [0], []
    for x in hashes:
        expected.append(x not in known[-3:])
        known += [x] * expected[-1]
    assert flags.tolist() == expected


def test_hashes_tell_apart_every_arrangement_of_a_grid():
    grids = (np.arange(2**12)[:, None] >> np.arange(12) & 1).reshape(-1, 3, 4)
    hashes = jax.vmap(lambda x: observation_hash(spaces.MultiBinary([3, 4]), x))(grids)
    assert len(set(hashes.tolist())) == 2**12
    zero, negative, small = (
        observation_hash(spaces.Box(-1, 1), np.float32([x])) for x in (0.0, -0.0, 1e-9)
    )
    assert zero == negative != small


def factors_of(bonus, obs, next_obs, first, memory=None):
    obs, next_obs, first = (np.array(x)[:, None] for x in (obs, next_obs, first))
    state = compiled(bonus.init)(KEY)
    return compiled(episodic_factors)(bonus, state, memory, obs, 0 * obs, next_obs, first=first > 0)


def test_an_episode_s_memory_spans_rollouts_and_ends_with_it():
    bonus = FirstVisit(*SPACES)
    memory, factors = factors_of(bonus, [0, 1, 0], [1, 0, 2], [1, 0, 0])
    assert factors[:, 0].tolist() == [1, 0, 1]
    _, factors = factors_of(bonus, [2, 3, 1], [1, 1, 3], [0, 1, 0], memory)
    assert factors[:, 0].tolist() == [0, 1, 0]


def test_e3b_counts_the_visits_to_one_observation():
    """Its features have length 1, so after n visits the bonus is 1 / (λ + n)."""
    _, factors = factors_of(E3B(*SPACES), [3] * 4, [3] * 4, [1, 0, 0, 1])
    np.testing.assert_allclose(factors[:, 0], 1 / (0.1 + np.array([1, 2, 3, 1])), rtol=1e-3)


def test_e3b_s_features_learn_to_tell_the_action():
    bonus = E3B(*SPACES, CuriosityConfig(epochs=60, lr=1e-2))
    obs, action = np.array([1, 1, 2, 2]), np.array([0, 1, 0, 1])
    update, state = compiled(bonus.update), compiled(bonus.init)(KEY)
    for _ in range(2):
        state, metrics = update(state, obs, action, obs + 2 * action - 1, KEY)
    assert metrics["feature_loss"] < 0.1 * np.log(2)


def test_rnd_fades_only_where_it_has_been_and_noveld_pays_for_leaving():
    bonus, seen = NovelD(*SPACES, CuriosityConfig(epochs=300)), np.array([0, 1])
    state, _ = compiled(lambda: bonus.update(bonus.init(KEY), seen, 0 * seen, seen, KEY))()
    novelty = compiled(RND(*SPACES).reward)(state, None, None, np.arange(3))
    assert novelty[2] > 100 * novelty[:2].max()
    outward, back = compiled(bonus.reward)(state, np.array([1, 2]), None, np.array([2, 1])).tolist()
    assert outward == pytest.approx(float(novelty[2] - novelty[1] / 2), rel=1e-4) and back == 0


class Constant:
    def __init__(self, observation_space, action_space, value=2.0):
        self.value = value

    def init(self, key):
        return jnp.zeros(())

    def reward(self, state, obs, action, next_obs):
        return jnp.full(jnp.shape(obs), self.value)

    def update(self, state, obs, action, next_obs, key):
        return state + 1, {"updates": state + 1}


def test_a_product_multiplies_and_trains_its_bonuses():
    config = CuriosityConfig(bonus=Constant, times="first_visit", kwargs={"value": 3.0})
    bonus, obs = make_bonus(*SPACES, config), np.zeros(2, int)
    assert bonus.reward(bonus.init(KEY), obs, obs, obs).tolist() == [3, 3]
    assert factors_of(bonus, [0, 1], [1, 0], [1, 0])[1][:, 0].tolist() == [1, 0]
    assert bonus.update(bonus.init(KEY), obs, obs, obs, KEY)[1] == {"bonus/updates": 1}
    both = Product(a=Constant(*SPACES), b=Constant(*SPACES, 5.0))
    assert both.reward(both.init(KEY), obs, obs, obs).tolist() == [10, 10]
    assert is_episodic(bonus) and not is_episodic(both)


def test_rarity_is_a_bonus():
    bonus, here = Rarity(2, scale=1.5), jnp.zeros((3, 4, 2))
    state, _ = compiled(lambda: bonus.update(bonus.init(KEY), here, None, here, KEY))()
    # All visits are to one place, whose unit features then have the second moment 0.3.
    np.testing.assert_allclose(
        compiled(bonus.reward)(state, here, None, here), -np.log(0.3001), atol=0.01
    )


class Averages(Constant):
    def reward(self, state, obs, action, next_obs):
        return jnp.mean(obs)


class Forgets(Constant):
    def begin(self, state, obs):
        return ()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bonus": Averages}, "one number for each transition in reward"),
        ({"bonus": Forgets}, "has no method visit"),
        ({"bonus": Constant, "kwargs": {"size": 1}}, "curiosity.kwargs, but .*size"),
        ({"bonus": "rdn"}, "bonus must be one of"),
        ({"bonus": "rnd", "features": "vae"}, "features has no effect"),
        ({"kwargs": {"value": 1}}, "kwargs has no effect"),
    ],
)
def test_a_mistake_is_named(settings, cause):
    with pytest.raises(UsageError, match=cause):
        make_bonus(*SPACES, CuriosityConfig(**settings))


def test_the_forward_models_take_no_other_bonus():
    with pytest.raises(UsageError, match="make_bonus"):
        Curiosity(*SPACES, CuriosityConfig(bonus="rnd"))
