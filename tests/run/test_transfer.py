"""`init_from`: starting from another run's parts, and freezing them."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Climber, Dial, Ledge, Reach, named

from jaxrl_hier import UsageError, load_run, train
from jaxrl_hier.core import Part
from jaxrl_hier.run._cli import main

pytestmark = pytest.mark.usefixtures("quick_runs")
QUIET = {"eval.episodes": 0, "env.num_envs": 1}
LEVEL = {"hidden": [4], "batch_size": 4, "capacity": 100, "noise": 0}
PACE = {"warmup_steps": 20, "update_every": 20}
HIRO = QUIET | {"agent": PACE | {"low": LEVEL, "high": LEVEL, "period": 2, "candidates": 2}}
PLANET = PACE | {"capacity": 100, "batch_size": 2, "chunk_length": 3, "updates_per_step": 0.1}
PLANET |= {"planner": {"horizon": 2, "candidates": 4, "elites": 4, "iterations": 1}}


class Layered(Climber):
    """Its action has layers of any widths beside it. Its part `bonus` is always off."""

    parts = {x: Part((x,)) for x in ("climb", "layers", "bonus")}  # noqa: RUF012

    @dataclasses.dataclass(frozen=True)
    class Config(Climber.Config):
        widths: tuple[int, ...] = (4, 4)

    def init(self, key):
        return {"climb": super().init(key), "layers": list(map(jnp.ones, self.config.widths))}

    def policy(self, learner):
        return learner["climb"].action

    def record(self, learner, steps):
        return learner, {}

    def update(self, learner, steps, key):
        return learner, {}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(Layered, tmp_path_factory.mktemp("source"), env=Dial, steps=25, settings=QUIET)


def differ(first, second):
    return not all(jax.tree.leaves(jax.tree.map(np.array_equal, first, second)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"agent.widths": [4, 5]}, r"part layers .*layers.1 is float32\[4\] .*float32\[5\]"),
        ({"agent.widths": [4]}, "part layers .* but absent here"),
        ({"agent.widths": [4, 4, 4]}, "part layers does not fit.* is absent in"),
        ({"init_from.parts": ["clmib"]}, "no part clmib. It has climb, "),
        ({"init_from.parts": ["bonus"]}, "no bonus to load"),
        ({"init_from": {"parts": ["layers"], "freeze": ["climb"]}}, "not loaded"),
        ({"init_from.checkpoint": 7}, "no checkpoint 7"),
    ],
)
def test_a_misfit_is_refused_before_a_folder_is_made(source, tmp_path, settings, cause):
    with pytest.raises(UsageError, match=cause):
        train(Layered, tmp_path / "run", env=Dial, settings=settings, init_from=source)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_replay_moves_to_another_agent_and_a_changed_meaning_warns(tmp_path_factory, tmp_path):
    source = train("hiro", tmp_path_factory.mktemp("hiro"), env=Reach, steps=40, settings=HIRO)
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
    assert main(command) == main([*command, "--steps", "50"]) == 0
    chex.assert_trees_all_equal(load_run("010").state, load_run("new").state)


def test_a_source_from_another_task_is_named_before_its_misfit(source, tmp_path):
    told = pytest.warns(match=r"trained on .*Dial, and this run is on .*Ledge")
    with told, pytest.raises(UsageError, match="does not fit"):
        train(Layered, tmp_path, env=Ledge, settings={"agent.widths": [4]}, init_from=source)
