import functools

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from one_program import compiled
from probes import box
from scipy import stats

from jaxrl_hier import UsageError
from jaxrl_hier.core import OptimizerConfig
from jaxrl_hier.curiosity import Curiosity, CuriosityConfig, episodic_factors, make_bonus
from jaxrl_hier.distributions import Simplex

KEY = jax.random.key(0)
KINDS = ["random", "inverse", "vae", "vae_nonspherical", "pixels"]
IMAGE = spaces.Box(0, 255, (16, 18, 1), np.uint8)
IMAGE_AND_ROOM = spaces.Dict(eye=IMAGE, room=spaces.Discrete(4))
ACTIONS = spaces.Dict(
    choice=spaces.Discrete(3, start=1),
    push=box(2, 4),
    rest=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), Simplex((3,))]),
)


def drawn(observations, actions, count):
    def draw(seed, space):
        space.seed(seed)
        return jax.tree.map(lambda *xs: np.array(xs), *(space.sample() for _ in range(count)))

    return tuple(map(draw, range(3), (observations, actions, observations)))


def curiosity(observations, actions, **settings):
    return Curiosity(
        observations, actions, CuriosityConfig(size=6, hidden_size=16, width=0.06, **settings)
    )


def fitted(bonus, rows):
    """Return the state before and after an update."""

    def both():
        state = bonus.init(KEY)
        return state, bonus.update(state, *rows, KEY)[0]

    return compiled(both)()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough
def test_each_feature_space_learns_with_every_kind_of_action_at_once(kind):
    bonus, rows = curiosity(box(3, 1), ACTIONS, features=kind), drawn(box(3, 1), ACTIONS, 9)
    before, after = fitted(bonus, rows)
    chex.assert_tree_all_finite(after)
    moved = jax.tree.map(lambda a, b: (a != b).any(), before.params, after.params)
    assert all(jax.tree.leaves(moved["forward"]))
    assert any(jax.tree.leaves(moved["features"])) == (kind not in ("random", "pixels"))


@pytest.mark.parametrize(
    ("kind", "seen"),
    [(kind, IMAGE) for kind in ("random", "vae", "pixels")]
    + [(kind, IMAGE_AND_ROOM) for kind in ("inverse", "vae_nonspherical", "pixels")],
)
@pytest.mark.thorough
def test_each_feature_space_takes_images(kind, seen):
    actions = spaces.Discrete(3) if seen is IMAGE else box(2, 1)
    bonus = curiosity(seen, actions, features=kind)
    rows = jax.tree.map(lambda x: x.reshape(2, 3, *x.shape[1:]), drawn(seen, actions, 6))
    reward = jax.eval_shape(
        lambda: bonus.reward(bonus.update(bonus.init(KEY), *rows, KEY)[0], *rows)
    )
    assert reward.shape == (2, 3)
    assert bonus.predicts_images == (kind == "pixels" and seen is IMAGE)


def test_the_forward_error_never_trains_the_features():
    bonus = curiosity(box(3, 1), box(1, 1), features="inverse", own_encoder=True, layer_norm=True)
    rows, state = drawn(box(3, 1), box(1, 1), 5), jax.jit(bonus.init)(KEY)
    slope = compiled(jax.grad(lambda p: bonus.reward(state._replace(params=p), *rows).sum()))(
        state.params
    )
    assert not any(map(np.any, jax.tree.leaves(slope["features"])))
    assert all(map(np.any, jax.tree.leaves(slope["forward"])))


def test_the_negative_elbo_is_a_sum_over_entries():
    bonus, rows = (
        curiosity(box(3, 1), box(1, 1), features="vae", moment_steps=0, epochs=1),
        drawn(box(3, 1), box(1, 1), 4),
    )
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(bonus.init, KEY))
    std = np.log(2)  # softplus(0), of the posterior and of the output
    expected = (
        6 * ((std**2 - 1) / 2 - np.log(std)) - stats.norm.logpdf(rows[0], 0, std).sum(-1).mean()
    )
    assert jax.jit(bonus.update)(state, *rows, KEY)[1]["feature_loss"] == pytest.approx(
        expected, 1e-5
    )


def test_chunks_of_any_size_give_the_same_rewards_and_the_moments_freeze():
    whole, chunked = (
        curiosity(box(3, 1), box(1, 1), chunk_size=n, moment_steps=11) for n in (99, 4)
    )
    rows, observe = drawn(box(3, 1), box(1, 1), 11), jax.jit(whole.observe)
    state = observe(jax.jit(whole.init)(KEY), rows[0])
    rewards = [jax.jit(each.reward)(state, *rows) for each in (whole, chunked)]
    np.testing.assert_allclose(*rewards, rtol=1e-5)
    np.testing.assert_allclose(state.moments["vector"].mean, rows[0].mean(0), atol=1e-6)
    chex.assert_trees_all_equal(observe(state, rows[2]), state)


@pytest.mark.parametrize(("kind", "fooled"), [("error", True), ("disagreement", False)])
def test_a_new_room_pays_more_than_a_known_one_and_only_the_error_is_fooled_by_noise(kind, fooled):
    rooms = spaces.Discrete(6)
    bonus = curiosity(rooms, spaces.Discrete(1), bonus=kind, epochs=400, lr=3e-3)
    obs = np.arange(64) % 2  # room 0 leads to 1, and room 1 to 2 or 3
    _, state = fitted(bonus, (obs, 0 * obs, np.where(obs, 2 + np.arange(64) // 32, 1)))
    known, noisy, new = jax.jit(bonus.reward)(
        state, np.array([0, 1, 4]), np.zeros(3, int), np.array([1, 2, 5])
    )
    assert new > 100 * known
    assert (noisy > 0.05 * new) == fooled


def test_the_unet_learns_to_show_where_an_action_leads():
    bonus = curiosity(IMAGE, spaces.Discrete(2), features="pixels", epochs=60, lr=0.01)
    frames = np.zeros((2, *IMAGE.shape), np.uint8) + np.uint8([40, 200])[:, None, None, None]
    obs, action = frames[[0, 0, 1, 1]], np.array([0, 1, 0, 1])
    _, state = fitted(bonus, (obs, action, frames[action]))
    predicted = jax.jit(bonus.predict)(state, obs, action)
    assert predicted.dtype == np.uint8 and np.abs(np.int32(predicted) - frames[action]).mean() < 15


CHANGES = {
    "bonus": "disagreement",
    "members": 3,
    "features": "inverse",
    "size": 7,
    "layer_norm": True,
    "own_encoder": True,
    "hidden_size": 9,
    "blocks": 2,
    "width": 0.1,
    "moment_steps": 13,
    "epochs": 3,
    "batch_size": 2,
    "chunk_size": 2,
    "lr": 0.3,
    "optimizer": OptimizerConfig(weight_decay=0.3),
    "max_gradient_norm": None,
}
OF_OTHER_BONUSES = {
    "times": ("e3b", "rnd"),
    "ridge": ("e3b", 0.3),
    "noveld_scale": ("noveld", 0.3),
    "remembered": ("first_visit", 3),
}


@functools.cache
def program(name=None):
    settings = ({"bonus": "disagreement"} if name == "members" else {}) | (
        {name: CHANGES[name]} if name else {}
    )
    bonus = Curiosity(IMAGE, box(1, 1), CuriosityConfig(**settings))
    rows = drawn(IMAGE, box(1, 1), 4)
    return str(jax.make_jaxpr(bonus.update)(jax.eval_shape(bonus.init, KEY), *rows, KEY))


@pytest.mark.slow
def test_every_setting_matters():
    """A user's own bonus tests `kwargs`."""
    assert {*CHANGES, *OF_OTHER_BONUSES, "kwargs"} == set(vars(CuriosityConfig()))
    assert program() == program.__wrapped__()
    assert [name for name in CHANGES if program(name) == program()] == []
    assert program("members") != program("bonus")


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_OTHER_BONUSES)
def test_every_setting_of_the_other_bonuses_matters(name):
    kind, value = OF_OTHER_BONUSES[name]

    def traced(**settings):
        bonus = make_bonus(box(2), box(1, 1), CuriosityConfig(bonus=kind, **settings))
        rows = [np.zeros((2, 3, size), np.float32) for size in (2, 1, 2)]

        def pay(key):
            state, first = bonus.init(key), np.ones((2, 3), bool)
            factors = episodic_factors(bonus, state, None, *rows, first=first)
            return bonus.reward(state, *rows), factors

        program = jax.make_jaxpr(pay)(KEY)
        return str(program), str(program.consts)

    assert traced(**{name: value}) != traced()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "vae", "layer_norm": True}, "layer_norm is for"),
        ({"features": "pixels", "layer_norm": True}, "layer_norm is for"),
        ({"features": "pixels", "own_encoder": True}, "own_encoder is for"),
        ({"features": "icm"}, "features must be one of"),
        ({"members": 1}, "members must be 2"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=message):
        CuriosityConfig(**settings)
