"""A report's statistics, and what it says of each seed's score."""

import json
import shutil

import numpy as np
import pytest
import scipy.stats
from fake_runs import fake_arm, fake_run, log, note, read_csv
from PIL import Image

import jaxrl_hier
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._reports.aggregate import stratified_estimate
from jaxrl_hier.run._reports.comparison import estimate, interquartile_mean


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


def test_seeds_are_resampled_within_their_tasks_and_tasks_weigh_the_same():
    assert stratified_estimate([np.zeros(3), np.ones(3)]) == (0.5, 0.5, 0.5)
    assert stratified_estimate([np.zeros(9), np.ones(2)]) == pytest.approx((0.5, 0.5, 0.5))
    tasks = np.random.default_rng(0).normal([[0], [1]], size=(2, 20))

    def pooled(a, b, axis):
        return scipy.stats.trim_mean(np.concatenate([a, b], axis), 0.25, axis)

    expected = scipy.stats.bootstrap(tasks, pooled, method="percentile", rng=0).confidence_interval
    assert stratified_estimate(tasks)[1:] == pytest.approx(tuple(expected), abs=0.05)


def test_the_run_that_turns_all_curves_to_training_is_named(tmp_path, arms):
    for seed, evaluated in enumerate([(100, 200), (200,)]):
        fake_run(tmp_path / f"run-{seed}", 1, seed=seed)
        rows = [{"step": step, "seconds": 1, "train/return": 0} for step in (100, 200)]
        rows = [row | {"eval/return_mean": 1} if row["step"] in evaluated else row for row in rows]
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / f"run-{seed}/metrics.jsonl").write_text(lines)
    with pytest.warns(match="run-1 has no curve of eval/return_mean, so all .* train/return"):
        arms()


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
