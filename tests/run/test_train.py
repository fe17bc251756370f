import json
import shutil
import struct

import chex
import jax
import numpy as np
import orbax.checkpoint as ocp
import probes
import pytest
from PIL import Image
from probes import Climber, Dial, HostDial, rows_of
from tensorboardX.proto.event_pb2 import Event

from jaxrl_hier import UsageError, evaluate, load_policy, load_run, train

pytestmark = pytest.mark.usefixtures("quick_runs")
OFTEN = {"log_every": 50, "eval.every": 100, "env.time_limit": 7}


def last_state(run):
    newest = max((run / "checkpoints").iterdir(), key=lambda path: int(path.name))
    return ocp.PyTreeCheckpointer().restore(newest / "state")


def pixels(file):
    with Image.open(file) as image:
        return np.array(image.convert("RGB"))


def event_steps(run):
    (file,) = run.glob("events.out.tfevents.*")
    data, steps = file.read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        steps.append(Event.FromString(data[12 : 12 + size]).step)
        data = data[16 + size :]
    return steps[1:]


@pytest.mark.parametrize("env", [Dial, HostDial])
def test_an_outside_agent_on_an_unregistered_class_trains_resumes_and_is_scored(tmp_path, env):
    settings = OFTEN | {"env.kwargs.best": -0.7, "env.num_envs": 2}
    train(Climber, tmp_path, env=env, steps=100, settings=settings)
    train(Climber, tmp_path, steps=400)

    rows = rows_of(tmp_path)
    assert [row["step"] for row in rows] == event_steps(tmp_path) == list(range(50, 401, 50))
    assert [row["step"] for row in rows if "eval/return_mean" in row] == [100, 200, 300, 400]
    assert all(row["train/length"] == 7 and "my/loss" in row for row in rows)
    assert last_state(tmp_path)["train.learner.rewards.count"] == 400

    shutil.rmtree(tmp_path / "checkpoints/400/state")  # a policy loads without the rest
    action = load_policy(tmp_path)(env.observation_space.sample())
    assert action == pytest.approx([-0.7], abs=0.1)
    expected = {"step": 400, "episodes": 3, "return_mean": -7 * (action[0] + 0.7) ** 2}
    assert evaluate(tmp_path, episodes=3) == pytest.approx(expected | {"return_std": 0}, abs=1e-6)


LEVEL = {"hidden": [8], "batch_size": 8, "capacity": 1000}
HIRO = {"agent.low": LEVEL, "agent.high": LEVEL, "agent.warmup_steps": 200, "agent.period": 7}
HIRO |= {"env.time_limit": 33, "log_every": 100, "eval.every": 400, "video": False}
HIRO |= {"agent.subgoal_center": 1.5}  # so that an untrained subgoal is in sight


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train("hiro-point-maze", tmp_path_factory.mktemp("whole"), steps=800, settings=HIRO)


@pytest.mark.thorough
def test_a_resumed_hiro_run_equals_an_uninterrupted_one_bit_for_bit(whole, tmp_path):
    train("hiro-point-maze", tmp_path, steps=400, settings=HIRO)
    split = train("hiro-point-maze", tmp_path, steps=800)
    chex.assert_trees_all_equal(last_state(split), last_state(whole))
    assert rows_of(split) == rows_of(whole)
    assert {"low/subgoal_distance", "high/relabelled"} < set(rows_of(whole)[-1])


@pytest.mark.thorough
def test_a_maze_is_scored_by_target_drawn_and_filmed(whole, pictures):
    assert list(evaluate(whole)["success_by_target"]) == ["(8,0)", "(8,8)", "(0,8)"]
    train("hiro-point-maze", whole, settings={"video": True})
    assert (pixels(whole / "video.gif") == [255, 127, 14]).all(-1).any()  # a subgoal
    assert all(pixels(whole / name).std() > 0 for name in ("curve.png", "paths.png"))


@pytest.mark.thorough
def test_a_frozen_low_level_acts_from_the_first_step_under_a_new_high_level(whole, tmp_path):
    settings = HIRO | {"init_from.parts": ["low"], "init_from.freeze": ["low"]}
    settings |= {"agent.low.noise": 0, "eval.episodes": 0}
    run = train("hiro-point-maze", tmp_path, seed=1, steps=400, settings=settings, init_from=whole)

    old, new = load_run(whole), load_run(run)
    for field in ("actor", "critics", "target_critics"):
        chex.assert_trees_all_equal(*(getattr(x.state.low.actor_critic, field) for x in (old, new)))
    chex.assert_trees_all_equal(*(x.agent.low.subgoal_bounds(x.state) for x in (old, new)))
    assert old.state.stats.goal.count != new.state.stats.goal.count
    replay = new.agent.replay_arrays(new.state)
    expected = old.agent.low.action(old.state, replay["obs"], replay["subgoal"])
    np.testing.assert_allclose(replay["action"], expected, atol=1e-5)
    assert len(expected) == 400 - new.config.env.num_envs
    assert "high/critic_loss" in rows_of(run)[-1] and "low/critic_loss" not in rows_of(run)[-1]


@pytest.mark.slow
def test_a_resumed_ant_run_is_exact_too(tmp_path, pictures):
    settings = {"env.num_envs": 3, "log_every": 45, "eval.episodes": 0, "env.time_limit": 20}
    ant = {"env": "jaxrl_hier/AntPush-v0", "settings": settings}
    whole = train(probes.Twitcher, tmp_path / "whole", steps=90, **ant)
    train(probes.Twitcher, tmp_path / "split", steps=45, **ant)
    split = train(probes.Twitcher, tmp_path / "split", steps=90)
    chex.assert_trees_all_equal(last_state(split), last_state(whole))
    assert last_state(whole)["collector.env.env.time"].tolist() == [10] * 3
    assert pixels(whole / "goal_space.png").std() > 0


def test_a_stored_config_repeats_the_run_and_another_seed_does_not(tmp_path):
    first = train(Climber, tmp_path / "a", env=Dial, steps=100, seed=3, settings=OFTEN)
    again = train(Climber, tmp_path / "b", config=first / "config.yaml")
    other = train(Climber, tmp_path / "c", config=first / "config.yaml", seed=4)
    assert rows_of(first) == rows_of(again) != rows_of(other)
    record = json.loads((first / "run.json").read_text())
    assert (record["format_version"], record["versions"]["jax"]) == (3, jax.__version__)


def test_a_changed_setting_is_refused_with_the_difference(tmp_path):
    train(Climber, tmp_path, env=Dial, steps=50)
    before = (tmp_path / "config.yaml").read_bytes()
    with pytest.raises(UsageError, match=r"agent\.rate: stored 0\.5, given 0\.1"):
        train(Climber, tmp_path, steps=90, settings={"agent.rate": 0.1})
    with pytest.raises(UsageError, match="steps: stored 50, given 20"):
        train(Climber, tmp_path, steps=20)
    with pytest.raises(UsageError, match="preset: stored"):
        train("td3", tmp_path)
    assert (tmp_path / "config.yaml").read_bytes() == before


def test_an_edit_to_the_user_s_file_gives_a_warning(tmp_path):
    file = shutil.copy(probes.__file__, tmp_path / "my tasks.py")
    run = train(Climber, tmp_path / "run", env=f"{file}:Dial", steps=50)
    file.write_text(file.read_text() + "# edited\n")
    with pytest.warns(UserWarning, match="has changed"):
        load_policy(run)


def test_a_script_that_trains_as_it_is_imported_is_told_of_the_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import jaxrl_hier\njaxrl_hier.train('td3', {str(tmp_path / 'a')!r})")
    with pytest.raises(UsageError, match="__main__"):
        train("td3", tmp_path / "b", env=f"{script}:make")


def test_an_agent_may_keep_whole_steps(tmp_path):
    run = train(probes.Recorder, tmp_path, env=Dial, steps=10)
    assert np.isnan(last_state(run)["train.learner.items.info.success"][:10]).all()


def test_a_loaded_policy_explores_only_if_asked(tmp_path):
    train(Climber, tmp_path, env=Dial, steps=50)
    greedy, noisy = load_policy(tmp_path), load_policy(tmp_path, greedy=False)
    assert np.std([greedy([0.0]) for _ in range(4)]) == 0
    assert np.std([noisy([0.0]) for _ in range(300)]) == pytest.approx(0.3, rel=0.15)
    with pytest.raises(UsageError, match="its space's shape"):
        greedy([0.0, 1.0])
