"""The manual's list of metrics and its choice of presets agree with the code."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from harness import build
from probes import Reach, box

from jaxrl_hier.core import EnvSpec, GoalFunctions
from jaxrl_hier.run._checks.advice import Traits, suitable_presets

DOCS = Path(__file__).parents[1] / "docs"
OBJECTIVES = ["global_prior", "overshooting", "latent_prior", "cpc", "inverse", "ranking"]
PLACEHOLDERS = {
    "PREFIX": "ppo|model|curiosity|representation|keypoints",
    "LEARNER": "sac|td3|uvf|low|high|curious|prior",
    "HEAD": "vector|reward|continues|value",
    "OBJECTIVE": "|".join(["divergence", *OBJECTIVES]),
    "IMAGE": "image",
    "N": r"\d",
}
PLANET = {f"objectives.{name}.scale": 1.0 for name in OBJECTIVES} | {"prior.actor_lr": 1e-3}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("preset", "env", "settings"),
    [
        ("ppo-curiosity", Reach, {"curiosity.features": "inverse"}),
        ("hiro-explore", Reach, {}),
        ("sac-her", "jaxrl_hier/Push-v0", {"curiosity.bonus": "rnd"}),
        slow("uvf", Reach, {}),
        slow("hiro-repr", Reach, {}),
        slow("hiro-plan", Reach, {}),
        slow("value-plan-pixels", "jaxrl_hier/PixelPendulum-v0", {}),
        slow("planet", Reach, PLANET),
    ],
)
def test_every_metric_is_listed(preset, env, settings):
    listed = re.findall(r"`(\w+/[\w/]+)`", (DOCS / "metrics.md").read_text("utf-8"))
    pattern = re.sub("[A-Z]+", lambda x: f"({PLACEHOLDERS.get(x[0], '[^/]+')})", "|".join(listed))
    logged = build(preset, env, {"agent": settings})[1].shapes().metrics.totals
    assert [name for name in logged if not re.fullmatch(pattern, name)] == []


def test_each_row_of_the_choice_is_the_first_advice_for_some_task():
    rewards = GoalFunctions(lambda achieved, desired, info: -abs(achieved - desired).sum())
    goals = EnvSpec(Reach.observation_space, Reach.action_space, goal_functions=rewards)
    vectors = EnvSpec(box(3), box(2, 1))
    codes, images = spaces.Discrete(5), spaces.Box(0, 255, (32, 32, 3), np.uint8)
    dense = Traits(is_sparse=False, is_goal_task=False, is_long=False, travels=False)
    sparse = dense._replace(is_sparse=True)
    tasks = [
        (sparse._replace(is_goal_task=True, is_long=True, travels=True), goals),
        (sparse._replace(is_goal_task=True), goals),
        (dense, dataclasses.replace(vectors, observation_space=images)),
        (sparse, EnvSpec(codes, spaces.Discrete(2))),
        (sparse, vectors),
        (dense, vectors),
    ]

    def first(task, speed):
        return next(iter(suitable_presets(*task, {}, speed)))

    page = (DOCS / "choosing.md").read_text("utf-8")
    rows = re.findall(r"^\|.*\| `([\w-]+)` \| `([\w-]+)` \|$", page, re.M)
    assert rows == [(first(task, 50_000), first(task, 50)) for task in tasks]
    assert first((dense, vectors), 5_000) == "sac"
