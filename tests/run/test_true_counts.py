"""An action is held only where that is asked for, and only steps that were taken are counted."""

import chex
import jax
import pytest
from harness import build
from probes import Climber, Counter, HostCounter, rows_of

import jaxrl_hier
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.envs import Outcome
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._config.schema import EnvConfig, preset_under

pytestmark = pytest.mark.usefixtures("quick_runs")


def repeat_of(preset, env, **own):
    settings = preset_under(preset, merge({"env": env}, {"env": own}))["env"]
    return EnvConfig(id=env, action_repeat=settings.get("action_repeat", 1)).action_repeat


@pytest.mark.parametrize("preset", PRESETS)
def test_no_preset_holds_an_action_in_a_simulator_that_it_does_not_know(preset):
    for env in ("mine.py:Arm", "dm_control/mine.py:Arm", "CartPole-v1", "mine:Pendulum-v1"):
        assert repeat_of(preset, env) == 1
    assert repeat_of(preset, "mine.py:Arm", action_repeat=3) == 3


def test_held_steps_are_not_read_from_a_task_that_holds_none():
    assert EnvConfig(id="a", goal_info=("crashed", "held_steps")).goal_info == ("crashed",)


def test_known_simulators_keep_their_repeat():
    envs = "dm_control/cheetah-run-v0", "dm_control/hopper-stand-v0", "Pendulum-v1"
    assert [repeat_of("sac", env) for env in envs] == [2, 2, 2]
    assert [repeat_of("planet", env) for env in envs] == [4, 2, 2]
    assert [repeat_of("td3", env) for env in envs] == [1, 1, 1]


@pytest.mark.parametrize(
    ("env", "workers"),
    [(Counter, 0), (HostCounter, 0), pytest.param(HostCounter, 1, marks=pytest.mark.thorough)],
)
def test_a_repeat_that_an_episode_s_end_cuts_short_counts_its_own_steps(env, workers):
    """Two decisions make an episode of 3 steps, and two rollouts of 5 make five episodes."""
    own = {"kwargs.ends_at": 3, "action_repeat": 2, "num_envs": 2, "workers": workers}
    with jaxrl_hier.Training(Climber, env=env, settings={"env": own}) as training:
        assert training.agent.schedule.rollout_steps == 5
        row = training.advance(2 * 15)
    assert (row["step"], row["train/length"], row["train/return"]) == (30, 3, 3)


class Uneven(Counter):
    """Each step ends the episode by chance, and pays 1."""

    def step(self, count, action, key):
        return count + 1, Outcome(count + 1, 1.0, jax.random.bernoulli(key, 0.4))


UNEVEN = {"env.action_repeat": 4, "log_every": 50, "eval.every": 100, "eval.episodes": 1}


def test_the_step_is_the_sum_of_all_that_was_paid():
    _, loop = build(f"{Climber.__module__}:Climber", Uneven, UNEVEN)
    train = loop.advance(loop.init(jax.random.PRNGKey(0)), 6, update=False).train
    paid = train.learner.rewards.mean * train.learner.rewards.count
    assert loop.steps(train)[1] == pytest.approx(float(paid)) and paid < 6 * loop.cycle_steps


def test_seeds_whose_steps_differ_log_and_end_as_each_would_alone_or_resumed(tmp_path):
    def train(name, steps, **keywords):
        return jaxrl_hier.train(
            Climber, tmp_path / name, env=Uneven, steps=steps, settings=UNEVEN, **keywords
        )

    together, ends = train("all", 200, seeds=[0, 1, 2]), set()
    train("alone-1", 100, seed=1)
    for seed in range(3):
        alone, own = train(f"alone-{seed}", 200, seed=seed), together / f"seed-{seed}"
        chex.assert_trees_all_close(rows_of(own), rows_of(alone), rtol=1e-5)
        steps = [row["step"] for row in rows_of(own)]
        assert [step // 50 for step in steps] == [1, 2, 3, 4]
        assert jaxrl_hier.load_run(own).step == steps[-1]
        ends.add(steps[-1])
    assert len(ends) > 1
