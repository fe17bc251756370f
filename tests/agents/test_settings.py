"""Which settings an agent has, what their defaults are, and that a run refuses one set in vain."""

import dataclasses
import subprocess
import sys

import jax
import pytest
from gymnasium import spaces
from probes import Climber, Dial, Reach, Steering, box

import jaxrl_hier
from jaxrl_hier import UsageError, agents
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.run._config.effects import ineffective
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._config.schema import agent_parts, check, preset_under
from jaxrl_hier.run._engine.build import make_agent
from jaxrl_hier.run._sweeps.suitability import _first_problem

IMAGE = spaces.Box(0, 255, (16, 16, 3), "uint8")
GOALS = spaces.Dict(observation=box(3), achieved_goal=box(2), desired_goal=box(2))
SEEN_GOALS = spaces.Dict(GOALS.spaces | {"observation": IMAGE})


def refused(preset, settings, observations=GOALS, actions=box(2, 1)):  # noqa: B008
    asked = merge({"agent": settings})
    config = check(preset_under(preset, asked))
    agent = make_agent(config, EnvSpec(observations, actions))
    return {name.removeprefix("agent.") for name in ineffective(preset, asked, config, agent)}


def test_a_class_s_defaults_are_those_of_its_first_preset():
    first = {preset.settings["agent.id"]: name for name, preset in reversed(PRESETS.items())}
    first["jaxrl_hier.agents:PlaNet"] = "planet-search"  # The actor is an option.
    assert len(first) == 10
    for name in first.values():
        cls, config = agent_parts(check(preset_under(name, {})).agent)
        assert config == cls.Config(), name


@pytest.mark.parametrize(
    ("preset", "name"),
    [
        ("td3", "target_entropy"),
        ("sac", "target_noise"),
        ("value-plan", "ddpg"),
        ("hiro-explore", "relabel"),
        ("hiro-explore", "high.actor_lr"),
    ],
)
def test_an_agent_has_only_its_own_settings(preset, name):
    with pytest.raises(UsageError, match=f"There is no setting agent.{name}"):
        check(preset_under(preset, {f"agent.{name}": 0.1}))


@pytest.mark.parametrize(
    ("preset", "in_vain", "others"),
    [
        ("td3", {"hindsight_goals": "final", "embedding": 8, "data_fraction": 0.1}, {"tau": 0.1}),
        ("td3", {"target_noise": 0.1}, {"algorithm": "sac"}),
        ("td3", {"delay": 3, "critic_reduction": "mean"}, {"ddpg": True}),
        ("sac", {"noise_decay": 0.5, "curiosity_steps": 9, "convolutions": False}, {}),
        ("sac", {"curiosity.ridge": 1}, {"curiosity.lr": 0.1, "curiosity.noveld_scale": 0.5}),
        ("sac", {}, {"curiosity.weight": 0, "curiosity.lr": 0.1}),
        (
            "sac-her",
            {"motion_episodes": 5},
            {"hindsight": 0, "motion_boost": 0, "motion_rebate": 0.5},
        ),
        ("uvf", {"temperature": 1, "train_share": 0.5, "normalize_rewards": False}, {}),
        ("hiro", {"representation.lr": 0.1, "low.temperature": 1}, {"normalize_rewards": False}),
        ("hiro", {"high.target_noise": 1}, {"high.algorithm": "sac", "high.temperature": 1}),
        ("hiro-repr", {}, {"goal_space": [0, 1]}),
        ("hiro-plan", {"planner.warm_start": True}, {"high.algorithm": "sac"}),
        ("hiro-explore", {"cell_steps": 3}, {"cell_size": 1}),
        ("value-plan", {"planner.elites": 4}, {"planner.iterations": 0}),
        ("ppo", {"sequence_length": 8, "episodic_bonus": True}, {"squash": True}),
        ("planet", {"epsilon": 0.5, "heads.image.scale": 2, "model.width": 1}, {"noise": 0.5}),
    ],
)
def test_just_the_settings_that_have_no_effect_are_refused(preset, in_vain, others):
    assert refused(preset, in_vain | others) == set(in_vain)


def test_the_task_decides_which_settings_have_an_effect():
    assert not refused("td3", {"embedding": 8, "random_shift": 1}, SEEN_GOALS)
    both = {"epsilon": 0.5, "noise": 0.5}
    assert refused("planet", both, actions=spaces.Discrete(3)) == {"noise"}


def test_a_refusal_names_the_cause_and_leaves_no_folder(tmp_path):
    settings, cause = (
        {"agent.hindsight_goals": "final"},
        "agent.hindsight_goals has no effect without",
    )
    with pytest.raises(UsageError, match=f"{cause} hindsight"):
        jaxrl_hier.train("td3", tmp_path / "run", env=Reach, settings=settings)
    assert not (tmp_path / "run").exists()
    for start in (jaxrl_hier.Training, jaxrl_hier.check_agent):
        with pytest.raises(UsageError, match=cause):
            start("td3", env=Reach, settings=settings)


class Picky(Climber):
    def unused_settings(self):
        return {"diverge_at": "luck"}


def test_a_run_s_own_settings_are_not_refused_but_a_change_is(tmp_path, no_pictures):
    settings = {"agent.diverge_at": 500, "eval.episodes": 0}
    old = jaxrl_hier.train(Climber, tmp_path / "old", env=Dial, steps=5, settings=settings)
    given = {"config": old / "config.yaml", "settings": {"agent.id": Picky}}
    with jaxrl_hier.Training(Picky, **given) as training:
        assert training.config.agent["diverge_at"] == 500
        training.configure({"agent.rate": 0.1})
        with pytest.raises(UsageError, match="diverge_at has no effect without luck"):
            training.configure({"agent.diverge_at": 400})
    given["settings"]["agent.diverge_at"] = 400
    with pytest.raises(UsageError, match="without luck"):
        jaxrl_hier.Training(Picky, **given)


def test_in_a_sweep_one_arm_must_use_a_setting():
    def arm(env, epsilon=0.5):
        return "arm", "planet", merge({"env": env, "agent.epsilon": epsilon})

    assert _first_problem([arm(Dial), arm(Steering)], is_new=True) is None
    assert "epsilon has no effect" in _first_problem([arm(Dial, 0.2), arm(Dial)], is_new=True)
    assert _first_problem([arm(Dial)], is_new=False) is None


@pytest.mark.parametrize(
    "name", ["TD3", "SAC", "UVF", "ValuePlan", "HIRO", "HIROPlan", "HIROExplore", "PPO"]
)
def test_an_image_is_convolved_by_default(name):
    cls = getattr(agents, name)
    agent = cls(EnvSpec(SEEN_GOALS, box(2, 1)), cls.Config())
    policy = jax.eval_shape(lambda key: agent.policy(agent.init(key)), jax.random.key(0))
    kernels = [x.shape for name, x in named_leaves(policy) if name.endswith("Conv_0.kernel")]
    assert kernels and all(shape[:3] == (4, 4, 3) for shape in kernels)


def test_the_plans_of_a_hierarchy_follow_its_critics_discount():
    high = dataclasses.replace(agents.HIROPlanConfig.high, discount=0.5)
    agent = agents.HIROPlan(EnvSpec(GOALS, box(2, 1)), agents.HIROPlanConfig(high=high))
    assert agent.planner.discount == 0.5


@pytest.mark.thorough
def test_the_agents_do_not_import_matplotlib():
    code = "import sys, jaxrl_hier.agents; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
