import csv
import dataclasses
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import scipy.stats
from PIL import Image

import jaxrl_hier
from jaxrl_hier.core._settings import merge
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._config.yaml_io import dump_settings
from jaxrl_hier.run._reports.aggregate import stratified_estimate
from jaxrl_hier.run._reports.comparison import estimate, interquartile_mean
from jaxrl_hier.run._reports.figures import Wording


def fake_run(path, score, *, seed=0, reached=200, lr=0.1, env="Toy-v0", more=(), code=()):
    """A run whose environment and agent cannot be imported, which a report does not need."""
    (path / f"checkpoints/{reached}").mkdir(parents=True)
    record = {"package": "jaxrl_hier", "format_version": 1, "preset": "td3", "code": dict(code)}
    (path / "run.json").write_text(json.dumps(record))
    config = {"seed": seed, "steps": 200, "env": {"id": env}, "agent": {"id": "no:One"}}
    config["agent"] |= {"lr": lr} if lr else {}
    (path / "config.yaml").write_text(dump_settings(merge(config, dict(more))))
    rows = [
        {"step": step, "seconds": step / 10 + seed, "eval/return_mean": score * step / 200}
        for step in range(100, reached + 1, 100)
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def fake_arm(path, name, scores, *, seeds=None, place=0, **more):
    for seed, score in enumerate(scores):
        fake_run(path / f"seed-{seed}", score, seed=seed, **more)
    about = {"name": name, "place": place, "env": "Toy-v0", "seeds": seeds or []}
    (path / "arm.json").write_text(json.dumps(about))


def read_csv(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


@pytest.mark.parametrize("count", [1, 3, 4, 9])
def test_the_interquartile_mean_is_scipy_s_trimmed_mean(count):
    scores = np.random.default_rng(0).normal(size=(count, 2))
    np.testing.assert_allclose(interquartile_mean(scores), scipy.stats.trim_mean(scores, 0.25))


def test_the_intervals_are_those_of_scipy_s_bootstrap():
    a, b = np.random.default_rng(0).normal(size=(2, 20))

    def gap(a, b, axis):
        return scipy.stats.trim_mean(a, 0.25, axis) - scipy.stats.trim_mean(b, 0.25, axis)

    expected = scipy.stats.bootstrap((a, b), gap, method="percentile", rng=0).confidence_interval
    assert estimate(a, minus=b)[1:] == pytest.approx(tuple(expected), abs=0.05)
    assert np.isnan(estimate([1.0])[1:]).all() and np.isnan(estimate(a, minus=[1.0])[1:]).all()


def test_arms_are_compared_on_their_finished_runs_and_the_rest_are_marked(tmp_path, capsys):
    fake_arm(tmp_path / "s/z", "old", [1, 2, 3, 100])
    fake_arm(tmp_path / "s/a", "new", [7, 7], seeds=[0, 1, 2, 3], place=1)
    fake_run(tmp_path / "s/a/seed-2", 999, seed=2, reached=100)
    assert main(["report", str(tmp_path / "s"), "--out", str(tmp_path / "r")]) == 0
    assert "2 (2 unfinished)" in capsys.readouterr().out

    old, new = read_csv(tmp_path / "r/summary.csv")
    assert (old["iqm"], old["difference"], old["seconds"]) == ("2.5", "", "21.5")
    assert [new[x] for x in ("iqm", "low", "high", "difference")] == ["7.0", "7.0", "7.0", "4.5"]
    assert [x["finished"] for x in read_csv(tmp_path / "r/runs.csv")] == ["True"] * 6 + [
        "False"
    ] * 2
    page = (tmp_path / "r/report.html").read_text("utf-8")
    assert "<mark>unfinished</mark>" in page and "<mark>not begun</mark>" in page
    assert np.std(Image.open(tmp_path / "r/curves-1.png")) > 10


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


@pytest.fixture
def arms(tmp_path, monkeypatch):
    """Return each arm's name, number of finished runs and IQM, without the time to draw them."""
    monkeypatch.setattr("jaxrl_hier.run._reports.report.draw_overview", lambda *x: x[-1].touch())

    def report(**options):
        rows = jaxrl_hier.report(tmp_path, tmp_path / "r", progress=False, **options)
        return [(x["arm"], x["finished"], x["iqm"]) for x in rows]

    return report


@pytest.mark.parametrize(
    ("unlike", "names"),
    [
        ({"lr": 0.5}, ["base lr=0.1", "base lr=0.5"]),
        ({"more": {"env.kwargs.pay": 100}}, ["base", "base env.kwargs.pay=100"]),
        ({"more": {"steps": 150}}, ["base steps=200", "base steps=150"]),
        ({"more": {"eval.max_steps": 5}}, ["base eval.max_steps=10000", "base eval.max_steps=5"]),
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


def test_an_early_evaluation_is_no_final_score(tmp_path, arms):
    fake_run(tmp_path / "run", 5, reached=100)
    with (tmp_path / "run/metrics.jsonl").open("a") as log:
        log.write('{"step": 200, "seconds": 20}\n')
    with pytest.warns(UserWarning, match="no score"):
        assert arms(metric="eval/return_mean") == [("td3", 1, None)]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    names = ['<script>"x"</script>', "=1+1", "_$\\bad{$ é", "长" * 90]
    for place, name in enumerate(names):
        fake_arm(tmp_path / f"s/{place}", name, [-1, -2], place=place)
    Image.new("RGB", (4, 4)).save(tmp_path / "s/0/seed-1/video.gif")
    jaxrl_hier.report(tmp_path / "s", tmp_path / "r")

    rows = read_csv(tmp_path / "r/summary.csv")
    assert [row["arm"] for row in rows] == [names[0], "'=1+1", *names[2:]]
    assert rows[0]["iqm"] == "-1.5"
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "r/report.html").read_text("utf-8"))
    assert set(names) <= set(texts) and "script" not in dict(tags)
    sources = [dict(attributes)["src"][:14] for tag, attributes in tags if tag == "img"]
    assert sources == ["data:image/png", "data:image/gif"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nowhere"], "no run in"),
        (["--by", "agent.rl"], "Did you mean agent.lr"),
        (["--baseline", "ppo"], "Choose from: td3"),
        (["--metric", "eval/return"], "Did you mean eval/return_mean"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, capsys, words, cause):
    fake_run(tmp_path / "run", 1)
    assert main(["report", str(tmp_path / "run"), *words, "--out", str(tmp_path / "r")]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "r").exists()


def test_a_new_setting_of_an_optional_section_counts_at_its_default(tmp_path, arms):
    old = {"agent": "jaxrl_hier.agents:PPO", "agent.curiosity.weight": 1.0}
    fake_run(tmp_path / "new", 1, lr=None, more=old | {"agent.curiosity.optimizer.weight_decay": 0})
    fake_run(tmp_path / "old", 3, seed=1, lr=None, more=old)
    assert arms() == [("td3", 2, 2)]


@pytest.fixture
def two_tasks(tmp_path):
    """Scaled to the ranges below, `low` scores 0.1 to 0.4 and `high` 0.6 to 0.9 on each task."""
    for env, scale in (("Toy-v0", 1), ("A_b%-v0", 100)):
        for arm, lr, start in (("low", 0.1, 1), ("high", 0.2, 6)):
            scores = [scale * (start + i) for i in range(4)]
            fake_arm(tmp_path / "runs" / env / arm, arm, scores, env=env, lr=lr)
    return tmp_path / "runs"


def test_a_paper_gets_panels_their_numbers_and_a_table(tmp_path, two_tasks):
    words = ["--format", "pdf", "--order", "low", "Toy-v0", "--label", "low", r"50% $x_1$ \input"]
    words += ["--label", "high", "[ours]", "--range", "Toy-v0", "0", "10"]
    words += ["--range", "A_b%-v0", "0", "1000", "--title", "Toy-v0", "R&D"]
    out = tmp_path / "out"
    assert main(["report", str(two_tasks), "--out", str(out), *words]) == 0

    panel = (out / "curves-2-seconds.pdf").read_bytes()
    assert b"/FontFile2" in panel and b"/MediaBox [ 0 0 234 " in panel  # 3.25 inches
    first = read_csv(out / "curves.csv")[0]
    assert [first[x] for x in ("env", "arm", "axis", "x", "iqm")] == [
        "Toy-v0",
        "low",
        "step",
        "100.0",
        "1.25",
    ]
    overall = read_csv(out / "aggregate.csv")
    assert [float(row["iqm"]) for row in overall] == pytest.approx([0.25, 0.75])
    assert (out / "aggregate.pdf").exists()
    lines = (out / "table.tex").read_text().splitlines()
    assert lines[2] == r"Task & 50\% \$x\_1\$ \textbackslash{}input & {[}ours{]} \\"
    assert lines[4].startswith(r"R\&D & $2.50~[") and lines[5].startswith(r"A\_b\%-v0 & $250~[")


def test_seeds_are_resampled_within_their_tasks_and_tasks_weigh_the_same():
    assert stratified_estimate([np.zeros(3), np.ones(3)]) == (0.5, 0.5, 0.5)
    assert stratified_estimate([np.zeros(9), np.ones(2)]) == pytest.approx((0.5, 0.5, 0.5))
    tasks = np.random.default_rng(0).normal([[0], [1]], size=(2, 20))

    def pooled(a, b, axis):
        return scipy.stats.trim_mean(np.concatenate([a, b], axis), 0.25, axis)

    expected = scipy.stats.bootstrap(tasks, pooled, method="percentile", rng=0).confidence_interval
    assert stratified_estimate(tasks)[1:] == pytest.approx(tuple(expected), abs=0.05)


def test_the_first_colours_differ_in_grey():
    arms = list("abcd")
    colours = [Wording(arms, {}, {}, None).style(arm)["color"] for arm in arms]
    greys = sorted(Image.new("RGB", (1, 1), x).convert("L").getpixel((0, 0)) for x in colours)
    assert np.diff(greys).min() > 30


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"labels": {"hihg": "x"}}, "no arm hihg"),
        ({"titles": {"Toy": "x"}}, "no environment Toy"),
        ({"ranges": {"Toy-v0": (1, 1)}}, "two different numbers"),
        ({"format": "eps"}, "format must be one of"),
    ],
)
def test_a_mistake_in_a_figure_s_wording_is_named(tmp_path, two_tasks, settings, cause):
    with pytest.raises(jaxrl_hier.UsageError, match=cause):
        jaxrl_hier.report(two_tasks, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_tasks_that_differ_unseen_get_a_warning(tmp_path, arms, recwarn):
    fake_arm(tmp_path / "s/easy", "easy", [1])
    fake_arm(tmp_path / "s/hard", "hard", [2], more={"env.kwargs.size": 9})
    arms()
    assert not recwarn.list
    fake_run(tmp_path / "loose", 3, more={"env.kwargs.size": 7})
    with pytest.warns(match="differ in env.kwargs.size, so"):
        arms()
    arms(by="env.kwargs.size")
    assert not recwarn.list


def test_the_run_that_turns_all_curves_to_training_is_named(tmp_path, arms):
    for seed, evaluated in enumerate([(100, 200), (200,)]):
        fake_run(tmp_path / f"run-{seed}", 1, seed=seed)
        rows = [{"step": step, "seconds": 1, "train/return": 0} for step in (100, 200)]
        rows = [row | {"eval/return_mean": 1} if row["step"] in evaluated else row for row in rows]
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / f"run-{seed}/metrics.jsonl").write_text(lines)
    with pytest.warns(match="run-1 has no curve of eval/return_mean, so all .* train/return"):
        arms()


@pytest.mark.parametrize(
    ("scores", "cells"),
    [
        ((1, 29 / 30), "$1.00$ & $0.97$"),
        ((-1234.4, -0.2), "$-1{,}234$ & $0$"),
        ((0.00125, 0), "$0.00125$ & $0.00000$"),
    ],
)
def test_a_row_of_the_latex_table_has_one_number_of_decimals(tmp_path, arms, scores, cells):
    for i, score in enumerate(scores):
        fake_run(tmp_path / f"run-{i}", score, lr=i + 1)
    arms()
    assert f"Toy-v0 & {cells} " in (tmp_path / "r/table.tex").read_text()
