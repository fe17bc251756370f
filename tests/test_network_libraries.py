"""The pure functions train modules of Flax NNX and of Equinox as they do plain arrays."""

import functools

import chex
import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxrl_hier import UsageError
from jaxrl_hier import actor_critic as ac
from jaxrl_hier import world_model as wm
from jaxrl_hier.core import Bounds, Transition, gradient_step

KEY = jax.random.key(0)
T, B, S, A = 4, 5, 3, 2


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape).astype(np.float32))


def plain(weights):
    """Each of these returns parameters, and `apply(params, x) = x @ weights`."""
    return weights, lambda params, x: x @ params


def nnx_module(weights):
    module = nnx.Linear(
        *weights.shape, use_bias=False, kernel_init=lambda *_: weights, rngs=nnx.Rngs(0)
    )
    return module, lambda module, x: module(x)


def nnx_state(weights):
    """Its dropout has a key and a counter, which are no parameters."""
    module = nnx.Sequential(nnx_module(weights)[0], nnx.Dropout(0.0, rngs=nnx.Rngs(0)))
    graph, params, rest = nnx.split(module, nnx.Param, ...)
    return params, lambda params, x: nnx.merge(graph, params, rest, copy=True)(x)


def equinox_mlp(weights):
    eqx = pytest.importorskip("equinox")
    module = eqx.nn.MLP(*weights.shape, 1, depth=0, use_final_bias=False, key=KEY)
    return eqx, eqx.tree_at(lambda x: x.layers[0].weight, module, weights.T)


def equinox_module(weights):
    module = equinox_mlp(weights)[1].layers[0]
    return module, lambda module, x: jnp.vectorize(module, signature="(i)->(o)")(x)


def equinox_arrays(weights):
    eqx, module = equinox_mlp(weights)
    params, rest = eqx.partition(module, eqx.is_inexact_array)
    return params, lambda params, x: jnp.vectorize(eqx.combine(params, rest), signature="(i)->(o)")(
        x
    )


LIBRARIES = [nnx_module, nnx_state, equinox_module, equinox_arrays]


def joined(*parts):
    return jnp.concatenate(parts, -1)


@functools.cache
def off_policy(library, name):
    """Return what the networks give after two updates, and the updates' metrics."""
    algorithm = getattr(ac, name)()
    config = {"td3": ac.TD3UpdateConfig, "sac": ac.SACUpdateConfig}[name](actor_lr=0.1)
    actor, act = library(normal(0, S, A * algorithm.outputs_per_action))
    (first, value), (second, _) = (library(normal(seed, S + A, 1)) for seed in (1, 2))
    bounds = Bounds(jnp.zeros(A), jnp.ones(A))
    model = algorithm.model(act, lambda w, *x: value(w, joined(*x))[:, 0], bounds)
    obs, action, ones = normal(3, 2, B, S), normal(4, 2, B, A), np.ones((2, B), np.float32)

    @jax.jit
    def train(actor, critics):
        def step(state, key):
            return algorithm.update(
                state, Transition(obs, action, ones, -obs, ones), key, model, config
            )

        state = algorithm.init(actor, critics, config)
        state, metrics = jax.lax.scan(step, state, jax.random.split(KEY))
        values = [model.critic(x, obs[0], action[0]) for x in state.critics + state.target_critics]
        return model.actor(state.actor, obs[0]), values, metrics

    return train(actor, [first, second])


@pytest.mark.parametrize("name", ["td3", "sac"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_off_policy_updates(library, name):
    chex.assert_trees_all_close(off_policy(library, name), off_policy(plain, name), atol=1e-4)


@functools.cache
def world_model(library):
    """Return the losses before and after a gradient step."""
    sizes = {"prior": (S + A, S), "posterior": (2 * S, S), "reward": (S, 1), "next": (S + A, S)}
    made = {name: library(normal(i, *size) / 3) for i, (name, size) in enumerate(sizes.items())}
    obs, action, reward, mask = (
        normal(5, T, B, S),
        normal(6, T, B, A),
        normal(7, T, B),
        np.ones((T, B)),
    )
    batch = wm.Batch(obs, {"vector": obs}, action, reward, mask, mask, 0 * mask)

    class Head:
        def apply(self, params, features):
            return distrax.Normal(made["reward"][1](params, features)[..., 0], 1.0)

    objectives = {
        "reward": wm.Likelihood(head=Head(), target=lambda batch: batch.reward),
        "divergence": wm.Divergence(free_nats=0),
        "overshooting": wm.Overshooting(distance=2, free_nats=0),
        "latent_prior": wm.LatentPrior(draws=2),
    }

    def loss(params):
        def step(name, state, x, noise):
            mean = made[name][1](params[name], joined(state.sample, x))
            return wm.Latent(mean, jnp.ones_like(mean), mean + noise, state.belief)

        def predict(latent, action):
            latent = made["next"][1](params["next"], joined(latent, action))
            return wm.LatentPrediction(latent, latent, latent[:, 0])

        transition, correct = (functools.partial(step, x) for x in ("prior", "posterior"))
        start = wm.Latent.zeros(S, 0, (B,))
        states = wm.filter_states(KEY, transition, correct, start, action, obs)
        filtered = wm.Filtered(batch, obs, *states, transition)
        total, metrics = wm.total_loss(
            params, filtered, KEY, objectives, dict.fromkeys(objectives, 1)
        )
        window = Transition(obs, action, reward, -obs, mask)
        more, own = wm.latent_model_loss(predict, window, mask, limit=2)
        return total + more, (metrics | {"consistency": own["consistency"]})

    @jax.jit
    def train(params):
        def step(carry, _):
            *carry, metrics = gradient_step(loss, *carry, optax.sgd(0.01))
            return carry, metrics

        return jax.lax.scan(step, [params, optax.sgd(0.01).init(params)], length=2)[1]

    return train({name: params for name, (params, _) in made.items()})


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_world_model_s_losses(library):
    chex.assert_trees_all_close(world_model(library), world_model(plain), rtol=1e-4)


def test_a_module_that_holds_more_than_parameters_is_refused_with_the_remedy():
    dropout = nnx.Dropout(0.1, rngs=nnx.Rngs(0))
    with pytest.raises(
        UsageError, match=r"critics\[1\].*count.* must be an array of floats.*nnx.split"
    ):
        ac.sac_init(0.0, [0.0, dropout], ac.SACUpdateConfig())
    _, module = equinox_mlp(normal(0, S, A))
    with pytest.raises(UsageError, match=r"actor.activation must be .*eqx.partition"):
        ac.td3_init(module, [0.0, 0.0], ac.TD3UpdateConfig())
