"""Which runs form one arm, and what it is called."""

import dataclasses
import shutil

import pytest
from fake_runs import fake_arm, fake_run, note, read_csv

import jaxrl_hier
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.run._config.schema import EvalConfig, check, preset_under


def test_loose_runs_fall_into_arms_by_what_differs_and_environments_stay_apart(tmp_path):
    for i, (lr, env) in enumerate([(0.1, "A"), (0.1, "A"), (0.5, "A"), (0.5, "B")]):
        fake_run(tmp_path / f"runs/{i}", i, seed=i, lr=lr, env=env)

    def table(**options):
        rows = jaxrl_hier.report(tmp_path / "runs", tmp_path / "r", **options)
        return [(x["env"], x["arm"], x["iqm"], x["difference"]) for x in rows]

    assert table() == [
        ("A", "td3 lr=0.1", 0.5, None),
        ("A", "td3 lr=0.5", 2, 1.5),
        ("B", "td3", 3, None),
    ]
    assert table(by="agent.lr", baseline="0.5")[0] == ("A", "lr=0.1", 0.5, -1.5)


@pytest.mark.parametrize(
    ("unlike", "names"),
    [
        ({"lr": 0.5}, ["base lr=0.1", "base lr=0.5"]),
        ({"more": {"env.kwargs.pay": 100}}, ["base", "base env.kwargs.pay=100"]),
        ({"more": {"steps": 150}}, ["base steps=200", "base steps=150"]),
        (
            {"more": {"eval.max_steps": 5}},
            [f"base eval.max_steps={x}" for x in (EvalConfig.max_steps, 5)],
        ),
    ],
)
def test_like_named_arms_with_unlike_settings_stay_apart(tmp_path, arms, unlike, names):
    fake_arm(tmp_path / "a/base", "base", [5])
    fake_arm(tmp_path / "b/base", "base", [500], **unlike)
    assert arms() == [(names[0], 1, 5), (names[1], 1, 500)]


def test_two_sweeps_pool_the_seeds_of_one_arm_however_they_were_watched(tmp_path, arms):
    fake_arm(tmp_path / "a/base", "base", [5], lr=1)
    watched = {"video": True, "eval.episodes": 3, "eval.metrics.x": "a:b"}
    fake_run(tmp_path / "b/base/seed-1", 7, seed=1, lr=1.0, more=watched)
    fake_arm(tmp_path / "b/base", "base", [])
    assert arms() == [("base", 2, 6)]


def test_one_seed_with_two_results_is_not_pooled(tmp_path, arms):
    fake_arm(tmp_path / "a/base", "base", [5, 7])
    fake_arm(tmp_path / "b/base", "base", [500, 700])
    with pytest.warns(UserWarning, match="same settings and seed"):
        assert arms() == [("base (a/base)", 2, 6), ("base (b/base)", 2, 600)]


@pytest.mark.parametrize("copied", ["s", "s/new", "s/new/seed-1"])
@pytest.mark.parametrize("place", ["a", "s/backup", "s/new/seed-1 copy"])
def test_a_copy_counts_once(tmp_path, tmp_path_factory, arms, copied, place):
    fake_arm(tmp_path / "s/new", "new", [1, 5], seeds=[0, 1, 2])
    copy = shutil.copytree(tmp_path / copied, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    shutil.move(copy, tmp_path / place)
    with pytest.warns(UserWarning, match="left out"):
        assert arms() == [("new", 2, 3)]
    assert len(read_csv(tmp_path / "r/runs.csv")) == 3


def test_an_early_backup_gives_way_to_the_finished_run(tmp_path, arms):
    fake_run(tmp_path / "backup", 999, reached=100)
    fake_run(tmp_path / "run", 5)
    with pytest.warns(UserWarning, match="backup is left out"):
        assert arms() == [("td3", 1, 5)]


@pytest.mark.filterwarnings("error")
def test_links_change_nothing(tmp_path, arms):
    fake_arm(tmp_path / "s/old", "old", [1, 5])
    fake_arm(tmp_path / "s/new", "new", [8], place=1, lr=0.5)
    for link, target in {
        "latest": "s/new/seed-0",
        "s/old/best": "s/old/seed-1",
        "s/up": "",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    assert arms() == [("old", 2, 3), ("new", 1, 8)]


def test_code_is_known_by_its_contents_and_not_by_its_folder(tmp_path, arms):
    for seed, (folder, digest) in enumerate([("home", "aa"), ("cluster", "aa"), ("home", "bb")]):
        env = f"/{folder}/env.py:Env"
        fake_run(tmp_path / str(seed), seed, seed=seed, env=env, code={env: digest})
    assert arms() == [("td3 env.py:Env@aa", 2, 0.5), ("td3 env.py:Env@bb", 1, 2)]


@pytest.mark.parametrize(
    "preset", ["td3", "uvf", "hiro", "hiro-plan", "ppo", "planet", "cem-simulator"]
)
def test_a_setting_that_is_newer_than_a_run_counts_at_its_default(tmp_path, arms, preset):
    agent = check(preset_under(preset, {})).agent["id"]
    complete = dataclasses.asdict(check(merge({"env": "Toy-v0", "agent": agent, "steps": 200})))
    fake_run(tmp_path / "new", 1, lr=None, more=complete)
    fake_run(tmp_path / "old", 3, seed=1, lr=None, more={"agent": agent})
    assert arms() == [("td3", 2, 2)]


def test_grouping_by_a_setting_keeps_other_differences_apart(tmp_path, arms):
    for seed, (lr, pay) in enumerate([(0.001, 1), (0.5, 1), (0.5, 100)]):
        fake_run(tmp_path / str(seed), pay, seed=seed, lr=lr, more={"agent.pay": pay})
    expected = [("lr=0.001", 1, 1), ("lr=0.5 pay=1", 1, 1), ("lr=0.5 pay=100", 1, 100)]
    assert arms(by="agent.lr", baseline="1e-3") == expected
    with pytest.raises(jaxrl_hier.UsageError, match="several arms"):
        arms(by="agent.lr", baseline="0.5")


def test_a_new_setting_of_an_optional_section_counts_at_its_default(tmp_path, arms):
    old = {"agent": "jaxrl_hier.agents:PPO", "agent.curiosity.weight": 1.0}
    fake_run(tmp_path / "new", 1, lr=None, more=old | {"agent.curiosity.optimizer.weight_decay": 0})
    fake_run(tmp_path / "old", 3, seed=1, lr=None, more=old)
    assert arms() == [("td3", 2, 2)]


def test_a_task_that_differs_unseen_is_named_beside_the_score(tmp_path, arms):
    def notes(**options):
        arms(**options)
        return [row["note"] for row in read_csv(tmp_path / "r/summary.csv")]

    fake_arm(tmp_path / "s/easy", "easy", [1], more={"env.kwargs.size": 1})
    fake_arm(tmp_path / "s/hard", "hard", [2], more={"env.kwargs.size": 9})
    assert notes() == ["", ""]
    fake_run(tmp_path / "t", 3, more={"env.kwargs.size": 7})
    assert notes() == [f"task with env.kwargs.size={size}" for size in (1, 9, 7)]
    assert notes(by="env.kwargs.size") == ["", "", ""]


def test_an_environment_that_was_edited_between_two_arms_is_named(tmp_path, arms):
    for name in "ab":
        fake_arm(tmp_path / "s" / name, name, [1], env="/e.py:Env", code={"/e.py:Env": name * 2})
    arms()
    notes = [row["note"] for row in read_csv(tmp_path / "r/summary.csv")]
    assert notes == ["task with e.py:Env@aa", "task with e.py:Env@bb"]


def test_data_is_known_by_its_contents(tmp_path, arms):
    for seed, (name, digest) in enumerate([("d-v0", "aa"), ("copy-v0", "aa"), ("d-v0", "bb")]):
        fake_run(tmp_path / str(seed), seed, seed=seed, more={"data": name})
        note(tmp_path / str(seed), data=digest)
    assert arms() == [("td3 data=d-v0@aa", 2, 0.5), ("td3 data=d-v0@bb", 1, 2)]


def test_code_in_a_list_or_in_a_renamed_file_is_known_by_its_contents(tmp_path, arms):
    for seed, (file, digest) in enumerate([("/a.py", "aa"), ("/x/b.py", "aa"), ("/a.py", "bb")]):
        more, code = {"agent.losses": [f"{file}:f"]}, {f"{file}:f": digest}
        fake_run(tmp_path / str(seed), seed, seed=seed, more=more, code=code)
    assert [x[1:] for x in arms()] == [(2, 0.5), (1, 2)]


def test_two_versions_of_an_agent_are_not_one_arm_over_several_tasks(tmp_path, arms):
    for env in "AB":
        fake_run(tmp_path / env, 1, env=env, code={"no:One": env})
    assert [x[0] for x in arms()] == ["td3 id=no:One@A", "td3 id=no:One@B"]
    assert not (tmp_path / "r/aggregate.csv").exists()
