import chex
import distrax
import jax
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl_hier import UsageError
from jaxrl_hier.core._trees import index
from jaxrl_hier.distributions import Simplex, for_space

KEY = jax.random.PRNGKey(0)
LEAVES = [
    spaces.Discrete(3, start=-7),
    spaces.MultiDiscrete([[2, 4, 1]], start=[[1, 0, -3]]),
    spaces.MultiBinary((2, 1)),
    spaces.Box(-100, 100, (2,), np.int8),
    spaces.Box(1000.1, 1000.3, (), np.float64),
    spaces.Box(np.float32([[-1, 0]]), np.float32([[3, 0.1]])),
    Simplex((2, 3)),
]
NESTED = [
    spaces.Dict([("z", spaces.Tuple([LEAVES[0], spaces.Dict(b=LEAVES[5])])), ("a", LEAVES[6])]),
    spaces.Tuple([spaces.Tuple(LEAVES[1:3]), spaces.Dict([("z", LEAVES[3]), ("b", LEAVES[4])])]),
]


def check(space, batch, squash, scale):
    spec = for_space(space, squash=squash)
    p, q = scale * np.random.default_rng(0).normal(size=(2, *batch, spec.param_size)).astype(
        np.float32
    )

    def run(p):
        own = spec(p)
        assert isinstance(own, distrax.Distribution) and own.batch_shape == batch
        sample, log_prob = own.sample_and_log_prob(seed=KEY)
        actions = jax.lax.stop_gradient((sample, own.mode()))
        chex.assert_trees_all_equal_shapes_and_dtypes(*actions)
        scores = [log_prob, *map(own.log_prob, actions), own.entropy(), own.kl_divergence(spec(q))]
        chex.assert_shape(scores, batch)
        again = spec.unflatten(spec.flatten(sample))
        sent = actions if squash else tuple(map(spec.clip, actions))
        return sum(scores[1:4]).sum(), (scores, sent, sample, again)

    gradient, (scores, actions, sample, again) = jax.device_get(
        jax.jit(jax.grad(run, has_aux=True))(p)
    )
    assert (
        np.isfinite(scores[:4]).all()
        and np.isfinite(gradient).all()
        and not np.isnan(scores[4]).any()
    )
    chex.assert_trees_all_equal(again, sample)
    for action in actions:
        assert all(
            space.contains(jax.tree.map(np.asarray, index(action, i))) for i in np.ndindex(batch)
        )


@pytest.mark.parametrize(
    ("space", "batch", "squash"), [(NESTED[0], (5, 7), True), (NESTED[1], (7,), False)]
)
def test_actions_are_in_a_nested_space_and_score_finite(space, batch, squash):
    check(space, batch, squash, 1)


@pytest.mark.parametrize(
    ("batch", "squash"), [((), False), pytest.param((5, 7), True, marks=pytest.mark.slow)]
)
def test_every_family_stands_huge_parameters(batch, squash):
    check(spaces.Tuple(LEAVES), batch, squash, 1e3)


def test_built_under_vmap_equals_built_from_the_batch():
    spec = for_space(spaces.Dict(dict(zip("gfedcba", LEAVES, strict=True))), squash=True)
    params = np.random.default_rng(0).normal(size=(4, spec.param_size)).astype(np.float32)

    def summary(own):
        assert own.batch_shape == (4,)
        return own.mode(), own.entropy(), own.log_prob(own.mode())

    mapped, batched = jax.jit(lambda: (summary(jax.vmap(spec)(params)), summary(spec(params))))()
    chex.assert_trees_all_close(mapped, batched, rtol=1e-4)


def test_unbounded_entries_are_not_rescaled():
    most = np.finfo(np.float32).max
    spec = for_space(
        spaces.Box(np.float32([-np.inf, 0, -most, 0]), np.float32([np.inf, np.inf, most, 4]))
    )
    own = spec(np.float32([1, 1, 1, 1, 0, 0, 0, 0]))
    assert (own.loc.tolist(), own.scale.tolist()) == ([1, 1, 1, 4], [1, 1, 1, 2])


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (spaces.Text(3), {}, "no distribution for the space Text"),
        (spaces.Box(0, np.inf), {"squash": True}, "finite bounds"),
        (spaces.Box(0, 10**6, dtype=int), {}, "over 4096 values"),
        (spaces.Box(1, 1), {}, "low = high"),
        (spaces.Tuple([]), {}, "no actions"),
        (spaces.Discrete(4), {}, r"takes params \[..., 4\]"),
    ],
)
def test_what_cannot_work_is_refused_by_name(space, options, message):
    with pytest.raises(UsageError, match=message):
        for_space(space, **options)(np.zeros(3))
