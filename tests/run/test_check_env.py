import json
import math
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from probes import HostCounter, box

import jaxrl_hier
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.run._checks import survey
from jaxrl_hier.run._checks.advice import COSTS, Traits, suitable_presets
from jaxrl_hier.run._cli import main


class Faulty(gymnasium.Env):
    """Pays 2 at the last of its 20 steps, and breaks its contract as asked."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(0, 20, (1,)))
    )

    def __init__(self, fault=""):
        self.fault = fault

    def observe(self):
        noise = {"unseeded": np.random.default_rng().random(), "outside": -1, "nan": np.nan}
        own = noise.get(self.fault, 0)
        return {"observation": [own], "achieved_goal": [self.time], "desired_goal": [20]}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 2 * (self.time == 20), self.time == 20, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal)[0] * (1.0 if self.fault == "misjudges" else 2.0)


def at_speed(monkeypatch, speed):
    """Let a check measure so many steps a second, however busy the machine is."""
    run = survey._run_episodes
    monkeypatch.setattr(survey, "_run_episodes", lambda *x: (run(*x)[0], speed, True))


def test_the_figures_are_those_of_whole_episodes():
    result = jaxrl_hier.check_env(Faulty, episodes=3)
    expected = {"steps": 60, "episodes": 3, "terminated": 3, "truncated": 0, "length_mean": 20}
    expected |= {"reward_max": 2, "reward_mean": 0.1, "reward_unusual": 0.05, "return_mean": 2}
    assert result.items() >= (expected | {"sparse": True, "breaches": [], "success": None}).items()
    assert next(iter(result["presets"])) == "sac-her"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unseeded", "cannot be repeated"),
        ("outside", "['observation'] was -1, outside"),
        ("nan", "['observation'] was NaN"),
        ("misjudges", "compute_reward gave 1 for a step whose reward was 2"),
    ],
)
def test_a_breach_is_named(fault, cause):
    (breach,) = jaxrl_hier.check_env(Faulty, episodes=1, settings={"env.kwargs.fault": fault})[
        "breaches"
    ]
    assert cause in breach


@pytest.mark.parametrize(
    ("words", "preset"),
    [
        ("CartPole-v1", "ppo"),
        ("Pendulum-v1", "sac"),
        ("FrozenLake-v1", "ppo-explore"),
        ("MountainCar-v0", "ppo-curiosity"),
        ("jaxrl_hier/Push-v0", "sac-her"),
        ("jaxrl_hier/PointMaze-v0 --env.kwargs.reward_type sparse", "hiro-explore"),
    ],
)
def test_the_first_preset_is_the_manual_s(capsys, monkeypatch, words, preset):
    at_speed(monkeypatch, 50_000 if preset.startswith("ppo") else 5_000)
    assert main(["check", "--json", "--episodes", "2", "--env", *words.split()]) == 0
    assert next(iter(json.loads(capsys.readouterr().out)["presets"])) == preset


def test_a_slow_simulator_puts_ppo_behind_and_names_workers(monkeypatch):
    at_speed(monkeypatch, 44)
    result = jaxrl_hier.check_env("CartPole-v1", episodes=1)
    names, seconds = list(result["presets"]), list(result["preset_seconds"].values())
    assert names.index("sac") < names.index("ppo") and seconds == sorted(seconds)
    assert result["preset_seconds"]["ppo"] == pytest.approx(20 + 100_000 / 44 + 5)
    text = survey.describe_check(result)
    assert "--env.workers 5" in text and "(about 39 min)" in text and "(about 19 h)" in text

    result = jaxrl_hier.check_env("CartPole-v1", episodes=1, settings={"env.workers": 8})
    assert result["preset_seconds"]["ppo"] == pytest.approx(20 + 100_000 / 44 / 8 + 5)


@pytest.mark.parametrize(("speed", "compiled"), [(5_000, False), (44, True)])
def test_workers_are_not_named_for_a_fast_or_compiled_simulator(speed, compiled):
    traits, spec = Traits(False, False, False, False), EnvSpec(box(3), box(2, 1))
    presets = suitable_presets(traits, spec, {}, speed, compiled=compiled)
    assert not any(x.workers for x in presets.values())


@pytest.mark.parametrize(("actions", "suits"), [(spaces.Discrete(3), True), (box(2, 1), False)])
def test_a_grid_with_one_choice_suits_sac_grid(actions, suits):
    spec = EnvSpec(spaces.MultiBinary((8, 8, 2)), actions)
    assert ("sac-grid" in suitable_presets(Traits(*[False] * 4), spec, {}, 5_000)) == suits


@pytest.mark.parametrize("preset", COSTS)
def test_a_preset_s_cost_is_near_that_of_its_stored_runs(preset):
    _, milliseconds, source = COSTS[preset]
    results = Path(__file__).parents[2] / "experiments" / "results" / f"{source}.jsonl"
    run = json.loads(results.read_text("utf-8").splitlines()[-1])
    repeat = 2 if "dm_control" in str(run.get("train")) else 1
    measured = 1e3 * (run["cpu_seconds"] - 20) / run.get("step", 300_000) * repeat
    assert 0.5 < milliseconds / measured < 2


def test_the_command_prints_sentences_or_names_a_mistake(capsys):
    assert main(["check", "--env", "Pendulum-v1", "--episodes", "2"]) == 0
    assert "2 ended: 0 terminated, 2 at a time limit" in capsys.readouterr().out
    assert main(["check", "--env", "Pendulum-v1", "--agent.lr", "1"]) == 2
    assert "only the settings under env" in capsys.readouterr().err


class Camera(gymnasium.Env):
    """Shows frames, and pays a new number at every step."""

    observation_space, action_space = spaces.Box(0, 255, (84, 84, 3), np.uint8), spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.frame = length, np.ones((84, 84, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.frame, {}

    def step(self, action):
        self.time += 1
        return self.frame, self.time, self.time == self.length, False, {}


@pytest.mark.thorough
def test_a_long_episode_is_played_out_and_its_frames_are_not_kept(monkeypatch):
    monkeypatch.setattr(survey, "_MOST_SECONDS", math.inf)
    monkeypatch.setattr(survey, "suitable_presets", lambda *_, **__: {})
    tracemalloc.start()
    try:
        result = jaxrl_hier.check_env(Camera, episodes=1, settings={"env.kwargs.length": 10_001})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    expected = {"terminated": 1, "cut": 0, "length_mean": 10_001, "return_mean": 10_001 * 5_001}
    expected |= {"reward_min": 1, "reward_mean": 5_001, "reward_unusual": 10_000 / 10_001}
    assert result.items() >= (expected | {"breaches": []}).items()
    assert peak < 10_001 * 84 * 84 * 3 / 4


def test_an_episode_that_outlasts_the_check_is_reported_as_cut(monkeypatch):
    """With no time to spare, one rollout of 50 steps is played."""
    monkeypatch.setattr(survey, "_MOST_SECONDS", 0)
    result = jaxrl_hier.check_env(HostCounter)
    expected = {"steps": 50, "episodes": 0, "truncated": 0, "cut": 1, "return_mean": None}
    assert result.items() >= expected.items() and "cut after 50 steps" in result["breaches"][0]
    result = jaxrl_hier.check_env(Faulty)
    expected = {"steps": 50, "episodes": 2, "cut": 1, "length_mean": 20, "return_mean": 2}
    assert result.items() >= (expected | {"breaches": []}).items()
    assert "1 was cut" in survey.describe_check(result)
