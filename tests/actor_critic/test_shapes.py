"""A wrong shape is refused with the argument's name, the expected shape and the given one."""

import re

import chex
import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_hier import UsageError
from jaxrl_hier import actor_critic as ac
from jaxrl_hier.core import Bounds, ReturnScale, Transition

KEY = jax.random.key(0)
B, A = 7, 3
BOX = Bounds(jnp.zeros(A), jnp.ones(A))
STREAMS = {"task": ac.RewardStream({"task": 1.0})}


def ones(*shape):
    return np.ones(shape, np.float32)


def transitions(*leading):
    obs = ones(*leading, A)
    return Transition(obs, obs, ones(*leading), obs, ones(*leading))


def gaussian(mean):
    return distrax.Independent(distrax.Normal(mean, 1.0), 1)


def update(algorithm, actor=jnp.multiply, critic=lambda w, obs, a: w * a[:, 0], **batch):
    def model(policy):
        if algorithm == "td3":
            return ac.TD3Model(actor, critic, BOX)
        return ac.SACModel(lambda *x: policy(actor(*x)), critic, BOX)

    config = (ac.TD3UpdateConfig if algorithm == "td3" else ac.SACUpdateConfig)()
    functions, networks = getattr(ac, algorithm)(), model(batch.pop("policy", gaussian))
    state = functions.init(1.0, [1.0, 1.0], config)
    return functions.update(state, transitions(2, B)._replace(**batch), KEY, networks, config)


def ppo(values=(B,), policy=gaussian, **changes):
    batch = ac.PPOBatch(ones(B, 1), ones(B, 1), ones(B), ones(B), ones(B))._replace(**changes)
    config = ac.PPOUpdateConfig()

    def model(w, obs):
        return policy(w * obs), ones(*values)

    return ac.ppo_update(ac.ppo_init(1.0, config), batch, KEY, model, config)


def assert_refused(call, name, wanted, given):
    pattern = ".*".join(map(re.escape, (f"{name} must", str(wanted), f"got {given}")))
    with pytest.raises(UsageError, match=pattern):
        jax.eval_shape(call)


@pytest.mark.parametrize("algorithm", ["td3", "sac"])
@pytest.mark.parametrize(
    ("change", "name", "wanted", "given"),
    [
        ({"critic": lambda w, obs, a: w * a[:, :1]}, "critic's output", [B], [B, 1]),
        ({"critic": lambda w, obs, a: w * a.mean()}, "critic's output", [B], []),
        ({"actor": lambda w, obs: w * obs[:1]}, "", [B, A], [1, A]),
        ({"reward": ones(2, B, 1)}, "batches.reward", "[2, B]", [2, B, 1]),
        ({"reward": ones(3, B)}, "batches.reward", "[2, B] to fit config.critic_steps", [3, B]),
        ({"continues": ones(2, 1)}, "batches.continues", [2, B], [2, 1]),
        ({"action": ones(2, B)}, "batches.action", "[2, 7, A]", [2, B]),
        ({"obs": ones(B, A)}, "batches.obs", "[2, ...]", [B, A]),
    ],
)
def test_the_off_policy_updates(algorithm, change, name, wanted, given):
    assert_refused(lambda: update(algorithm, **change), name, wanted, given)


def test_an_actor_with_one_output_does_not_fill_a_box():
    def narrow(w, obs):
        return w * obs[:, :1]

    assert_refused(lambda: update("td3", narrow), "actor's output", [B, A], [B, 1])
    assert_refused(lambda: update("sac", narrow), "bounds", [B, 1], [A])


def normal(mean):
    return distrax.Normal(mean, 1.0)


X = ones(B, B)
RATES = {"discount": 0.9, "lam": 0.9}


@pytest.mark.parametrize(
    ("call", "name", "wanted", "given"),
    [
        (lambda: update("sac", policy=normal), "log-density", [B], [B, A]),
        (lambda: ac.squashed_policy(ones(B, 3)), "outputs", "[..., 2 A]", [B, 3]),
        (lambda: ac.sac_temperature_loss(0.0, ones(B), 0.0), "entropy", [], [B]),
        (lambda: ac.policy_constraint(ones(B, 1), ones(B), 1), "mean", [B, 1], [B]),
        (lambda: ac.gaussian_noise(KEY, ones(B, A), BOX, std=ones(2)), "std", [B, A], [2]),
        (lambda: ac.gae(X, X[..., None], X, **RATES), "values", [B, B], [B, B, 1]),
        (lambda: ac.gae(X, X, X, terminated=ones(B), **RATES), "terminated", [B, B], [B]),
        (lambda: ac.n_step_transition(transitions(2, B), X, discount=1), "mask", [2, B], [B, B]),
        (lambda: ac.across_resets(X, X, X, ones(1)), "last", "[7, ...]", [1]),
        (lambda: ac.clipped_surrogate(ones(B), ones(B, 1), clip=1), "advantage", [B], [B, 1]),
        (lambda: ppo(values=(B, 1)), "values", [B], [B, 1]),
        (lambda: ppo(action=ones(B)), "batch.action", [B, 1], [B]),
        (lambda: ppo(obs=ones(B - 1, 1)), "rollout.obs", "[7, ...]", [B - 1, 1]),
    ],
)
def test_the_other_functions(call, name, wanted, given):
    assert_refused(call, name, wanted, given)


def test_masks_may_be_floats():
    flags = np.array([[1, 1, 1], [1, 0, 1], [0, 0, 1]], bool)
    x = np.arange(9, dtype=np.float32).reshape(3, 3)

    @jax.jit
    def results(mask):
        k, scales = x[..., None], {"task": ReturnScale.init(3)}
        window = jax.tree.map(jnp.asarray, Transition(x, k, x, x, ones(3, 3)))
        ends = {"terminated": mask, "truncated": mask.T}
        return (
            ac.n_step_transition(window, mask, discount=0.5),
            ac.gae(x, x, -x, **ends, **RATES),
            ac.stream_rewards(STREAMS, {"task": x}, scales, first=mask, discount=0.5),
            ac.stream_advantages(STREAMS, k, k, -k, k[0], **ends, **RATES),
        )

    chex.assert_trees_all_close(results(np.float32(flags)), results(flags))
