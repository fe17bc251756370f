"""Planning and auditing in the true simulator of a masked task."""

import jax
import numpy as np
import pytest
from harness import build
from masked import Gate, JaxGate, best_reward

import jaxrl_hier
from jaxrl_hier import UsageError

KEY = jax.random.PRNGKey(0)
PLANNER = {"agent.planner": {"horizon": 2, "candidates": 40, "elites": 4, "iterations": 3}}


@pytest.mark.parametrize(
    ("way", "kind", "highest"), [("info", "multi", [2, 4]), ("method", "bits", [1, 1])]
)
def test_a_simulated_plan_takes_the_first_legal_choice_in_place_of_an_illegal_one(
    way, kind, highest
):
    """The highest choices earn 1 each, and an entry that may not take its highest earns 0."""
    spec = build("cem-simulator", JaxGate, {"env.kwargs": {"way": way, "kind": kind}})[1].spec
    plans, state = np.tile(highest, (60, 2, 1)), (np.int32(0), np.int32(0))
    plans[:, 0, 1] = highest[1] if kind == "multi" else 0
    rewards = np.array(jax.jit(spec.roll_out)(KEY, state, plans)[1])
    assert set(rewards[:, 1]) == {1, 2} and (rewards[:, 0] > 0).all()


def test_a_masked_task_on_the_host_is_not_simulated():
    with pytest.raises(UsageError, match=r"has an action mask.* Only a JAX environment"):
        build("cem-simulator", Gate)


@pytest.mark.thorough
def test_the_true_model_plays_a_masked_mixed_task_best_and_a_rival_is_audited(
    tmp_path, no_pictures
):
    brief = {"env": "masked:JaxGate", "steps": 1, "progress": False}
    settings = PLANNER | {"env.kwargs": {"kind": "mixed"}, "eval.episodes": 0}
    true = jaxrl_hier.train("cem-simulator", tmp_path / "true", settings=settings, **brief)
    score = jaxrl_hier.evaluate(true, episodes=40)["return_mean"]
    assert score == pytest.approx(5 * best_reward("mixed"), abs=0.3)

    settings |= {"agent.capacity": 200}
    rival = jaxrl_hier.train("planet", tmp_path / "rival", settings=settings, **brief)
    result = jaxrl_hier.audit(true, rival=rival, decisions=4, probability=1)
    assert result["model"]["regret"] == pytest.approx([0] * 3, abs=1e-5)
    stored = np.load(true / "audit.npz")
    assert stored["candidates"].shape == (4, 3, 40, 2, 4) and stored["returns"][..., 0].min() > -5
