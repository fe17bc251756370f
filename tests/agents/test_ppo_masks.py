"""PPO obeys action masks when it acts and when it learns."""

import numpy as np
import pytest
from masked import Gate, JaxGate, best_reward, legal

import jaxrl_hier

SMALL = {"hidden": [16], "rollout_steps": 20, "epochs": 1, "batch_size": 80, "warmup_steps": 80}


@pytest.mark.parametrize(
    ("env", "way", "kind", "more"),
    [
        (Gate, "info", "discrete", {}),
        (JaxGate, "method", "multi", {"memory": 4, "sequence_length": 10}),
        pytest.param(JaxGate, "observation", "bits", {}, marks=pytest.mark.thorough),
        pytest.param(JaxGate, "info", "mixed", {}, marks=pytest.mark.thorough),
    ],
)
def test_play_is_legal_and_the_first_epoch_sees_the_policy_that_acted(env, way, kind, more):
    agent = SMALL | more | {"kl_weight": 1.0, "policy_init_scale": 1e-6, "lr": 1e-9}
    settings = {"env.kwargs": {"way": way, "kind": kind}, "env.num_envs": 4, "agent": agent}
    with jaxrl_hier.Training("ppo", env=env, settings=settings) as training:
        row = training.advance(320)
        assert row["train/return"] > -20 and training.evaluate(episodes=4)["return_mean"] > -20
    assert row["ppo/kl"] == pytest.approx(0, abs=1e-6) == row["ppo/exact_kl"]
    entropies = [sum(np.log(x.sum()) for x in legal(kind, state)) for state in range(3)]
    if kind != "mixed":
        assert min(entropies) - 1e-3 < row["ppo/entropy"] < max(entropies) + 1e-3


@pytest.mark.thorough
def test_it_learns_the_best_legal_action():
    agent = SMALL | {"epochs": 4, "lr": 0.01, "discount": 0.5}
    settings = {"env.kwargs.kind": "multi", "env.num_envs": 4, "agent": agent}
    with jaxrl_hier.Training("ppo", env=JaxGate, settings=settings) as training:
        training.advance(4000)
        score = training.evaluate(episodes=100)["return_mean"]
    assert score == pytest.approx(5 * best_reward("multi"), abs=0.3)
