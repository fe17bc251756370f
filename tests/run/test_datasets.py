"""Minari datasets, in and out."""

import shutil
import subprocess
import sys
import warnings

import gymnasium
import jax
import minari
import numpy as np
import pytest
from dataset_probes import store as store
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from probes import Counter, Dial, HostCounter, HostDial, box, contents, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.run._cli import main

pytestmark = pytest.mark.usefixtures("no_pictures")
LEVEL = {"hidden": [4], "batch_size": 8, "capacity": 50, "updates_per_step": 0.2}
PACE = {"warmup_steps": 10, "update_every": 10}
PLANET = {"capacity": 60, "batch_size": 4, "chunk_length": 3, "updates_per_step": 0.1}
PLANET |= {"planner": {"horizon": 2, "candidates": 8, "elites": 4, "iterations": 1}}
SMALL = {
    "td3": LEVEL | PACE,
    "sac": LEVEL | PACE | {"critic_hidden": [4]},
    "uvf": LEVEL | PACE | {"reward": "task"},
    "hiro": PACE | {"low": LEVEL, "high": LEVEL, "period": 2},
    "planet": PLANET | PACE,
    "ppo": {"rollout_steps": 4, "epochs": 1},
}


def settings_of(preset, **more):
    return {"agent": SMALL[preset], "env.num_envs": 2, "eval.episodes": 0} | more


def create(name="demo-v0", observation_space=None, action_space=None, **changes):
    """Write three episodes of `Counter`'s spaces with Minari itself. They count from 100."""
    episode = {
        "observations": 100.0 + np.arange(5)[:, None],
        "actions": np.full((4, 1), 0.5),
        "rewards": [7] * 4,
        "terminations": [False] * 3 + [True],
        "truncations": [False] * 4,
    }
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(**episode | changes) for _ in range(3)],
            observation_space=observation_space or box(1, dtype=np.float64),
            action_space=action_space or box(1, 1),
        )
    return name


@pytest.mark.thorough
def test_a_process_that_has_not_used_minari_reads_a_dataset():
    read = "from jaxrl_hier.run._datasets.recorded import Recorded as R; d = R('demo-v0'); "
    read += "print(sum(sum(x.rewards) for x in d.episodes(*d.spaces.values())))"
    create()
    assert float(subprocess.check_output([sys.executable, "-c", read])) == 3 * 4 * 7


@pytest.mark.parametrize(
    ("preset", "ending"),
    [
        ("sac", "kwargs.ends_at"),
        ("hiro", "time_limit"),
        ("planet", "kwargs.ends_at"),
        ("uvf", "time_limit"),
    ],
)
@pytest.mark.thorough
def test_a_replay_comes_out_as_its_episodes(preset, ending, tmp_path):
    """The ring has wrapped, and the two environments' steps lie in turns."""
    settings = settings_of(preset, **{f"env.{ending}": 7, "env.action_repeat": 1})
    settings["agent.warmup_steps"] = 1000
    run = jaxrl_hier.train(preset, tmp_path / "run", env=HostCounter, steps=80, settings=settings)
    result = jaxrl_hier.export(run, "counting/replay-v0")
    episodes = list(minari.load_dataset("counting/replay-v0").iterate_episodes())
    counts = [(x.observations[0, 0], x.observations[-1, 0]) for x in episodes]
    # Of each environment's 40 steps, 25 fit, or 30 of PlaNet's rows. HIRO holds its latest back.
    oldest, newest = int(preset not in ("hiro", "planet")), 4 if preset == "hiro" else 5
    assert counts == [(oldest, 7), (0, 7), (0, 7), (0, newest)] * 2
    assert result["episodes"] == 8 and result["steps"] == sum(b - a for a, b in counts)
    for x in episodes:
        assert x.observations.dtype == np.float64 and (np.diff(x.observations[:, 0]) == 1).all()
        assert x.rewards.tolist() == [1] * len(x) and (np.abs(x.actions) <= 1).all()
        ended = ending != "time_limit" and x.observations[-1, 0] == 7
        assert x.terminations.tolist() == [False] * (len(x) - 1) + [ended]
        assert x.truncations.tolist() == [False] * (len(x) - 1) + [not ended]


def test_fresh_episodes_are_the_policy_s_and_can_be_learned_from(tmp_path, capsys):
    settings = settings_of("td3", **{"env.time_limit": 3})
    run = jaxrl_hier.train("td3", tmp_path / "run", env=HostDial, steps=20, settings=settings)
    assert main(["export", str(run), "--dataset", "dial-v0", "--episodes", "4"]) == 0
    assert "Wrote 4 episodes with 12 steps" in capsys.readouterr().out
    dataset, policy = minari.load_dataset("dial-v0"), jaxrl_hier.load_policy(run)
    assert dataset.observation_space == HostDial.observation_space
    for x in dataset.iterate_episodes():
        obs = jax.tree.map(lambda part: part[1], x.observations)
        np.testing.assert_allclose(x.actions[1], policy(obs), atol=1e-6)
        np.testing.assert_allclose(x.rewards, -((x.actions[:, 0] - 0.5) ** 2), rtol=1e-5)
    training = jaxrl_hier.Training("td3", env=HostDial, settings=settings, data="dial-v0")
    assert training.state.stats.reward.count == 12 and training.state.stats.steps == 0


def test_an_export_recovers_its_environment_and_never_overwrites(tmp_path, store):
    settings = settings_of("ppo", **{"env.time_limit": 5})
    run = jaxrl_hier.train("ppo", tmp_path / "run", env="CartPole-v1", steps=8, settings=settings)
    with pytest.raises(UsageError, match=r"keeps no replay.*--episodes"):
        jaxrl_hier.export(run, "pole-v0")
    jaxrl_hier.export(run, "pole-v0", episodes=2)
    assert minari.load_dataset("pole-v0").recover_environment().spec.max_episode_steps == 5
    assert list(minari.list_local_datasets()) == ["pole-v0"]
    before = contents(store)
    for name, cause in [("pole-v0", "exists"), ("pole", "NAME-vN"), ("../up-v0", "NAME-vN")]:
        with pytest.raises(UsageError, match=cause):
            jaxrl_hier.export(run, name, episodes=1)
    assert contents(store) == before


@pytest.mark.parametrize("preset", ["sac", "uvf", "planet"])
@pytest.mark.thorough
def test_a_set_fraction_of_each_batch_comes_from_the_data(preset):
    """`sac` and `planet` would repeat their actions, and follow the dataset in not doing so."""
    settings = settings_of(preset, **{"agent.data_fraction": 0.25, "agent.normalize": False})
    training = jaxrl_hier.Training(preset, env=Counter, settings=settings, data=create())
    training.advance(20)
    assert training.config.env.action_repeat == 1
    arguments = training.state, jax.random.key(0), 40, *training._loop.data
    batch = jax.jit(training.agent.sample, static_argnums=2)(*arguments)
    counts = batch.rows.obs[0, :, 0] if preset == "planet" else batch[0].obs.state[:, 0]
    assert (counts.reshape(5, 8) >= 100).sum(1).tolist() == [2] * 5


@pytest.mark.thorough
def test_the_data_alone_teaches_seeds_that_train_together(tmp_path):
    """In the dataset the best action is -0.6, while the environment's is 0.5."""
    actions, rng = np.linspace(-1, 1, 99)[:, None], np.random.default_rng(0)
    rewards, ends = -((actions[:, 0] + 0.6) ** 2), np.ones(99, bool)
    episode = {"observations": rng.normal(size=(100, 1)), "actions": actions, "rewards": rewards}
    data = create(**episode, terminations=ends, truncations=~ends)
    agent = {"data_fraction": 1, "hidden": [32], "batch_size": 64, "critic_lr": 0.01}
    settings = {"agent": agent | {"warmup_steps": 0}, "eval.episodes": 0}
    runs = jaxrl_hier.train(
        "td3", tmp_path / "runs", env=Dial, seeds=[0, 1], steps=1500, settings=settings, data=data
    )
    for seed in (0, 1):
        action = jaxrl_hier.load_policy(runs / f"seed-{seed}")(np.zeros(1))
        assert action.item() == pytest.approx(-0.6, abs=0.15)


@pytest.mark.thorough
def test_a_resume_is_exact_notices_other_data_and_a_run_opens_without_it(tmp_path, store):
    def train(name, steps, **data):
        settings = settings_of("td3", log_every=20)
        return jaxrl_hier.train(
            "td3", tmp_path / name, env=Counter, steps=steps, settings=settings, **data
        )

    whole = train("whole", 60, data=create())
    train("split", 40, data="demo-v0")
    assert rows_of(train("split", 60)) == rows_of(whole)
    stored = jax.tree.leaves(jaxrl_hier.load_run(whole).state)
    assert not any(np.isin(x, [101, 103]).any() for x in stored)

    before = contents(whole)
    shutil.rmtree(store)
    assert jaxrl_hier.load_policy(whole)(np.zeros(1)).shape == (1,)
    with pytest.raises(UsageError, match="no dataset demo-v0"):
        train("whole", 80)
    create(rewards=[7, 7, 7, 8])
    with pytest.raises(UsageError, match="demo-v0 has changed"):
        train("whole", 80)
    assert contents(whole) == before


@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"observation_space": box(2)}, {}, r"dataset: +Box.*\(2,\).*\n.*environment: Box.*\(1,\)"),
        ({"action_space": box(1, 2)}, {}, r"action_space.*\n.*Box\(-2.*\n.*Box\(-1"),
        ({"action_space": spaces.Discrete(2)}, {}, r"Discrete\(2\)"),
        ({"rewards": [1, np.nan, 1, 1]}, {}, "Episode 0 .* NaN .* reward"),
        ({"observations": np.zeros((4, 1))}, {}, r"observations of shape \(4, 1\).*\(5, 1\)"),
        ({}, {"env.action_repeat": 2}, "--env.action_repeat 1"),
        ({}, {"data": "demo-v1"}, "Did you mean demo-v0"),
        ({}, {"agent.id": "jaxrl_hier.agents:HIRO"}, "HIRO cannot learn from a dataset"),
    ],
)
def test_data_that_does_not_fit_is_refused_before_a_folder_is_made(
    changes, settings, cause, tmp_path
):
    settings = {"data": create(**changes)} | settings
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.train("td3", tmp_path / "run", env=Counter, settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_choice_that_the_task_does_not_have_is_refused(tmp_path):
    task = gymnasium.make("CartPole-v1")
    changes = {"observations": np.zeros((5, 4)), "actions": np.array([0, 1, 2, 0])}
    data = create("demo-v0", task.observation_space, task.action_space, **changes)
    with pytest.raises(UsageError, match=r"action must be .* Discrete\(2\).* dataset has 2"):
        jaxrl_hier.train("planet", tmp_path / "run", env="CartPole-v1", data=data)


@pytest.mark.parametrize("file", ["main_data.hdf5", "metadata.json"])
def test_a_cut_file_is_named_with_exit_status_2(file, store, tmp_path, capsys):
    path = (
        store
        / create(
            observation_space=gymnasium.make("Pendulum-v1").observation_space,
            action_space=box(1, 2),
        )
        / "data"
        / file
    )
    path.write_bytes(path.read_bytes()[:200])
    assert main(["train", "td3", "--data", "demo-v0", "--out", str(tmp_path / "run")]) == 2
    assert "demo-v0 cannot be read" in capsys.readouterr().err


def test_a_missing_extra_gives_the_pip_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(UsageError, match="pip install 'minari"):
        jaxrl_hier.export(tmp_path, "any-v0")
