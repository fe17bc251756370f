"""`init_from`: starting from another run's parts, and freezing them."""

import functools
import shutil

import chex
import jax
import numpy as np
import pytest
from probes import Climber, Dial, Ledge, Reach, named, rows_of

from jaxrl_hier import UsageError, load_run, train
from jaxrl_hier.run._cli import main

pytestmark = pytest.mark.usefixtures("no_pictures")
QUIET = {"eval.episodes": 0, "env.num_envs": 1}
LEVEL = {"hidden": [4], "batch_size": 4, "capacity": 100, "noise": 0}
PACE = {"warmup_steps": 20, "update_every": 20}
HIRO = QUIET | {"agent": PACE | {"low": LEVEL, "high": LEVEL, "period": 2, "candidates": 2}}
PLANET = PACE | {"capacity": 100, "batch_size": 2, "chunk_length": 3, "updates_per_step": 0.1}
PLANET |= {"planner": {"horizon": 2, "candidates": 4, "elites": 4, "iterations": 1}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    return train("hiro", folder, env=Reach, steps=40, settings=HIRO, progress=False)


def differ(first, second):
    return not all(jax.tree.leaves(jax.tree.map(np.array_equal, first, second)))


@pytest.mark.thorough
def test_a_frozen_low_level_acts_from_the_first_step_under_a_new_high_level(source, tmp_path):
    own = shutil.copytree(source, tmp_path / "source")
    settings = HIRO | {"init_from.parts": ["low"], "init_from.freeze": ["low"]}
    run = train(
        "hiro", tmp_path / "run", env=Reach, seed=1, steps=40, settings=settings, init_from=own
    )
    shutil.rmtree(own)
    train("hiro", run, steps=60)  # A resume needs no source.

    old, new = load_run(source), load_run(run)
    for field in ("actor", "critics", "target_critics"):
        chex.assert_trees_all_equal(getattr(old.state.low, field), getattr(new.state.low, field))
    chex.assert_trees_all_equal(*(x.agent.low.subgoal_bounds(x.state) for x in (old, new)))
    assert differ(old.state.stats.goal, new.state.stats.goal)
    replay = new.agent.replay_arrays(new.state)
    expected = old.agent.low.action(old.state, replay["obs"], replay["subgoal"])
    np.testing.assert_allclose(replay["action"], expected, atol=1e-5)
    assert len(expected) == 59
    assert "high/critic_loss" in rows_of(run)[-1] and "low/critic_loss" not in rows_of(run)[-1]


@pytest.mark.parametrize(
    ("preset", "env", "settings", "cause"),
    [
        (
            "hiro",
            Reach,
            {"agent.low.hidden": [5]},
            r"part low .*bias is float32\[4\] .*float32\[5\]",
        ),
        ("hiro", Reach, {"agent.low.hidden": [4, 4]}, "part low does not fit"),
        ("hiro", Ledge, {}, "part low does not fit"),
        ("hiro", Reach, {"agent.high.ddpg": True}, "part high .* but absent here"),
        ("hiro-plan", Reach, {}, "part high does not fit.* is absent in"),
        ("hiro", Reach, {"init_from.parts": ["lwo"]}, "no part lwo. It has low, "),
        ("hiro", Reach, {"init_from.parts": ["curiosity"]}, "no curiosity to load"),
        ("hiro", Reach, {"init_from": {"parts": ["low"], "freeze": ["high"]}}, "not loaded"),
        ("hiro", Reach, {"init_from.checkpoint": 7}, "7"),
    ],
)
def test_a_misfit_is_refused_before_a_folder_is_made(
    source, tmp_path, preset, env, settings, cause
):
    with pytest.raises(UsageError, match=cause):
        train(preset, tmp_path / "run", env=env, settings=HIRO | settings, init_from=source)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_replay_moves_to_another_agent_and_a_changed_meaning_warns(source, tmp_path):
    settings = HIRO | {"init_from.parts": ["low", "replay"], "agent.subgoal_range": 3}
    with pytest.warns(UserWarning, match="low was trained with agent.subgoal_range None"):
        train("hiro-plan", tmp_path, env=Reach, steps=20, settings=settings, init_from=source)
    old, new = (x.agent.replay_arrays(x.state) for x in map(load_run, (source, tmp_path)))
    np.testing.assert_array_equal(new["action"][:39], old["action"])
    assert len(new["action"]) == 39 + 19


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "agent", "frozen", "kept", "trained"),
    [
        ("td3", LEVEL | PACE, "actor", "actor_critic.actor", "actor_critic.critics"),
        ("planet", PLANET, "encoder", "params.encoders", "params.dynamics"),
        ("ppo-curiosity", {"rollout_steps": 20, "warmup_steps": 0}, "curiosity", "bonus", "ppo"),
    ],
)
def test_one_part_is_frozen_while_the_others_train_on(
    tmp_path, preset, agent, frozen, kept, trained
):
    settings = QUIET | {"agent": agent, "env.action_repeat": 1, "steps": 40}
    first = train(preset, tmp_path / "first", env=Reach, settings=settings)
    settings |= {"init_from.freeze": [frozen]}
    second = train(preset, tmp_path / "second", env=Reach, settings=settings, init_from=first)

    def field(run, name):
        value = functools.reduce(getattr, name.split("."), load_run(run).state)
        return value.curiosity.params if name == "bonus" else value

    assert not differ(field(first, kept), field(second, kept))
    assert differ(field(first, trained), field(second, trained))


def test_a_user_s_agent_is_one_part_and_the_command_takes_the_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(Climber, "010", env=Dial, steps=50, settings=QUIET)
    command = ["train", named("Climber"), "--env", named("Dial"), "--out", "new", "--steps", "25"]
    command += ["--init-from", "010", "--init-from.freeze", "[learner]", "--eval.episodes", "0"]
    assert main(command) == main(command) == 0
    chex.assert_trees_all_equal(load_run("010").state, load_run("new").state)


def test_a_source_from_another_task_is_named_before_its_misfit(source, tmp_path):
    told = pytest.warns(match=r"trained on .*Reach, and this run is on .*Dial")
    with told, pytest.raises(UsageError, match="does not fit"):
        train("hiro", tmp_path, env=Dial, steps=40, settings=HIRO, init_from=source)
