import base64
import csv
import dataclasses
import errno
import hashlib
import io
import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from probes import contents

import jaxrl_hier
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.schema import EvalConfig, check, preset_under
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


def note(run, **entries):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | entries))


def log(run, *rows):
    """Replace a run's rows. Each is a step, and its return or else its metrics."""
    rows = [(step, x if isinstance(x, dict) else {"eval/return_mean": x}) for step, x in rows]
    lines = [json.dumps({"step": step, "seconds": step, **x}) + "\n" for step, x in rows]
    (run / "metrics.jsonl").write_text("".join(lines))
    shutil.rmtree(run / "checkpoints")


def fake_arm(path, name, scores, *, seeds=None, place=0, **more):
    for seed, score in enumerate(scores):
        fake_run(path / f"seed-{seed}", score, seed=seed, **more)
    about = {"name": name, "place": place, "env": "Toy-v0", "seeds": seeds or []}
    path.mkdir(parents=True, exist_ok=True)
    (path / "arm.json").write_text(json.dumps(about))


def read_csv(file):
    return list(csv.DictReader(io.StringIO(file.read_bytes().decode(), newline="")))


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


def test_every_seed_counts_with_its_last_score(tmp_path, capsys):
    fake_arm(tmp_path / "s/z", "old", [1, 2, 3, 100])
    fake_arm(tmp_path / "s/a", "new", [7, 7], seeds=[0, 1, 2, 3], place=1)
    fake_run(tmp_path / "s/a/seed-2", 2, seed=2, reached=100)
    assert main(["report", str(tmp_path / "s"), "--out", str(tmp_path / "r")]) == 0
    assert "1 of 4 seeds unfinished" in capsys.readouterr().out

    old, new = read_csv(tmp_path / "r/summary.csv")
    assert (old["iqm"], old["difference"], old["seconds"], old["note"]) == ("2.5", "", "21.5", "")
    assert [new[x] for x in ("iqm", "difference", "scored")] == ["5.0", "2.5", "3"]
    finished = [x["finished"] for x in read_csv(tmp_path / "r/runs.csv")]
    assert finished == ["True"] * 6 + ["False"] * 2
    page = (tmp_path / "r/report.html").read_text("utf-8")
    assert "<td>unfinished</td>" in page and "<td>not begun</td>" in page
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
    monkeypatch.setattr("jaxrl_hier.run._reports.report.draw_overview", lambda *_: b"")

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


@pytest.fixture
def drawn(monkeypatch):
    """Make each picture's file hold its words, which is quicker than drawing it."""

    def savefig(figure, stream, **_):
        words = " ".join(text.get_text() for text in figure.findobj(Text))
        stream.write(" ".join(words.split()).encode())

    monkeypatch.setattr(Figure, "savefig", savefig)


FINAL = {"eval/return_mean": 10}
ENDINGS = {
    "stopped": ([(100, 10)], {"stopped_at": 100}, 4, "stopped early"),
    "stopped, and not evaluated there": (
        [(50, 10), (100, {})],
        {"stopped_at": 100},
        4,
        "without a final score",
    ),
    "crashed": ([(100, 10)], {}, 4, "unfinished"),
    "diverged": ([(100, 10), (200, float("nan"))], {}, 4, "without a final score"),
    "not evaluated at the end": ([(100, 10), (200, {})], {}, 4, "without a final score"),
    "never evaluated": ([(200, {})], {}, 1, "without a score"),
    "crashed at once": ([], {}, 1, "without a score"),
    "cut": ([(200, FINAL | {"eval/cut_episodes": 2})], {}, 4, "scored on cut episodes"),
    "sampled": ([(200, FINAL | {"eval/sampled": 1})], {}, 4, "scored with sampled actions"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_output_counts_a_seed_and_says_how_it_ended(tmp_path, drawn, capsys, ending):
    rows, record, iqm, mark = ENDINGS[ending]
    for env in "AB":
        fake_arm(tmp_path / "s" / env / "odd", "odd", [1, 1, 1], env=env)
        fake_arm(tmp_path / "s" / env / "plain", "plain", [0], env=env, lr=2, place=1)
    log(tmp_path / "s/A/odd/seed-2", *rows)
    note(tmp_path / "s/A/odd/seed-2", **record)
    out = tmp_path / "r"
    odd, plain, *_ = jaxrl_hier.report(tmp_path / "s", out, format="pdf", ranges={"A": (0, 1)})

    of_arm, overall = f"1 of 3 seeds {mark}", f"1 of 6 runs {mark}"
    assert odd["iqm"] == iqm and of_arm in odd["note"]
    assert (plain["difference"], plain["note"], plain["baseline_note"]) == (-iqm, "", odd["note"])
    end = [x for x in read_csv(out / "curves.csv") if x["arm"] == "odd" and x["env"] == "A"]
    assert float(end[-1]["iqm"]) == iqm and of_arm in end[-1]["note"]
    assert mark in read_csv(out / "runs.csv")[2]["note"]
    assert float(read_csv(out / "aggregate.csv")[0]["mean"]) == (iqm + 1) / 2
    texts = {x.name: x.read_text() for x in out.iterdir()} | {"terminal": capsys.readouterr().out}
    for name in ("summary.csv", "curves-1.png", "curves-1-steps.pdf", "curves-1-seconds.pdf"):
        assert of_arm in texts[name], name
    for name in ("aggregate.csv", "aggregate.png", "aggregate.pdf"):
        assert overall in texts[name], name
    for name in ("table.tex", "report.html", "terminal"):
        assert of_arm in texts[name] and overall in texts[name], name
    marked = [r"$\textsuperscript{" in x for x in texts["table.tex"].splitlines()[4:8]]
    assert marked == [True, False, False, True]


@pytest.mark.parametrize("setting", ["eval.sample", "agent.samples_when_greedy"])
def test_sampled_scores_are_marked_and_not_pooled_with_greedy_ones(tmp_path, arms, setting):
    fake_run(tmp_path / "0", 1)
    fake_run(tmp_path / "1", 3, seed=1, more={setting: True})
    fake_run(tmp_path / "2", 5, seed=2, more={"eval.sample": True})
    assert arms() == [("td3 eval.sample=false", 1, 1), ("td3 eval.sample=true", 2, 4)]
    notes = [row["note"] for row in read_csv(tmp_path / "r/summary.csv")]
    assert notes == ["", "2 of 2 seeds scored with sampled actions"]


def test_an_early_cut_marks_the_curve_and_not_the_score(tmp_path, arms):
    fake_run(tmp_path / "run", 1)
    log(tmp_path / "run", (100, FINAL | {"eval/cut_episodes": 1}), (200, 10))
    arms()
    assert read_csv(tmp_path / "r/summary.csv")[0]["note"] == ""
    assert read_csv(tmp_path / "r/curves.csv")[0]["note"] == "1 of 1 seed scored on cut episodes"


def test_a_seed_that_never_reported_a_win_scores_no_success(tmp_path, arms):
    fake_arm(tmp_path / "a", "a", [0, 0, 0])
    log(tmp_path / "a/seed-0", (100, 0), (200, FINAL | {"eval/success": 0.75}))
    assert arms(metric="eval/success") == arms() == [("a", 3, 0.25)]


def test_seeds_may_log_at_different_steps(tmp_path, arms):
    fake_arm(tmp_path / "a", "a", [0, 0])
    log(tmp_path / "a/seed-0", (100, 100), (201, 201))
    log(tmp_path / "a/seed-1", (102, 102), (203, 203))
    assert arms() == [("a", 2, 202)]
    rows = [x for x in read_csv(tmp_path / "r/curves.csv") if x["axis"] == "step"]
    points = [(float(x["x"]), float(x["iqm"]), x["note"]) for x in rows]
    assert points == [(102, 102, ""), (201, 201, ""), (203, 202, "")]


def test_seeds_that_have_not_begun_count_under_any_grouping(tmp_path, arms):
    fake_arm(tmp_path / "s/a", "a", [1], seeds=[0, 1])
    fake_arm(tmp_path / "s/b", "b", [], seeds=[0, 1], place=1)
    assert arms(by="agent.lr") == [("lr=0.1", 1, 1), ("b", 0, None)]
    assert [row["unfinished"] for row in read_csv(tmp_path / "r/summary.csv")] == ["1", "2"]


def test_an_arm_that_lacks_a_task_gets_no_score_over_all(tmp_path, two_tasks, drawn):
    shutil.rmtree(two_tasks / "Toy-v0/high")
    jaxrl_hier.report(two_tasks, tmp_path / "r")
    high, low = read_csv(tmp_path / "r/aggregate.csv")
    assert (high["iqm"], high["mean"], low["note"]) == ("", "", "") and low["iqm"]
    for name in ("aggregate.csv", "aggregate.png", "table.tex", "report.html"):
        assert "no score on 1 of 2 tasks" in (tmp_path / "r" / name).read_text()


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


def fine_tuned(folder, sources, starts):
    """Seed i scores i. A start is a folder, the digest of what was loaded, and the seed there."""
    for seed, (source, digest, source_seed) in enumerate(starts):
        run = folder / f"seed-{seed}"
        fake_run(run, seed, seed=seed, more={"init_from.run": str(sources / source)})
        if digest:
            note(run, init_from=digest, init_from_seed=source_seed)


@pytest.mark.parametrize(
    ("starts", "scores"),
    [
        ([("p", "aa", 0), ("moved", "aa", 0), ("p", "aa", 0)], [1]),
        ([("p", "aa", 0), ("p", "bb", 0), ("p", "bb", 0)], [0, 1.5]),
        ([("p", "aa", 7), ("p", "bb", 7), ("p", "aa", 7)], [1, 1]),
        ([("p/seed-0", "aa", 0), ("p/seed-1", "bb", 1), ("p/seed-2", "cc", 2)], [1]),
        ([("p/seed-0", "aa", 0), ("p/seed-1", "bb", 1), ("q/seed-2", "cc", 2)], [0.5, 2]),
        ([("p/seed-0", "aa", 0), ("p/seed-1", "bb", 1), ("p/seed-1", "bb", 1)], [0, 1.5]),
        ([("p/seed-0", None, None), ("p/seed-1", None, None), ("p/seed-2", "cc", 2)], [1]),
        ([("p/seed-0", None, None), ("p/seed-0", None, None), ("q", None, None)], [0.5, 2]),
    ],
)
def test_starting_runs_are_known_by_their_contents(tmp_path, arms, starts, scores):
    fine_tuned(tmp_path, tmp_path / "gone", starts)
    assert [iqm for *_, iqm in arms()] == scores


def test_seeds_that_start_from_their_own_seed_are_pooled_if_those_are_one_arm(
    tmp_path, tmp_path_factory, arms
):
    sources, names = tmp_path_factory.mktemp("sources"), ["p/seed-0", "elsewhere", "p/seed-2"]
    for seed, (name, lr) in enumerate(zip(names, [1, 1, 2], strict=True)):
        fake_run(sources / name, 0, seed=seed, lr=lr)
    fine_tuned(tmp_path, sources, [(name, name, seed) for seed, name in enumerate(names)])
    assert arms() == [("td3 init_from=p/seed-*", 2, 0.5), ("td3 init_from=p/seed-2", 1, 2)]


@pytest.mark.parametrize(
    ("steps", "stop", "scores"),
    [
        ([200, 230], None, [0.5]),
        ([100, 102], None, [0.5]),
        ([200, 20], 20, [0.5]),
        ([200, 20], None, [0, 1]),
    ],
)
def test_starting_runs_must_have_trained_equally_far(
    tmp_path, tmp_path_factory, arms, steps, stop, scores
):
    sources = tmp_path_factory.mktemp("sources")
    fake_arm(sources, "p", [0, 0])
    note(sources / "seed-1", stopped_at=stop)
    fine_tuned(tmp_path, sources, [(f"seed-{i}", f"a{i}", i) for i in (0, 1)])
    for seed, step in enumerate(steps):
        note(tmp_path / f"seed-{seed}", init_from_checkpoint={"step": step})
    assert [iqm for *_, iqm in arms()] == scores


@pytest.mark.filterwarnings("error")
def test_a_pretraining_that_was_redone_gives_another_arm(tmp_path, arms):
    for name in "ab":
        fine_tuned(tmp_path / name, tmp_path, [(f"p/seed-{i}", f"{name}{i}", i) for i in (0, 1)])
    assert [x[1] for x in arms()] == [2, 2]


@pytest.mark.filterwarnings("error")
def test_a_paired_arm_and_one_with_a_single_start_each_keep_all_their_seeds(tmp_path, arms):
    fine_tuned(tmp_path / "a", tmp_path, [(f"p/seed-{i}", f"a{i}", i) for i in range(3)])
    fine_tuned(tmp_path / "b", tmp_path, [("p/seed-0", "a0", 0)] * 3)
    assert arms() == [("td3 init_from=p/seed-*", 3, 1), ("td3 init_from=p/seed-0", 3, 1)]


LIST = ".jaxrl-hier-report.json"


@pytest.fixture
def paper(tmp_path, two_tasks, drawn):
    """A report on two tasks, beside a file of the user's."""
    jaxrl_hier.report(two_tasks, tmp_path / "paper", format="svg")
    (tmp_path / "paper/main.tex").write_text("mine")
    return tmp_path / "paper"


def test_a_report_takes_the_place_of_the_earlier_one(two_tasks, paper):
    (paper / "runs.csv").unlink()
    jaxrl_hier.report(two_tasks / "Toy-v0", paper)
    names = {"report.html", "table.tex", "summary.csv", "runs.csv", "curves.csv", "curves-1.png"}
    assert set(os.listdir(paper)) == names | {"main.tex", LIST}
    assert "A" not in (paper / "summary.csv").read_text()


@pytest.mark.parametrize("name", ["table.tex", "curves-2-steps.svg", LIST])
@pytest.mark.parametrize("kind", ["edited", "link", "broken link", "folder"])
def test_a_file_that_may_be_the_user_s_is_never_touched(tmp_path, two_tasks, paper, name, kind):
    (paper / name).rename(tmp_path / "kept")
    if kind == "edited":
        (paper / name).write_text("my own")
    elif kind == "folder":
        (paper / name).mkdir()
    else:
        (paper / name).symlink_to(tmp_path / ("kept" if kind == "link" else "nowhere"))
    before = contents(tmp_path)
    with pytest.raises(jaxrl_hier.UsageError, match=name):
        jaxrl_hier.report(two_tasks / "Toy-v0", paper)
    assert contents(tmp_path) == before


def test_the_user_s_own_table_is_not_overwritten(tmp_path, two_tasks, drawn):
    (tmp_path / "table.tex").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(jaxrl_hier.UsageError, match=r"table\.tex"):
        jaxrl_hier.report(two_tasks, tmp_path)
    assert contents(tmp_path) == before


def test_a_list_from_elsewhere_removes_nothing_but_a_report_s_files(tmp_path, two_tasks, paper):
    (tmp_path / "table.tex").write_text("mine")
    names = ["../table.tex", str(tmp_path / "table.tex"), "main.tex"]
    listed = json.loads((paper / LIST).read_text())
    listed |= dict.fromkeys(names, hashlib.sha256(b"mine").hexdigest())
    (paper / LIST).write_text(json.dumps(listed))
    jaxrl_hier.report(two_tasks, paper)
    assert (tmp_path / "table.tex").exists() and (paper / "main.tex").exists()


@pytest.mark.parametrize(("method", "calls"), [("write_bytes", 3), ("replace", 3), ("replace", 20)])
def test_a_failed_report_leaves_the_earlier_one(two_tasks, paper, monkeypatch, method, calls):
    before, original, count = contents(paper), getattr(Path, method), iter(range(999))

    def failing(*arguments):
        if next(count) == calls:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(Path, method, failing)
    with pytest.raises(OSError, match="No space"):
        jaxrl_hier.report(two_tasks / "Toy-v0", paper)
    assert contents(paper) == before and len(os.listdir(paper)) == len(before)


def test_only_a_link_outside_any_run_leads_to_the_report_s_folder(tmp_path, two_tasks, paper):
    sent, own = two_tasks / "Toy-v0/low/seed-0/report", tmp_path / "own"
    sent.symlink_to(paper)
    own.symlink_to(paper)
    with pytest.raises(jaxrl_hier.UsageError, match="link inside a run"):
        jaxrl_hier.report(two_tasks, sent / "new")
    jaxrl_hier.report(two_tasks, own / "new")
    assert (paper / "new/report.html").exists()


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "metrics.jsonl", "../arm.json"])
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_a_run_s_file_is_not_read_through_a_link(tmp_path, arms, name, kind):
    fake_arm(tmp_path / "a", "a", [1])
    file = tmp_path / "a/seed-0" / name
    file.rename(tmp_path / "private")
    file.symlink_to(tmp_path / "private") if kind == "link" else os.mkfifo(file)
    with pytest.raises(jaxrl_hier.UsageError, match=f"{file.name} is a {kind}"):
        arms()
    assert not (tmp_path / "r").exists()


def test_links_in_a_run_are_not_followed_and_links_to_runs_are(tmp_path, drawn):
    fake_arm(tmp_path / "s/a", "a", [1])
    fake_run(tmp_path / "private", 99, lr=9)
    (tmp_path / "private/notes").write_text("a private text")
    (tmp_path / "s/a/seed-0/video.gif").symlink_to(tmp_path / "private/notes")
    (tmp_path / "s/a/seed-0/more").symlink_to(tmp_path / "private")
    (tmp_path / "chosen").mkdir()
    (tmp_path / "chosen/sweep").symlink_to(tmp_path / "s")
    (tmp_path / "latest").symlink_to(tmp_path / "s/a/seed-0")
    for name in ("chosen", "chosen/sweep", "latest"):
        with pytest.warns(match="video.gif is a link"):
            rows = jaxrl_hier.report(tmp_path / name, tmp_path / "r")
        assert [(x["arm"], x["iqm"]) for x in rows] == [("a", 1)]
        assert base64.b64encode(b"a private text") not in (tmp_path / "r/report.html").read_bytes()


@pytest.mark.parametrize("prefix", ["", "jaxrl_hier.agents:/../"])
def test_a_report_runs_no_code_that_a_run_names(tmp_path, arms, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sent.py").write_text("open('marker', 'w')")
    code = f"{prefix}sent.py:Agent"
    fake_run(tmp_path / "run", 1, env=code, more={"agent.id": code, "eval.metrics.x": code})
    assert arms() == [("td3", 1, 1)] and not (tmp_path / "marker").exists()


def test_settings_and_metrics_stay_text(tmp_path, capsys):
    text = "<b>$\\bad{$\x1b[2J\ud800;=1+1\n@x"
    for env in ("A", text[:-12]):
        for i, name in enumerate((text, "b")):
            folder = tmp_path / f"s{i}/{len(env)}"
            fake_arm(folder, name, [1], env=env, more={"env.kwargs.x": name[:10]})
            log(folder / "seed-0", (100, {text: 1}))
    with matplotlib.rc_context({"text.usetex": True}):
        jaxrl_hier.report([tmp_path / "s0", tmp_path / "s1"], tmp_path / "r", metric=text)
    page, table = ((tmp_path / "r" / x).read_text("utf-8") for x in ("report.html", "table.tex"))
    assert "<b>" not in page and r"\bad" not in table
    assert "\x1b" not in page + table + capsys.readouterr().out
    assert read_csv(tmp_path / "r/summary.csv")[0]["metric"].endswith(";'=1+1\n'@x")
